"""Ends a process that spins inside a library, so that it can be started again.

Such a loop holds the GIL, so only a signal's default action gets past it. The limit is on one
thread's processor time: a thread that is stopped, starved or waiting for the GIL is not hung.
"""

import ctypes
import faulthandler
import signal
import time

_librt = ctypes.PyDLL("librt.so.1", use_errno=True)
_Countdown = ctypes.c_long * 4
"""struct itimerspec: the period, then the time left, each in seconds and nanoseconds."""
_OFF = _Countdown()


class Watchdog:
    """A context manager for the thread that makes it. It strikes with SIGALRM, and prints where."""

    def __init__(self, processor_s: float) -> None:
        self._limit = _Countdown(0, 0, *divmod(round(1e9 * processor_s), 10**9))
        self._timer = ctypes.c_void_p()
        if _librt.timer_create(time.CLOCK_THREAD_CPUTIME_ID, None, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "cannot make the watchdog's timer")
        faulthandler.register(signal.SIGALRM, chain=True)

    def __enter__(self) -> None:
        _librt.timer_settime(self._timer, 0, self._limit, None)

    def __exit__(self, *_: object) -> None:
        _librt.timer_settime(self._timer, 0, _OFF, None)
