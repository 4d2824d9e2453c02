"""A queue of one between two threads, so that a slow consumer adds neither delay nor memory."""

import threading
import time
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")
_HEAD_START_S = 0.002  # For the readers of the labels, which may need this core.


class LatestQueue(Generic[Item]):
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._item: Item | None = None
        self._closed = False

    def put(self, item: Item) -> bool:
        """Returns True if this replaced an item that nobody had taken."""
        with self._changed:
            replaced, self._item = self._item is not None, item
            self._changed.notify()
        return replaced

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed or self._item is not None)
                item, self._item = self._item, None
            if self._closed or item is None:
                return
            yield item


def throttled(
    items: Iterable[Item], core_share: float, stopping: threading.Event
) -> Iterator[Item]:
    """Rests after each item, so that the caller's work on them takes at most this share."""
    for item in items:
        time.sleep(_HEAD_START_S)
        start_s = time.thread_time()
        yield item
        stopping.wait((1 / core_share - 1) * (time.thread_time() - start_s))
