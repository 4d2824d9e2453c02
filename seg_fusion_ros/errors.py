"""The errors that users can cause. Each message names the place, the cause and the fix.

It imports no library, so that it can explain a missing one.
"""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import metadata

_LINES_SHOWN = 20

EXIT_BAD_INPUT = 2
"""The exit status after one of these errors. Starting the process again would not help."""
_PACKAGE = __name__.partition(".")[0]
# colcon's scripts run under the Python that ran colcon, whichever environment is active.
_FIX = (
    "run make env in this package's folder, then build with .venv/bin/python -m colcon build, "
    "and add .venv's site-packages to PYTHONPATH for ros2 launch"
)


class SegFusionError(Exception):
    """A fault in the input or the set-up, shown to the user without a traceback."""


class FileError(SegFusionError):
    """A rig, card, model, data set or bag that cannot be used, or an output that is in the way."""


class MessageError(SegFusionError):
    """A frame, tensor, card or heartbeat that is dropped while the node goes on."""


class SetupError(SegFusionError):
    """A device, library or process that was asked for and is not there."""


def listed(problems: Sequence[str]) -> str:
    """One to a line, so that a user can fix them all in one go."""
    more = len(problems) - _LINES_SHOWN
    return "\n".join([*problems[:_LINES_SHOWN], f"and {more} more"] if more > 0 else problems)


def brief(error: BaseException) -> str:
    """A library's message, on one line and cut short."""
    return " ".join(str(error).split())[:300]


@contextmanager
def explaining_imports() -> Iterator[None]:
    """Turns an old or missing library into a SetupError that says how to install it."""
    if outdated := list(_outdated()):
        raise SetupError(f"{sys.executable} has {', and '.join(outdated)}; upgrade, or {_FIX}")
    try:
        yield
    except ImportError as error:
        raise SetupError(
            f"{sys.executable} cannot import {error.name or 'a library'} ({brief(error)}); "
            f"install it for that Python, or {_FIX}"
        ) from error


def _outdated() -> Iterator[str]:
    """The libraries that are too old. A missing one may be there under another name."""
    with suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires(_PACKAGE) or ():
            if least := re.fullmatch(r"([\w.-]+)[^;]*?>=([\d.]+)[^;]*", requirement):
                with suppress(metadata.PackageNotFoundError):
                    if _release(found := metadata.version(least[1])) < _release(least[2]):
                        yield f"{least[1]} {found}, where {least[2]} is needed"


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
