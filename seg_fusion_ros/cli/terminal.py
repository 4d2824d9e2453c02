"""What the subcommands share: the console, progress bars and common options."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

# Messages quote users' names and paths, which must never be read as markup.
console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)

RIG_HELP = "A rig file, or indoor, street or sim."
Force = Annotated[bool, typer.Option("--force", help="Replace outputs that exist already.")]


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields the function to call after each unit of work."""
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(description, total=total)
        yield lambda: progress.advance(task)
