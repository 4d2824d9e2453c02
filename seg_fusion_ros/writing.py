"""Writes files and folders whole or not at all, and never over a user's unasked."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seg_fusion_ros.errors import FileError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        with draft.open("rb") as stream:
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft that becomes `path` only if the block succeeds. It replaces nothing."""
    if path.exists() and (not path.is_dir() or path.samefile(".") or any(path.iterdir())):
        raise FileError(f"{path} exists, and may hold your work; choose another --out")
    claim_outputs([path], force=True)
    path = path.resolve()
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    draft.mkdir(parents=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def claim_outputs(paths: list[Path], force: bool) -> None:
    """Refuse, before any long work, outputs that exist already or could not be written."""
    for path in paths:
        if path.exists() and not force:
            raise FileError(f"{path} exists; choose another --out, or pass --force to replace it")
        folder = next(parent for parent in path.absolute().parents if parent.exists())
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise FileError(f"{folder} is not a folder that you can write to; choose another --out")
