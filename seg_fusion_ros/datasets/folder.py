"""Our own layout: dataset.yaml, and <split>/<modality>/NAME.<ext> beside <split>/labels."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from seg_fusion_ros.datasets.class_lists import UNCHECKED, find_class_list, read_class_list
from seg_fusion_ros.datasets.images import (
    find_entry,
    images_in,
    read_image,
)
from seg_fusion_ros.datasets.masks import Legend
from seg_fusion_ros.datasets.split import SPLITS, PairedSplit
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import (
    Byte,
    ClassName,
    ClassNames,
    ids_by_color,
    some_of,
    with_colors,
)
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.schema import Schema, Version
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, size_of

DATASET_FILE = "dataset.yaml"


class DatasetFile(Schema):
    version: Version = 1
    classes: ClassNames
    ignore_label: Annotated[int, Field(ge=0, le=65535)] = UNKNOWN
    focal_px: Annotated[float, Field(gt=0)] | None = None
    colors: dict[ClassName, tuple[Byte, Byte, Byte]] | None = None
    """Each class's colour, for masks that are painted in colours."""

    def legend(self, class_list: Path | None = None, list_is_nearer: bool = False) -> Legend:
        """Unless this file gives colours, a labelling tool's `class_list` counts too.

        The list gives the ids if it lies nearer to the masks. Otherwise the two must agree.
        """
        ids = {name.casefold(): k for k, name in enumerate(self.classes)}
        colors = {color: ids[name.casefold()] for name, color in (self.colors or {}).items()}
        ignores_white = "ignore_label" in self.model_fields_set and self.ignore_label == UNKNOWN
        own = Legend(
            DATASET_FILE,
            self.classes,
            len(self.classes),
            colors or ids_by_color(with_colors(self.classes)),
            colors_are_declared=bool(colors),
            ignore_label=self.ignore_label,
            white_is_declared=ignores_white or bool(colors),
        )
        if colors or not class_list:
            return own
        listed = read_class_list(class_list, self.classes)
        if list_is_nearer and listed.classes == own.classes:
            declared = ignores_white or listed.white_is_declared
            return replace(listed, ignore_label=self.ignore_label, white_is_declared=declared)
        _require_same_ids(own, listed)
        if listed.colors_are_declared:
            return replace(listed, classes=own.classes, table=own.table)
        return own

    @model_validator(mode="after")
    def _colors_are_of_classes(self) -> "DatasetFile":
        colors, names = self.colors or {}, [name.casefold() for name in self.classes]
        for name, color in colors.items():
            if name.casefold() not in names:
                raise ValueError(f"colors: '{name}' is not one of the classes; add it to them")
            if list(colors.values()).count(color) > 1:
                raise ValueError(f"colors: '{name}' shares its colour; give each class its own")
        return self


class FolderSplit(PairedSplit):
    def __init__(self, folder: Path, modalities: Sequence[Modality], labelled: bool) -> None:
        folder = find_entry(folder.absolute().parent, folder.name) or folder
        if not folder.is_dir():
            raise FileError(f"{folder}: no such folder or file; give a split such as DATASET/val")
        if find_entry(folder, DATASET_FILE):
            raise FileError(f"{folder}: is a whole data set; give a split such as {folder / 'val'}")
        root = folder.parent if find_entry(folder.parent, DATASET_FILE) else folder.resolve().parent
        self._file = read_yaml(find_entry(root, DATASET_FILE) or root / DATASET_FILE, DatasetFile)
        self.name = f"{root.resolve().name}/{folder.resolve().name}"
        self.classes = with_colors(self._file.classes)
        images = {modality: _images(folder, modality) for modality in modalities}
        masks = find_entry(folder, "labels")
        super().__init__(images, _images(folder, "labels") if labelled or masks else {}, labelled)

        class_list = find_class_list(masks, [folder, root]) if masks else None
        legend = self._file.legend(class_list, bool(class_list and class_list.parent != root))
        self._legend = legend.for_masks(chain(self._labels.values(), _other_masks(root, masks)))

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        pixels = read_image(path, modality, self._labels.get(path.stem.casefold())).pixels
        if self._file.focal_px is None:
            return CameraImage(modality, pixels)
        size = size_of(pixels)
        intrinsics = Intrinsics.centred(self._file.focal_px / size[0], size)
        return CameraImage(modality, pixels, intrinsics)

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        if (ids := self._legend.read(path)) is None:
            raise FileError(f"{path}: is still the model's; correct it, then delete {UNCHECKED}")
        return ids


def _require_same_ids(own: Legend, listed: Legend) -> None:
    ids = {listed.classes[k]: number for number, k in enumerate(listed.table) if 0 <= k < UNKNOWN}
    moved = any(ids.get(name, number) != number for number, name in enumerate(own.classes))
    if moved or listed.id_count != own.id_count:
        examples = some_of([f"{number} is {name}" for name, number in ids.items()])
        raise FileError(
            f"{listed.origin}: gives the masks other classes or ids than {own.origin} "
            f"({examples}); make the two agree, or remove the one that is wrong"
        )


def _other_masks(root: Path, own_folder: Path | None) -> Iterator[Path]:
    """Those of the other splits, since white must mean the same in all of them."""
    for split in SPLITS:
        folder = find_entry(root, f"{split}/labels")
        if folder and folder != own_folder:
            yield from images_in(folder, labels=True).values()


def _images(split: Path, name: str) -> dict[str, Path]:
    folder = find_entry(split, name)
    images = images_in(folder, labels=name == "labels") if folder and folder.is_dir() else {}
    if not images:
        found = ", ".join(sorted(entry.name for entry in split.iterdir() if entry.is_dir()))
        raise FileError(f"{split / name}: no images there; the split's folders: {found or 'none'}")
    return images
