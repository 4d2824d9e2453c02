"""Ground truth for a bag: label images named by their frame's stamp, in a folder or a zip."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.class_lists import (
    LABELMAP,
    MASKS,
    UNCHECKED,
    find_class_list,
    read_class_list,
)
from seg_fusion_ros.datasets.folder import DATASET_FILE, DatasetFile
from seg_fusion_ros.datasets.images import find_entry, images_in
from seg_fusion_ros.datasets.masks import Legend
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import SemanticClass, ids_by_color
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.metrics import UNKNOWN

_MAX_UNPACKED_BYTES, _MAX_MEMBERS = 2**32, 200_000
_NAME = re.compile(
    r"([0-9]{1,19})(?:\.([0-9]{1,9}))?(?:[-_ ]?[a-z][^.]*(?:\.rf\.[^.]*)?)?", re.IGNORECASE
)
_MASK_FOLDERS = ("SegmentationClassPNG", MASKS, "masks_machine", "masks", "labels")
_FORMS = "1700000000123456789.png or 1700000000.123456789.png"


def stamp_in(stem: str) -> int | None:
    """Nanoseconds, or seconds with a fraction. A word such as _night may follow."""
    if not (match := _NAME.fullmatch(stem)):
        return None
    if match[2] is None:
        return int(match[1])
    return int(match[1]) * 10**9 + int(match[2].ljust(9, "0"))


class StampedLabels:
    """The classes are those of a labelling tool's list or a dataset.yaml, or else the rig's."""

    def __init__(
        self, folder: Path, classes: Sequence[SemanticClass], unpacked: bool = False
    ) -> None:
        """If `folder` was `unpacked` from a zip, the folders above it are not the user's."""
        self.notes: list[str] = []
        self._folder, export = folder, _export_in(folder)
        masks = _masks_in(export)
        pattern = "**/*" if masks.name.casefold() == MASKS.casefold() else "*"
        self._paths = self._by_stamp(images_in(masks, pattern, labels=True))
        # Supervisely keeps its class list two levels above its masks.
        levels_up = 2 if export.resolve().name == "masks_machine" else 1
        above = () if unpacked else export.resolve().parents[:levels_up]
        legend = self._find_legend(masks, export, above, classes)
        self._legend, self.classes = legend.for_masks(self._paths.values()), legend.classes
        if self._legend.black_and_white:
            white = self.classes[legend.table[1]]
            self.notes.append(f"The masks are black and white, so white is read as {white}.")

    def __iter__(self) -> Iterator[tuple[int, Path, NDArray[np.uint8]]]:
        """Each ground-truth mask's stamp, file and classes. `notes` then names the other masks."""
        paths, unchecked, empty = self._paths, [], []
        for stamp_ns, path in paths.items():
            if (ids := self._legend.read(path)) is None:
                unchecked.append(path.name)
            elif (ids == UNKNOWN).all():
                empty.append(path.name)
            else:
                yield stamp_ns, path, ids
        fix = f"Correct each, then delete its box {UNCHECKED}"
        if len(unchecked) + len(empty) == len(paths):
            cause = "every pixel is unpainted or 255, and so ignored"
            if unchecked:
                cause = f"its masks are still the model's. {fix}"
            raise FileError(f"{self._folder}: is not ground truth yet: {cause}")
        if unchecked:
            self.notes.append(
                f"Masks that are still the model's were left out: {len(unchecked)}, such as "
                f"{unchecked[0]}. {fix}."
            )
        if empty:
            self.notes.append(f"Empty masks were left out: {len(empty)}, such as {empty[0]}.")

    def _find_legend(
        self, masks: Path, export: Path, above: Sequence[Path], classes: Sequence[SemanticClass]
    ) -> Legend:
        names = tuple(entry.name for entry in classes)
        class_list = find_class_list(masks, [export, *above])
        dataset = find_entry(masks, DATASET_FILE) or find_entry(export, DATASET_FILE)
        if class_list and class_list.name.casefold() == LABELMAP:
            return read_class_list(class_list, names)
        if dataset:
            if class_list and class_list.parent not in (masks, export):
                class_list = None
            is_nearer = bool(class_list and class_list.parent == masks != dataset.parent)
            return read_yaml(dataset, DatasetFile).legend(class_list, is_nearer)
        if class_list:
            self.notes.append(f"The masks' classes are those of {class_list.name}.")
            return read_class_list(class_list, names)
        if masks.resolve().name.casefold().startswith(MASKS.casefold()):
            raise FileError(
                f"{self._folder}: has no {LABELMAP} or class_names.txt to name its classes; give "
                "the whole export"
            )
        return Legend("the rig", names, len(names), ids_by_color(classes))

    def _by_stamp(self, images: Mapping[str, Path]) -> dict[int, Path]:
        paths: dict[int, Path] = {}
        unnamed = []
        for stem, path in images.items():
            if (stamp_ns := stamp_in(stem)) is None:
                unnamed.append(path.name)
            elif (first := paths.setdefault(stamp_ns, path)) != path:
                raise FileError(f"{first} and {path.name} name the same stamp; remove one")
        if not paths:
            raise FileError(f"{self._folder}: has no image named by a stamp, such as {_FORMS}")
        if unnamed:
            self.notes.append(
                f"Images that are not named by a stamp were skipped: {len(unnamed)}, "
                f"such as {unnamed[0]}."
            )
        return paths


@contextmanager
def open_labels(path: Path, classes: Sequence[SemanticClass]) -> Iterator[StampedLabels]:
    if path.is_dir():
        yield StampedLabels(path, classes)
        return
    if not path.exists():
        raise FileError(f"{path}: no such folder or zip; give label images such as {_FORMS}")
    with scratch_folder() as scratch:
        _unpack(path, scratch)
        try:
            yield StampedLabels(scratch, classes, unpacked=True)
        except FileError as error:
            raise FileError(str(error).replace(str(scratch), str(path))) from error


def _has_stamped_masks(folder: Path) -> bool:
    """JPEGs do not count. They are the camera's images, which some exports hold too."""
    images = images_in(folder, labels=True).items()
    return any(stamp_in(stem) is not None and "jp" not in p.suffix.lower() for stem, p in images)


def _export_in(folder: Path) -> Path:
    """The folder itself, or the export inside one that was zipped once more."""
    if find_class_list(None, [folder]) or _has_stamped_masks(folder) or _masks_in(folder) != folder:
        return folder
    inner = [one for one in sorted(folder.iterdir()) if one.is_dir() and find_class_list(one, [])]
    if len(inner) > 1:
        raise FileError(f"{folder}: holds both {inner[0]} and {inner[1]}; give one")
    return inner[0] if inner else folder


def _masks_in(export: Path) -> Path:
    """Supervisely keeps them one folder further down."""
    named = _MASK_FOLDERS[:2] if _has_stamped_masks(export) else _MASK_FOLDERS
    found = (*(find_entry(export, name) for name in named), *export.glob("*/masks_machine"))
    folders = [folder for folder in found if folder and folder.is_dir()]
    if len(folders) > 1 and folders[0].parent != export:
        raise FileError(f"{export}: holds both {folders[0]} and {folders[1]}; give one")
    return folders[0] if folders else export


def _unpack(path: Path, folder: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if not {"JPEGImages", "__MACOSX"}.intersection(PurePosixPath(member.filename).parts)
            ]
            if (
                len(members) > _MAX_MEMBERS
                or sum(m.file_size for m in members) > _MAX_UNPACKED_BYTES
            ):
                raise FileError(
                    f"{path}: holds over 4 GiB or {_MAX_MEMBERS} files; unpack it yourself"
                )
            archive.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, OSError, ValueError) as error:
        raise FileError(
            f"{path}: is not a readable zip ({brief(error)}); give a tool's export, or a folder"
        ) from error
