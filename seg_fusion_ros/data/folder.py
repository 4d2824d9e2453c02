"""The data set format: dataset.yaml, and <split>/<modality>/NAME.<ext> beside <split>/labels."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from seg_fusion_ros.data.split import Sample
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import ClassNames, SemanticClass, with_colors
from seg_fusion_ros.files import read_yaml
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.schema import Schema, Version
from seg_fusion_ros.sensors.picture import (
    MAX_SIDE,
    Intrinsics,
    Modality,
    Picture,
    same_view,
    size_of,
)

DATASET_FILE = "dataset.yaml"
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
_DEEP_MODES = ("I", "I;16", "I;16B", "I;16L")


class DatasetFile(Schema):
    version: Version = 1
    classes: ClassNames
    ignore_label: Annotated[int, Field(ge=0, le=65535)] = UNKNOWN
    focal_px: Annotated[float, Field(gt=0)] | None = None


class FolderSplit:
    """One split of a data set folder. With `labelled`, it holds the frames that have labels."""

    def __init__(self, folder: Path, modalities: Sequence[Modality], labelled: bool) -> None:
        folder = find_entry(folder.absolute().parent, folder.name) or folder
        if not folder.is_dir():
            raise FileError(f"{folder}: no such folder or file; give a split such as DATASET/val")
        if find_entry(folder, DATASET_FILE):
            raise FileError(f"{folder}: is a whole data set; give a split such as {folder / 'val'}")
        root = folder.parent if find_entry(folder.parent, DATASET_FILE) else folder.resolve().parent
        self._file = read_yaml(find_entry(root, DATASET_FILE) or root / DATASET_FILE, DatasetFile)
        self.name = f"{root.resolve().name}/{folder.resolve().name}"
        self.classes: Sequence[SemanticClass] = with_colors(self._file.classes)
        self._pictures = {modality: _images(folder, modality) for modality in modalities}
        has_labels = labelled or find_entry(folder, "labels")
        self._labels = _images(folder, "labels") if has_labels else {}

        wanted = [self._labels] if labelled else self._pictures.values()
        paths = {stem: path for images in wanted for stem, path in images.items()}
        for modality, images in self._pictures.items():
            if unpaired := sorted(paths.keys() - images.keys()):
                raise FileError(
                    f"{paths[unpaired[0]]}: has no picture of that name in {folder / modality} "
                    f"({len(unpaired)} such files); add the pictures or remove these files"
                )
        self._stems = sorted(paths)

    def __len__(self) -> int:
        return len(self._stems)

    def read(self, index: int) -> Sample:
        stem = self._stems[index]
        pictures = {
            modality: self._picture(images[stem], modality)
            for modality, images in self._pictures.items()
        }
        if stem not in self._labels:
            return Sample(pictures, None, stem)
        labels = read_labels(self._labels[stem], self._file, DATASET_FILE)
        width, height = size_of(labels)
        for modality, picture in pictures.items():
            if not same_view(picture.size, (width, height)):
                raise FileError(
                    f"{self._labels[stem]}: is {width}x{height}, another shape than its {modality} "
                    f"picture ({picture.size[0]}x{picture.size[1]}); both must show the same view"
                )
        return Sample(pictures, labels, self._labels[stem].name)

    def _picture(self, path: Path, modality: Modality) -> Picture:
        image = _open(path)
        deep = image.mode in _DEEP_MODES
        pixels: NDArray[Any]
        if modality == "depth":
            if not deep:
                raise FileError(f"{path}: depth must be 16-bit millimetres, not mode {image.mode}")
            pixels = np.asarray(image, np.float32) * np.float32(0.001)
        elif modality == "thermal" and deep:
            pixels = np.asarray(image).astype(np.uint16)
        elif deep or image.mode == "F":
            raise FileError(f"{path}: mode {image.mode} is not {modality}; save it with 8 bits")
        else:
            pixels = np.asarray(image.convert("RGB" if modality == "rgb" else "L"))
        if self._file.focal_px is None:
            return Picture(modality, pixels)
        focal_ratio = self._file.focal_px / image.width
        return Picture(modality, pixels, Intrinsics.centred(focal_ratio, image.size))


def read_labels(path: Path, dataset: DatasetFile, owner: str) -> NDArray[np.uint8]:
    image = _open(path)
    if image.mode not in ("1", "L", "P", *_DEEP_MODES) or image.format == "JPEG":
        raise FileError(f"{path}: labels must be class ids in a grey or indexed PNG")
    return checked_ids(np.asarray(image), dataset, str(path), owner)


def checked_ids(
    ids: NDArray[Any], dataset: DatasetFile, place: str, owner: str
) -> NDArray[np.uint8]:
    ids = ids.astype(np.int32)
    ignored = ids == dataset.ignore_label
    if (outside := ids[~ignored & ((ids < 0) | (ids >= len(dataset.classes)))]).size:
        raise FileError(
            f"{place}: holds the id {outside[0]}, but {owner} lists {len(dataset.classes)} "
            f"classes; add the class, or give such pixels ignore_label ({dataset.ignore_label})"
        )
    return np.where(ignored, UNKNOWN, ids).astype(np.uint8)


def find_entry(folder: Path, name: str) -> Path | None:
    """The entry of `folder` called `name`, in any letter case."""
    if (folder / name).exists():
        return folder / name
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return next((entry for entry in entries if entry.name.casefold() == name.casefold()), None)


def images_in(folder: Path) -> dict[str, Path]:
    """By stem, in lower case."""
    images: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() not in _IMAGE_SUFFIXES or path.name.startswith("."):
            continue
        if (twin := images.setdefault(path.stem.casefold(), path)) != path:
            raise FileError(f"{twin} and {path.name} name the same frame; remove one")
    return images


def _images(split: Path, name: str) -> dict[str, Path]:
    folder = find_entry(split, name)
    images = images_in(folder) if folder and folder.is_dir() else {}
    if not images:
        found = ", ".join(sorted(entry.name for entry in split.iterdir() if entry.is_dir()))
        raise FileError(f"{split / name}: no images there; the split's folders: {found or 'none'}")
    return images


def _open(path: Path) -> Image.Image:
    try:
        with Image.open(path) as image:
            if max(image.size) > MAX_SIDE:
                raise FileError(f"{path}: is over {MAX_SIDE} pixels on a side; scale it down")
            image.load()
            return image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise FileError(f"{path}: is not a readable image ({error}); replace it") from error
