"""Ends a process that spins inside a library, so that it can be started again.

Such a loop holds the GIL, so only a signal's default action gets past it. The limit is on
processor time: a process that was stopped or starved is not hung.
"""

import faulthandler
import signal
from collections.abc import Iterator
from contextlib import contextmanager


def report_where_it_strikes() -> None:
    faulthandler.register(signal.SIGVTALRM, chain=True)


@contextmanager
def watchdog(processor_s: float) -> Iterator[None]:
    """A process has one such timer, so only one thread may use this."""
    signal.setitimer(signal.ITIMER_VIRTUAL, processor_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
