"""The console, its tables and its progress bars."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

_LOG_PERIOD_S = 5.0

# Messages quote users' names and paths, which must never be read as markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """At its full width, even in a narrow terminal: a cut figure would mislead."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for number, heading in enumerate(columns):
        table.add_column(Text(heading), justify="right" if number else "left")
    for row in rows:
        table.add_row(*map(Text, row))
    Console(width=10_000).print(table)


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each unit of work. A log gets a line now and then."""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task, logged_s = progress.add_task(description, total=total), time.monotonic()

        def advance() -> None:
            nonlocal logged_s
            progress.advance(task)
            if not console.is_terminal and time.monotonic() - logged_s > _LOG_PERIOD_S:
                logged_s = time.monotonic()
                console.print(f"{description}: {progress.tasks[0].percentage:.0f}%")

        yield advance
