"""Our own layout: dataset.yaml, and <split>/<modality>/NAME.<ext> beside <split>/labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from seg_fusion_ros.data.layouts.images import (
    DEEP_MODES,
    find_entry,
    images_in,
    open_image,
    read_rgb,
)
from seg_fusion_ros.data.layouts.masks import Legend, mask_ids
from seg_fusion_ros.data.layouts.paired import PairedSplit
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import Byte, ClassName, ClassNames, ids_by_color, with_colors
from seg_fusion_ros.files import read_yaml
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.schema import Schema, Version
from seg_fusion_ros.sensors.picture import Intrinsics, Modality, Picture, size_of

DATASET_FILE = "dataset.yaml"


class DatasetFile(Schema):
    version: Version = 1
    classes: ClassNames
    ignore_label: Annotated[int, Field(ge=0, le=65535)] = UNKNOWN
    focal_px: Annotated[float, Field(gt=0)] | None = None
    colors: dict[ClassName, tuple[Byte, Byte, Byte]] | None = None
    """Of the classes, in label images that are painted."""

    def legend(self) -> Legend:
        ids = {name.casefold(): k for k, name in enumerate(self.classes)}
        given = {color: ids[name.casefold()] for name, color in (self.colors or {}).items()}
        colors = given or ids_by_color(with_colors(self.classes))
        return Legend(DATASET_FILE, len(ids), colors, bool(self.colors), self.ignore_label)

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
        pictures = {modality: _images(folder, modality) for modality in modalities}
        has_labels = labelled or find_entry(folder, "labels")
        super().__init__(pictures, _images(folder, "labels") if has_labels else {}, labelled)

    def _read_picture(self, path: Path, modality: Modality) -> Picture:
        pixels = read_picture(path, modality).pixels
        if self._file.focal_px is None:
            return Picture(modality, pixels)
        size = size_of(pixels)
        return Picture(modality, pixels, Intrinsics.centred(self._file.focal_px / size[0], size))

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        return mask_ids(open_image(path), self._file.legend(), str(path))


def read_picture(path: Path, modality: Modality) -> Picture:
    return Picture(modality, read_rgb(path) if modality == "rgb" else _read_plane(path, modality))


def _read_plane(path: Path, modality: Modality) -> NDArray[Any]:
    image = open_image(path)
    deep = image.mode in DEEP_MODES
    if modality == "depth":
        if not deep:
            raise FileError(f"{path}: depth must be 16-bit millimetres, not mode {image.mode}")
        return np.asarray(image, np.float32) * np.float32(0.001)
    if image.mode == "F":
        raise FileError(f"{path}: mode F is not {modality}; save it with 8 or 16 bits")
    return np.asarray(image).astype(np.uint16) if deep else np.asarray(image.convert("L"))


def _images(split: Path, name: str) -> dict[str, Path]:
    folder = find_entry(split, name)
    images = images_in(folder, labels=name == "labels") if folder and folder.is_dir() else {}
    if not images:
        found = ", ".join(sorted(entry.name for entry in split.iterdir() if entry.is_dir()))
        raise FileError(f"{split / name}: no images there; the split's folders: {found or 'none'}")
    return images
