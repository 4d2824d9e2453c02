"""Ground truth for a bag: a folder of label images, each named by its picture's stamp."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.data.layouts.folder import DATASET_FILE, DatasetFile, read_labels
from seg_fusion_ros.data.layouts.images import find_entry, images_in
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import read_yaml

_NAME = re.compile(r"([0-9]{1,19})(?:\.([0-9]{1,9}))?(?:[-_ ]?[a-z][^.]*)?", re.IGNORECASE)
_FORMS = "1700000000123456789.png or 1700000000.123456789.png"


def stamp_in(stem: str) -> int | None:
    """Nanoseconds, or seconds with a fraction. A word such as _night may follow."""
    if not (match := _NAME.fullmatch(stem)):
        return None
    if match[2] is None:
        return int(match[1])
    return int(match[1]) * 10**9 + int(match[2].ljust(9, "0"))


class StampedLabels:
    """The ids are those of a dataset.yaml in the folder, or else the rig's."""

    def __init__(self, folder: Path, classes: Sequence[str]) -> None:
        if not folder.is_dir():
            raise FileError(f"{folder}: no such folder; give one of label images such as {_FORMS}")
        own = find_entry(folder, DATASET_FILE)
        self._file = read_yaml(own, DatasetFile) if own else DatasetFile(classes=tuple(classes))
        self._owner = DATASET_FILE if own else "the rig"
        self.classes = self._file.classes
        self.paths: dict[int, Path] = {}
        self.unnamed: list[Path] = []
        for stem, path in images_in(folder).items():
            if (stamp_ns := stamp_in(stem)) is None:
                self.unnamed.append(path)
            elif (twin := self.paths.setdefault(stamp_ns, path)) != path:
                raise FileError(f"{twin} and {path.name} name the same stamp; remove one")
        if not self.paths:
            raise FileError(f"{folder}: has no image named by a stamp, such as {_FORMS}")

    def read(self, path: Path) -> NDArray[np.uint8]:
        return read_labels(path, self._file, self._owner)
