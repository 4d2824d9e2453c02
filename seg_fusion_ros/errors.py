"""The errors that users can cause. Each message names the place, the cause and the cure."""

from collections.abc import Sequence

_LINES_SHOWN = 20

EXIT_BAD_INPUT = 2
"""The exit status after one of these errors. Starting the process again would not help."""


class SegFusionError(Exception):
    """A fault in the input or the set-up, shown to the user without a traceback."""


class FileError(SegFusionError):
    """A rig, card, model, data set or bag that cannot be used, or an output that is in the way."""


class MessageError(SegFusionError):
    """A frame, tensor, card or heartbeat that is dropped while the node goes on."""


class SetupError(SegFusionError):
    """A device, library or process that was asked for and is not there."""


def listed(problems: Sequence[str]) -> str:
    """One to a line, so that a user can mend them all in one go."""
    more = len(problems) - _LINES_SHOWN
    return "\n".join([*problems[:_LINES_SHOWN], *([f"and {more} more"] if more > 0 else [])])


def brief(error: BaseException) -> str:
    """A library's message, on one line and cut short."""
    return " ".join(str(error).split())[:300]
