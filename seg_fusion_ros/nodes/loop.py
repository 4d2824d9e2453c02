"""Serves a node's subscriptions and timers.

rclpy's executor rebuilds its wait set for every event, and a simulator's /clock brings a thousand
a second. The labels then take 52 ms with it, and 28 ms with this loop, as `python -m benchmarks
executor` measures. The executor still serves the services. This loop makes the calls that
`rclpy.wait_for_message` makes, which are the same from Humble to Kilted.
"""

import ctypes
import faulthandler
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rclpy.callback_groups import CallbackGroup
from rclpy.exceptions import InvalidHandle
from rclpy.impl.implementation_singleton import rclpy_implementation
from rclpy.node import Node

_LONGEST_WAIT_S = 0.2
_LONGEST_TAKE_S = 5.0  # Fast DDS can loop forever there: see `qos.AdaptiveSubscription`.


_librt = ctypes.PyDLL("librt.so.1", use_errno=True)
_Countdown = ctypes.c_long * 4
"""struct itimerspec: the period, then the time left, each in seconds and nanoseconds."""
_OFF = _Countdown()


@dataclass
class _Timer:
    period_s: float
    callback: Callable[[], None]
    due_s: float


class Loop(CallbackGroup):
    """As a callback group, it keeps an executor from running its members.

    Only the thread that makes it may spin it.
    """

    def __init__(self) -> None:
        super().__init__()
        self._timers: list[_Timer] = []
        self._deferrals: list[tuple[Any, Callable[[], bool]]] = []
        self._wait_set: Any = None
        self._room = 0
        self._watchdog = Watchdog(_LONGEST_TAKE_S)

    def can_execute(self, entity: Any) -> bool:
        return False

    def every(self, period_s: float, callback: Callable[[], None]) -> None:
        """On the steady clock, so that liveness goes on while simulated time is paused."""
        self._timers.append(_Timer(period_s, callback, time.monotonic() + period_s))

    def defer(self, subscription: Any, when: Callable[[], bool]) -> None:
        """While that holds, its messages wake nobody. They come first once something else does."""
        self._deferrals.append((subscription, when))

    def spin_once(self, node: Node) -> None:
        waits_s = (timer.due_s - time.monotonic() for timer in self._timers)
        deferred = [subscription for subscription, when in self._deferrals if when()]
        ready = self._ready(node, deferred, max(min([_LONGEST_WAIT_S, *waits_s]), 0))
        for subscription in deferred:
            for _ in range(subscription.qos_profile.depth):
                if not self._serve(subscription):
                    break
        for subscription in ready:
            self._serve(subscription)
        for timer in self._timers:
            if timer.due_s <= (now_s := time.monotonic()):
                # After a stall, go on from now: catching up would come as a burst.
                timer.due_s = max(timer.due_s, now_s - timer.period_s / 2) + timer.period_s
                timer.callback()

    def close(self) -> None:
        self._wait_set = None

    def _ready(self, node: Node, deferred: list[Any], wait_s: float) -> list[Any]:
        held: list[Any] = []
        try:
            # While it is held, a subscription that another thread closes stays alive.
            for subscription in [one for one in node.subscriptions if one not in deferred]:
                try:
                    subscription.handle.__enter__()
                except InvalidHandle:
                    continue
                held.append(subscription)
            if not held:
                time.sleep(wait_s)
                return []
            if len(held) > self._room:
                self._room = len(held)
                context: Any = node.context.handle
                self._wait_set = rclpy_implementation.WaitSet(self._room, 0, 0, 0, 0, 0, context)
            self._wait_set.clear_entities()
            for subscription in held:
                self._wait_set.add_subscription(subscription.handle)
            self._wait_set.wait(int(1e9 * wait_s))
            ready = self._wait_set.get_ready_entities("subscription")
            return [one for one in held if one.handle.pointer in ready]
        finally:
            for subscription in held:
                subscription.handle.__exit__(None, None, None)

    def _serve(self, subscription: Any) -> bool:
        """Returns whether there was a message."""
        try:
            with subscription.handle, self._watchdog:
                taken = subscription.handle.take_message(subscription.msg_type, subscription.raw)
        except InvalidHandle:  # An earlier callback closed it.
            return False
        if taken is not None:
            subscription.callback(taken[0])
        return taken is not None


class Watchdog:
    """Ends a process that spins inside a library, so that it can be started again.

    It is a context manager for the thread that makes it. Such a loop holds the GIL, so only a
    signal's default action gets past it: SIGALRM, which also prints where. The limit is on the
    thread's processor time, since one that is stopped, starved or waiting is not hung.
    """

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
