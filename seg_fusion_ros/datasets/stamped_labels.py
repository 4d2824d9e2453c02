"""Ground truth for a bag: label images named by their image's stamp, in a folder or a zip."""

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
    class_list_in,
    read_class_list,
)
from seg_fusion_ros.datasets.folder import DATASET_FILE, DatasetFile
from seg_fusion_ros.datasets.images import find_entry, images_in
from seg_fusion_ros.datasets.labelmap import Labelmap, listed_labelmap
from seg_fusion_ros.datasets.masks import Legend
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import SemanticClass, ids_by_color
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.files.yaml import read_yaml

MAX_UNPACKED_BYTES, MAX_MEMBERS = 2**32, 200_000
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
        """Above a folder that was `unpacked` from a zip lies nothing of the user's."""
        self.notes: list[str] = []
        self._folder, export = folder, _export_in(folder)
        masks = _masks_in(export)
        pattern = "**/*" if masks.name.casefold() == MASKS.casefold() else "*"
        self._paths = self._by_stamp(images_in(masks, pattern, labels=True))
        around = [export, *export.resolve().parents[: 0 if unpacked else _levels_up(export)]]
        labelmap = self._labelmap_of(masks, around, classes)
        self._labelmap = labelmap.for_masks(self._paths.values())
        self.classes = labelmap.classes
        if self._labelmap.legend.black_and_white:
            white = self.classes[labelmap.table[1]]
            self.notes.append(f"The masks are black and white, so white is read as {white}.")

    def _labelmap_of(
        self, masks: Path, around: Sequence[Path], classes: Sequence[SemanticClass]
    ) -> Labelmap:
        names = tuple(entry.name for entry in classes)
        listing = class_list_in(masks, True) or next(filter(None, map(class_list_in, around)), None)
        own = find_entry(masks, DATASET_FILE) or find_entry(around[0], DATASET_FILE)
        if listing and (not own or listing.name.casefold() == LABELMAP):
            if listing.name.casefold() != LABELMAP:
                self.notes.append(f"The masks' classes are those of {listing.name}.")
            return listed_labelmap(read_class_list(listing), listing, names)
        if own:
            above = listing and listing.parent not in (masks, around[0])
            nearer = bool(listing and listing.parent == masks != own.parent)
            return read_yaml(own, DatasetFile).labelmap(None if above else listing, nearer)
        if masks.resolve().name.casefold().startswith(MASKS.casefold()):
            raise FileError(
                f"{self._folder}: has no {LABELMAP} or class_names.txt to name its classes; give "
                "the whole export"
            )
        return Labelmap(names, Legend("the rig", len(classes), ids_by_color(classes)))

    def __iter__(self) -> Iterator[tuple[int, Path, NDArray[np.uint8]]]:
        """Stamp, file and ids of those that are ground truth. `notes` then tells of the rest."""
        paths, unchecked, empty = self._paths, [], []
        for stamp_ns, path in paths.items():
            if (ids := self._labelmap.read(path)) is None:
                unchecked.append(path.name)
            elif (ids == 255).all():
                empty.append(path.name)
            else:
                yield stamp_ns, path, ids
        fix = f"Correct each, then delete its box {UNCHECKED}"
        if len(unchecked) + len(empty) == len(paths):
            cause = "every pixel is unpainted or 255, and so ignored"
            cause = f"its masks are still the model's. {fix}" if unchecked else cause
            raise FileError(f"{self._folder}: is not ground truth yet: {cause}")
        if unchecked:
            self.notes.append(
                f"Masks that are still the model's were left out: {len(unchecked)}, such as "
                f"{unchecked[0]}. {fix}."
            )
        if empty:
            self.notes.append(f"Empty masks were left out: {len(empty)}, such as {empty[0]}.")

    def _by_stamp(self, images: Mapping[str, Path]) -> dict[int, Path]:
        paths: dict[int, Path] = {}
        unnamed = []
        for stem, path in images.items():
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


def _has_stamped_images(folder: Path) -> bool:
    """JPEGs are the images, which some exports hold too."""
    images = images_in(folder, labels=True).items()
    return any(stamp_in(stem) is not None and "jp" not in p.suffix.lower() for stem, p in images)


def _export_in(folder: Path) -> Path:
    """The folder itself, or the export inside one that was zipped once more."""
    if class_list_in(folder) or _has_stamped_images(folder) or _masks_in(folder) != folder:
        return folder
    inner = [one for one in sorted(folder.iterdir()) if one.is_dir() and class_list_in(one, True)]
    if len(inner) > 1:
        raise FileError(f"{folder}: holds both {inner[0]} and {inner[1]}; give one")
    return inner[0] if inner else folder


def _masks_in(export: Path) -> Path:
    """Supervisely keeps them one folder further down."""
    named = _MASK_FOLDERS[:2] if _has_stamped_images(export) else _MASK_FOLDERS
    found = (*(find_entry(export, name) for name in named), *export.glob("*/masks_machine"))
    folders = [folder for folder in found if folder and folder.is_dir()]
    if len(folders) > 1 and folders[0].parent != export:
        raise FileError(f"{export}: holds both {folders[0]} and {folders[1]}; give one")
    return folders[0] if folders else export


def _levels_up(folder: Path) -> int:
    """How far above a folder of masks its class list may lie."""
    return 2 if folder.resolve().name == "masks_machine" else 1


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
            f"{path}: is not a readable zip ({brief(error)}); give a tool's export, or a folder"
        ) from error
