"""Cityscapes (Cordts et al. 2016) and SYNTHIA-RAND-CITYSCAPES (Ros et al. 2016).

Both are split and reduced to twelve classes as in Blum et al. 2018.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from seg_fusion_ros.datasets.images import (
    find_entry,
    images_in,
    read_first_channel,
    read_ids,
    read_rgb,
)
from seg_fusion_ros.datasets.paired import Files, PublishedSplit, drawn
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, size_of

CLASSES = (
    "void",
    "sky",
    "building",
    "road",
    "sidewalk",
    "fence",
    "vegetation",
    "pole",
    "vehicle",
    "traffic sign",
    "person",
    "bicycle",
)


def id_table(published_ids: Mapping[str, Sequence[int]], count: int) -> list[int]:
    """For each of `count` published ids, the place of its class. Those not given are void."""
    names = list(dict.fromkeys([*CLASSES, *published_ids]))
    places = {one: names.index(name) for name, ids in published_ids.items() for one in ids}
    return [places.get(one, 0) for one in range(count)]


_CITYSCAPES_IDS = {
    "sky": [23],
    "building": [11, 12],  # And wall.
    "road": [7, 9],  # And parking.
    "sidewalk": [8],
    "fence": [13],
    "vegetation": [21, 22],  # And terrain.
    "pole": [17],
    "vehicle": [26, 27, 28, 29, 30, 31],  # Car, truck, bus, caravan, trailer and train.
    "traffic sign": [20],
    "person": [24],
    "bicycle": [25, 32, 33],  # Rider, motorcycle and bicycle.
}
_TABLE = id_table(_CITYSCAPES_IDS, 34)
_PACKAGES = {"rgb": "leftImg8bit", "depth": "disparity"}
_WIDTH, _HEIGHT = 2048, 1024
_STEPS_PER_PIXEL = 256

_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class _Extrinsic(BaseModel):
    baseline: _Positive


class _Intrinsic(BaseModel):
    fx: _Positive
    fy: _Positive
    u0: _Positive
    v0: _Positive


class _Camera(BaseModel):
    extrinsic: _Extrinsic
    intrinsic: _Intrinsic


_TYPICAL_CAMERA = _Camera(
    extrinsic=_Extrinsic(baseline=0.22), intrinsic=_Intrinsic(fx=2265, fy=2265, u0=1024, v0=512)
)


class CityscapesSplit(PublishedSplit):
    """The official test labels are not public, so test is the official val."""

    title = "Cityscapes"
    modalities = ("rgb", "depth")

    @staticmethod
    def lies_in(root: Path) -> bool:
        return any(_package(root, name) for name in ("gtFine", *_PACKAGES.values()))

    def _find(
        self, root: Path, split: str, modalities: Sequence[Modality]
    ) -> tuple[Mapping[Modality, Files], Files]:
        self.classes = with_colors(CLASSES)
        official = "val" if split == "test" else "train"
        self._cameras = _package(root, "camera")
        images = {name: _cityscapes_files(root, _PACKAGES[name], official) for name in modalities}
        labels = _cityscapes_files(root, "gtFine", official, "_labelIds")
        return (images, labels) if split == "test" else drawn(images, labels, {"val": 0.05}, split)

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        if modality == "rgb":
            return CameraImage(modality, read_rgb(path))
        camera = _TYPICAL_CAMERA
        if self._cameras:
            name = "/".join([*path.parts[-3:-1], f"{path.stem.rpartition('_')[0]}_camera.json"])
            camera = read_yaml(find_entry(self._cameras, name) or self._cameras / name, _Camera)
        lens, coded = camera.intrinsic, read_first_channel(path)
        disparity_px = (coded.astype(np.float32) - 1) / _STEPS_PER_PIXEL
        depth_m = np.zeros_like(disparity_px)
        np.divide(lens.fx * camera.extrinsic.baseline, disparity_px, depth_m, where=coded > 1)
        shares = (lens.fx / _WIDTH, lens.fy / _HEIGHT, lens.u0 / _WIDTH, lens.v0 / _HEIGHT)
        return CameraImage(modality, depth_m, Intrinsics(*shares))

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        return self._translated(read_ids(path), _TABLE, path)


def _package(root: Path, name: str) -> Path | None:
    """Unpacked in the root, or in a folder named after its archive."""
    return find_entry(root, name) or find_entry(root, f"{name}_trainvaltest/{name}")


def _cityscapes_files(root: Path, package: str, official: str, kind: str = "") -> Files:
    if not (folder := find_entry(_package(root, package) or root / package, official)):
        raise FileError(f"{root}: has no {package}/{official}; unpack {package}_trainvaltest.zip")
    ending = f"_{package}{kind}".casefold()
    images = images_in(folder, "*/*")
    return {
        stem.removesuffix(ending): path for stem, path in images.items() if stem.endswith(ending)
    }


WITH_LANES = "+lanes"
"""After the root's name, it makes lane markings a thirteenth class."""

_SYNTHIA_IDS = {
    **{name: [one] for one, name in enumerate(CLASSES)},
    "vehicle": [8, 18, 19],  # Car, truck and bus.
    "bicycle": [11, 12, 17],  # Bicycle, motorcycle and rider.
}
_LANES = {"lane marking": [13, 22]}  # And parking slot.
_FOLDERS = {"rgb": "RGB", "depth": "Depth/Depth"}
_LABELS = "GT/LABELS"
_FOCAL_RATIO = 532.74 / 1280


class SynthiaSplit(PublishedSplit):
    title = "SYNTHIA-RAND-CITYSCAPES"
    modalities = ("rgb", "depth")

    @staticmethod
    def lies_in(root: Path) -> bool:
        return bool(_folder(root, _LABELS))

    def _find(
        self, root: Path, split: str, modalities: Sequence[Modality]
    ) -> tuple[Mapping[Modality, Files], Files]:
        extra = _LANES if root.name.endswith(WITH_LANES) else {}
        self.classes = with_colors([*CLASSES, *extra])
        self._table = id_table(_SYNTHIA_IDS | extra, 23)
        images = {name: _synthia_files(root, _FOLDERS[name]) for name in modalities}
        return drawn(images, _synthia_files(root, _LABELS), {"test": 0.1, "val": 0.1}, split)

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        if modality == "rgb":
            return CameraImage(modality, read_rgb(path))
        depth_m = read_first_channel(path) * np.float32(0.01)
        return CameraImage(modality, depth_m, Intrinsics.centred(_FOCAL_RATIO, size_of(depth_m)))

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        """The second channel holds instances."""
        return self._translated(read_first_channel(path), self._table, path)


def _folder(root: Path, name: str) -> Path | None:
    root = root.parent / root.name.removesuffix(WITH_LANES)
    return find_entry(root, name) or find_entry(root, f"RAND_CITYSCAPES/{name}")


def _synthia_files(root: Path, name: str) -> Files:
    if not (folder := _folder(root, name)):
        raise FileError(f"{root}: has no {name}; unpack all of {SynthiaSplit.title} there")
    return images_in(folder)
