"""Ground truth for a bag: label images named by their picture's stamp, in a folder or a zip."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.data.cvat import LABELMAP, MASKS, UNCHECKED, Labelmap, parse_labelmap
from seg_fusion_ros.data.layouts.folder import DATASET_FILE, DatasetFile
from seg_fusion_ros.data.layouts.images import find_entry, images_in, open_image
from seg_fusion_ros.data.layouts.masks import Legend, mask_ids
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import SemanticClass, ids_by_color
from seg_fusion_ros.files import read_text, read_yaml

MAX_UNPACKED_BYTES, MAX_MEMBERS = 2**32, 200_000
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
    """The classes are those of a labelmap.txt or a dataset.yaml, or else the rig's."""

    def __init__(self, folder: Path, classes: Sequence[SemanticClass]) -> None:
        self.notes: list[str] = []
        self._folder, self.classes = folder, tuple(entry.name for entry in classes)
        self._labelmap: Labelmap | None = None
        self._legend = Legend("the rig", len(classes), ids_by_color(classes))
        if labelmap := labelmap_in(folder):
            self._labelmap = parse_labelmap(read_text(labelmap), str(labelmap), self.classes)
            self.classes, masks = self._labelmap.classes, find_entry(labelmap.parent, MASKS)
            self._images = images_in(
                masks or labelmap.parent, "**/*" if masks else "*", labels=True
            )
        elif find_entry(folder, MASKS) or folder.name.casefold() == MASKS.casefold():
            raise FileError(
                f"{folder}: has no {LABELMAP} to name its colours; give the whole export"
            )
        else:
            self._images = images_in(folder, labels=True)
            if own := find_entry(folder, DATASET_FILE):
                file = read_yaml(own, DatasetFile)
                self.classes, self._legend = file.classes, file.legend()

    def __iter__(self) -> Iterator[tuple[int, Path, NDArray[np.uint8]]]:
        """Stamp, file and ids of those that are ground truth. `notes` then tells of the rest."""
        paths, unchecked, empty = self._by_stamp(), [], []
        for stamp_ns, path in paths.items():
            image = open_image(path)
            if self._labelmap is None:
                yield stamp_ns, path, mask_ids(image, self._legend, str(path))
            elif (ids := self._labelmap.read(image, str(path))) is None:
                unchecked.append(path.name)
            elif (ids == 255).all():
                empty.append(path.name)
            else:
                yield stamp_ns, path, ids
        cure = f"Correct each, then delete its box {UNCHECKED}"
        if len(unchecked) + len(empty) == len(paths):
            cause = f"its masks are still the model's. {cure}" if unchecked else "it has no shapes"
            raise FileError(f"{self._folder}: is not ground truth yet: {cause}")
        if unchecked:
            self.notes.append(
                f"Masks that are still the model's were left out: {len(unchecked)}, such as "
                f"{unchecked[0]}. {cure}."
            )
        if empty:
            self.notes.append(f"Empty masks were left out: {len(empty)}, such as {empty[0]}.")

    def _by_stamp(self) -> dict[int, Path]:
        paths: dict[int, Path] = {}
        unnamed = []
        for stem, path in self._images.items():
            if (stamp_ns := stamp_in(stem)) is None:
                unnamed.append(path.name)
            elif (twin := paths.setdefault(stamp_ns, path)) != path:
                raise FileError(f"{twin} and {path.name} name the same stamp; remove one")
        if not paths:
            raise FileError(f"{self._folder}: has no image named by a stamp, such as {_FORMS}")
        if unnamed:
            self.notes.append(
                f"Images that are not named by a stamp were skipped: {len(unnamed)}, "
                f"such as {unnamed[0]}."
            )
        return paths


def labelmap_in(folder: Path) -> Path | None:
    """Also from within the masks' folder, and around an export that was zipped once more."""
    around = (
        folder.resolve().parent if folder.resolve().name.casefold() == MASKS.casefold() else None
    )
    if found := find_entry(folder, LABELMAP) or (around and find_entry(around, LABELMAP)):
        return found
    if not folder.is_dir() or images_in(folder, labels=True):
        return None
    inner = [found for entry in sorted(folder.iterdir()) if (found := find_entry(entry, LABELMAP))]
    if len(inner) > 1:
        raise FileError(f"{folder}: holds both {inner[0].parent} and {inner[1].parent}; give one")
    return inner[0] if inner else None


@contextmanager
def open_labels(path: Path, classes: Sequence[SemanticClass]) -> Iterator[StampedLabels]:
    if path.is_dir():
        yield StampedLabels(path, classes)
        return
    if not path.exists():
        raise FileError(f"{path}: no such folder or zip; give label images such as {_FORMS}")
    with TemporaryDirectory(prefix="seg-fusion-") as scratch:
        _unpack(path, Path(scratch))
        try:
            yield StampedLabels(Path(scratch), classes)
        except FileError as error:
            raise FileError(str(error).replace(scratch, str(path))) from error


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if not {"JPEGImages", "__MACOSX"}.intersection(PurePosixPath(member.filename).parts)
            ]
            if len(members) > MAX_MEMBERS or sum(m.file_size for m in members) > MAX_UNPACKED_BYTES:
                raise FileError(
                    f"{path}: holds over 4 GiB or {MAX_MEMBERS} files; unpack it yourself"
                )
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError) as error:
        raise FileError(
            f"{path}: is not a readable zip ({brief(error)}); give CVAT's export, or a folder"
        ) from error
