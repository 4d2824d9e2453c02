"""How long work tells its caller how far it is."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

Item = TypeVar("Item")
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""(what, how many steps) -> a context that gives the function to call after each step."""


def silent(description: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


def tracked(items: Iterable[Item], progress: Progress, what: str, total: int) -> Iterator[Item]:
    with progress(what, total) as advance:
        for item in items:
            yield item
            advance()
