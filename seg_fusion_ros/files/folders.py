"""Finds the shipped files, and folders with room for caches, logs and temporary files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import chain
from pathlib import Path
from tempfile import TemporaryFile

from seg_fusion_ros.errors import FileError, SetupError

PACKAGE = "seg_fusion_ros"
_ROOM_BYTES = 4 << 20
"""More than the compiled code or a node's log takes."""
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm")


@cache
def share_folder() -> Path:
    """The checkout, or `share/seg_fusion_ros` under the prefix of a wheel or a colcon install."""
    here = Path(__file__).resolve().parents[1]
    for folder in (here.parent, *(prefix / "share" / PACKAGE for prefix in here.parents)):
        if (folder / "config" / "fusion.rviz").is_file():
            return folder
    raise SetupError(f"no share/{PACKAGE} folder lies above {here}; install the package again")


def rigs_folder() -> Path:
    return share_folder() / "config" / "rigs"


def recipes_folder() -> Path:
    return share_folder() / "config" / "recipes"


def models_folder() -> Path:
    return share_folder() / "models"


def ros_home() -> Path:
    """Where ROS keeps a user's files, such as the logs."""
    return _expanded(os.environ.get("ROS_HOME") or "~/.ros")


def cache_home() -> Path:
    return _expanded(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / PACKAGE


def can_keep_ros_log() -> bool:
    """ROS does not look up the home folder of a user without HOME, as a service may be."""
    if chosen := os.environ.get("ROS_LOG_DIR"):
        return has_room(_expanded(chosen))
    return any(map(os.environ.get, ("ROS_HOME", "HOME"))) and has_room(ros_home() / "log")


def has_room(folder: Path) -> bool:
    """The folder need not exist yet. Only a test write shows a quota as well as a full disk."""
    nearest = next(filter(os.path.lexists, (folder, *folder.absolute().parents)))
    try:
        with TemporaryFile(dir=nearest) as probe:
            os.posix_fallocate(probe.fileno(), 0, _ROOM_BYTES)
    except OSError:
        return False
    return True


def folder_with_room(*usual: Path) -> Path | None:
    """The first of these with room, or else a temporary folder that is named after the last."""
    temporary = (private / usual[-1].name for private in _private_folders())
    return next(filter(has_room, chain(usual, temporary)), None)


def temporary_folder() -> Path:
    """The system's temporary folder, which other users share."""
    if folder := next(filter(has_room, _temporary_folders()), None):
        return folder
    tried = ", ".join(map(str, _temporary_folders()))
    raise FileError(f"{tried} are all full or read-only; set TMPDIR to a folder with room")


def _temporary_folders() -> list[Path]:
    names = dict.fromkeys(filter(None, (os.environ.get("TMPDIR"), *_TEMPORARY)))
    return [Path(name).absolute() for name in names if os.path.isdir(name)]


def _private_folders() -> Iterator[Path]:
    """Caches hold code, so a folder that somebody else made or can write to is passed over."""
    for shared in _temporary_folders():
        folder = shared / f"{PACKAGE}-{os.geteuid()}"
        with suppress(OSError):
            folder.mkdir(0o700, exist_ok=True)
            if (status := folder.lstat()).st_uid == os.geteuid() and not status.st_mode & 0o022:
                yield folder


def _expanded(path: str) -> Path:
    """Without a home, `~` leads where nothing can be made, and not into the working folder."""
    expanded = os.path.expanduser(path)
    return Path(os.devnull) if expanded.startswith("~") else Path(expanded).absolute()
