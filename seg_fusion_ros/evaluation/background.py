"""Work done in order on another thread, so that a run uses a second core."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

_BACKLOG = 8

Later = Callable[[Callable[[], object]], None]


@contextmanager
def in_background() -> Iterator[Later]:
    """All the work is done when the block ends. An error in it is raised in the block."""
    pending: deque[Future[object]] = deque()
    thread = ThreadPoolExecutor(1)

    def later(work: Callable[[], object]) -> None:
        pending.append(thread.submit(work))
        if len(pending) > _BACKLOG:
            pending.popleft().result()

    try:
        yield later
        for future in pending:
            future.result()
    finally:
        thread.shutdown(cancel_futures=True)
