"""Our own layout: dataset.yaml, and <split>/<modality>/NAME.<ext> beside <split>/labels."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, model_validator

from seg_fusion_ros.datasets.class_lists import UNCHECKED, class_list_in
from seg_fusion_ros.datasets.images import (
    DEEP_MODES,
    find_entry,
    images_in,
    open_values,
    read_rgb,
)
from seg_fusion_ros.datasets.labelmap import Labelmap, reconciled
from seg_fusion_ros.datasets.masks import Legend
from seg_fusion_ros.datasets.paired import SPLITS, PairedSplit
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.classes import Byte, ClassName, ClassNames, ids_by_color, with_colors
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.schema import Schema, Version
from seg_fusion_ros.sensors.decoding import without_colour
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, size_of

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
        stated = "ignore_label" in self.model_fields_set and self.ignore_label == UNKNOWN
        declared = bool(self.colors)
        return Legend(
            DATASET_FILE, len(ids), colors, declared, self.ignore_label, stated or declared
        )

    def labelmap(self, listing: Path | None, nearer: bool) -> Labelmap:
        """With any class list of a labelling tool, unless the colours leave no doubt."""
        own = Labelmap(self.classes, self.legend())
        return reconciled(own, listing, nearer) if listing and not self.colors else own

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
        has_labels = labelled or find_entry(folder, "labels")
        super().__init__(images, _images(folder, "labels") if has_labels else {}, labelled)
        listing = None
        if masks := find_entry(folder, "labels"):
            listing = class_list_in(masks, True) or class_list_in(folder) or class_list_in(root)
        labelmap = self._file.labelmap(listing, bool(listing and listing.parent != root))
        others = (find_entry(root, f"{name}/labels") for name in SPLITS)
        every = (images_in(one, labels=True).values() for one in others if one and one != masks)
        self._labelmap = labelmap.for_masks(
            chain(self._labels.values(), chain.from_iterable(every))
        )

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        pixels = read_image(path, modality, self._labels.get(path.stem.casefold())).pixels
        if self._file.focal_px is None:
            return CameraImage(modality, pixels)
        size = size_of(pixels)
        return CameraImage(
            modality, pixels, Intrinsics.centred(self._file.focal_px / size[0], size)
        )

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        if (ids := self._labelmap.read(path)) is None:
            raise FileError(f"{path}: is still the model's; correct it, then delete {UNCHECKED}")
        return ids


def read_image(path: Path, modality: Modality, mask: Path | None = None) -> CameraImage:
    if modality == "rgb":
        return CameraImage(modality, read_rgb(path, mask))
    return CameraImage(modality, _plane(open_values(path, mask), modality, path))


def _plane(image: Image.Image, modality: Modality, path: Path) -> NDArray[Any]:
    deep = image.mode in DEEP_MODES
    if modality == "depth":
        if not deep:
            raise FileError(f"{path}: depth must be 16-bit millimetres, not mode {image.mode}")
        return np.asarray(image, np.float32) * np.float32(0.001)
    values = np.asarray(image if deep or image.mode in ("L", "F") else image.convert("RGB"))
    if image.mode == "F" or not 0 <= values.min() <= values.max() < 2**16:
        raise FileError(f"{path}: mode {image.mode} is not {modality}; save it with 8 or 16 bits")
    try:
        return without_colour(values.astype(np.uint16) if deep else values)
    except MessageError as error:
        raise FileError(f"{path}: {error}") from error


def _images(split: Path, name: str) -> dict[str, Path]:
    folder = find_entry(split, name)
    images = images_in(folder, labels=name == "labels") if folder and folder.is_dir() else {}
    if not images:
        found = ", ".join(sorted(entry.name for entry in split.iterdir() if entry.is_dir()))
        raise FileError(f"{split / name}: no images there; the split's folders: {found or 'none'}")
    return images
