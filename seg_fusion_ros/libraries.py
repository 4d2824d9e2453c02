"""Explains a missing or outdated library. It imports none itself."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata

from seg_fusion_ros.errors import SetupError, brief

_PACKAGE = __name__.partition(".")[0]
# colcon's scripts run under the Python that ran colcon, whichever environment is active.
_CURE = (
    "run make env in this package's folder, then build with .venv/bin/python -m colcon build, "
    "and add .venv's site-packages to PYTHONPATH for ros2 launch"
)


@contextmanager
def explaining_imports() -> Iterator[None]:
    if outdated := list(_outdated()):
        raise SetupError(f"{sys.executable} has {', and '.join(outdated)}; upgrade, or {_CURE}")
    try:
        yield
    except ImportError as error:
        raise SetupError(
            f"{sys.executable} cannot import {error.name or 'a library'} ({brief(error)}); "
            f"install it for that Python, or {_CURE}"
        ) from error


def _outdated() -> Iterator[str]:
    """One that is not found may be there under another name, as onnxruntime-gpu is."""
    with suppress(metadata.PackageNotFoundError):
        for requirement in metadata.requires(_PACKAGE) or ():
            if least := re.fullmatch(r"([\w.-]+)[^;]*?>=([\d.]+)[^;]*", requirement):
                with suppress(metadata.PackageNotFoundError):
                    if _release(found := metadata.version(least[1])) < _release(least[2]):
                        yield f"{least[1]} {found}, where {least[2]} is needed"


def _release(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]
