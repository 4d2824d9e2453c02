"""Writes files and folders whole or not at all, and never over a user's unasked.

Unfinished work lies in a folder that its process keeps locked. If that process is killed, the
next one that writes beside the folder removes it.
"""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import IO, Any

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.folders import has_room, temporary_folder

UNFINISHED = "seg-fusion-unfinished-"
_LOCK, _CONTENT = "lock", "content"
_FREE_ROOM = "free some room"
_MOVE_TMPDIR = f"{_FREE_ROOM}, or set TMPDIR to a folder with more"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path for a file or folder, which becomes `path` only if the block succeeds."""
    with _unfinished_folder(path.parent, _FREE_ROOM) as folder:
        draft = folder / path.name
        yield draft
        for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
            with file.open("rb") as stream:
                os.fsync(stream.fileno())
        draft.replace(path)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft that becomes `path` only if the block succeeds. It replaces nothing."""
    if path.exists() and (not path.is_dir() or path.samefile(".") or any(path.iterdir())):
        raise FileError(f"{path} exists, and may hold your work; choose another --out")
    claim_outputs([path], force=True)
    with replacing(path.resolve()) as draft:
        draft.mkdir()
        yield draft


def claim_outputs(paths: list[Path], force: bool) -> None:
    """Refuse, before any long work, outputs that exist already or could not be written."""
    for path in paths:
        if path.exists() and not force:
            raise FileError(f"{path} exists; choose another --out, or pass --force to replace it")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FileError(f"{folder} is not a folder that you can write to; choose another --out")


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder among the temporary files, for the length of the block."""
    with _unfinished_folder(temporary_folder(), _MOVE_TMPDIR) as folder:
        yield folder


@contextmanager
def scratch_file(mode: str = "w+b", **options: Any) -> Iterator[IO[Any]]:
    """A temporary file without a name. The options are those of `open`."""
    folder = temporary_folder()
    file = TemporaryFile(mode, dir=folder, **options)  # noqa: SIM115
    try:
        with _naming_full_disk(folder, _MOVE_TMPDIR):
            yield file
    finally:
        with suppress(OSError):  # It tries once more to write what nobody will read.
            file.close()


@contextmanager
def _unfinished_folder(parent: Path, fix: str) -> Iterator[Path]:
    with _naming_full_disk(parent, fix):
        parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(parent)
        folder = Path(mkdtemp(prefix=UNFINISHED, dir=parent)).absolute()
    try:
        with _naming_full_disk(parent, fix), (folder / f"new-{_LOCK}").open("wb") as lock:
            with suppress(OSError):  # A file system without locks keeps what a kill leaves.
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, folder / _LOCK)
            (folder / _CONTENT).mkdir()
            yield folder / _CONTENT
    finally:
        _remove(folder)


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(f"{UNFINISHED}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid() and not folder.is_symlink():
                with (folder / _LOCK).open("r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _remove(folder)


def _remove(folder: Path) -> None:
    """The lock goes last, so that a kill in between leaves the rest to the next process."""
    for part in (folder / _CONTENT, folder):
        shutil.rmtree(part, ignore_errors=True)


@contextmanager
def _naming_full_disk(folder: Path, fix: str) -> Iterator[None]:
    """A failed write names no file, and the block may write to several disks."""
    try:
        yield
    except (OSError, FileError) as error:
        numbers = {getattr(one, "errno", None) for one in (error, error.__cause__)}
        if numbers.isdisjoint((errno.ENOSPC, errno.EDQUOT)) or has_room(folder):
            raise
        place = str(folder.absolute()).partition(f"/{UNFINISHED}")[0]  # Drafts may be nested.
        raise FileError(f"{place}: its disk is full; {fix}") from error
