"""Public data sets, as their archives unpack.

MFNet is by Ha et al. 2017, Cityscapes by Cordts et al. 2016, and SYNTHIA-RAND-CITYSCAPES by Ros et
al. 2016. The last two are split, and reduced to twelve classes, as in Blum et al. 2018.
"""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from seg_fusion_ros.datasets.images import (
    find_entry,
    images_in,
    open_image,
    read_first_channel,
    read_ids,
    read_rgb,
)
from seg_fusion_ros.datasets.split import SPLITS, Files, PairedSplit
from seg_fusion_ros.errors import FileError, listed
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.files.yaml import read_text, read_yaml
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, size_of

WITH_LANES = "+lanes"
"""After the name of SYNTHIA's root, this makes lane markings a thirteenth class."""

_MFNET_CLASSES = (
    *("unlabelled", "car", "person", "bike", "curve", "car_stop", "guardrail", "color_cone"),
    "bump",
)
_CITYSCAPES_IDS = {
    "void": [],  # And every id that is not listed.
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
_SYNTHIA_IDS = {
    **{name: [number] for number, name in enumerate(_CITYSCAPES_IDS)},
    "vehicle": [8, 18, 19],  # Car, truck and bus.
    "bicycle": [11, 12, 17],  # Bicycle, motorcycle and rider.
}
_SYNTHIA_LANE_IDS = {"lane marking": [13, 22]}  # And parking slot.

SplitFiles = tuple[Mapping[Modality, Files], Files]
"""The images of each modality, and the labels."""
_Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class PublishedSplit(PairedSplit):
    """The base of a public data set's reader. LAYOUTS in `__init__.py` lists the readers."""

    title: ClassVar[str]
    modalities: ClassVar[tuple[Modality, ...]]

    def __init__(
        self, root: Path, split: str, modalities: Sequence[Modality], labelled: bool
    ) -> None:
        if split not in SPLITS:
            raise FileError(f"{root / split}: the splits of {self.title} are {', '.join(SPLITS)}")
        if lacking := [name for name in modalities if name not in self.modalities]:
            raise FileError(
                f"{root}: {self.title} has {' and '.join(self.modalities)}, but no {lacking[0]}"
            )
        self.name = f"{root.resolve().name}/{split}"
        super().__init__(*self._find(root, split, modalities), labelled)
        if not len(self):
            raise FileError(f"{root}: has no frames for {split}; unpack all of {self.title} there")

    @staticmethod
    @abstractmethod
    def lies_in(root: Path) -> bool: ...

    @abstractmethod
    def _find(self, root: Path, split: str, modalities: Sequence[Modality]) -> SplitFiles:
        """Lists the split's files, and calls `_set_classes`."""

    def _set_classes(self, published_ids: Mapping[str, Sequence[int]], id_count: int) -> None:
        """From each class's ids in the label files. Ids that are not listed go to the first."""
        self.classes, self._id_count = with_colors(list(published_ids)), id_count
        self._table = np.full(256, UNKNOWN, np.uint8)
        self._table[:id_count] = 0
        for class_id, ids in enumerate(published_ids.values()):
            self._table[list(ids)] = class_id

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        ids = self._read_ids(path)
        if (outside := ids[(ids >= self._id_count) & (ids != UNKNOWN)]).size:
            raise FileError(f"{path}: holds the id {outside[0]}, which {self.title} does not use")
        return self._table.take(ids)

    def _read_ids(self, path: Path) -> NDArray[Any]:
        return read_ids(path)


class MfnetSplit(PublishedSplit):
    """images/NAME.png, labels/NAME.png, and a list of names for each split."""

    title = "MFNet"
    modalities = ("rgb", "thermal")

    @staticmethod
    def lies_in(root: Path) -> bool:
        lists = (find_entry(root, f"{split}.txt") for split in SPLITS)
        return bool(find_entry(root, "images")) and any(lists)

    def _find(self, root: Path, split: str, modalities: Sequence[Modality]) -> SplitFiles:
        self._set_classes({name: [k] for k, name in enumerate(_MFNET_CLASSES)}, len(_MFNET_CLASSES))
        listing = find_entry(root, f"{split}.txt") or root / f"{split}.txt"
        # A script of the authors' makes the _flip copies. Our augmentation mirrors anyway.
        names = read_text(listing).split()
        stems = {n.casefold().removesuffix(".png").removesuffix("_flip"): n for n in names}
        images, labels = (
            _among(images_in(find_entry(root, name) or root / name), stems)
            for name in ("images", "labels")
        )
        missing = [
            f"{listing}: lists {stems[stem]!r:.80}, which is not in {folder}"
            for folder, files in (("images", images), ("labels", labels))
            for stem in sorted(stems.keys() - files.keys())
        ]
        if missing:
            raise FileError(f"{listed(missing)}\nAdd the files, or remove these lines.")
        return dict.fromkeys(modalities, images), labels

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        image = open_image(path)
        if image.mode != "RGBA":
            raise FileError(f"{path}: has mode {image.mode}, not RGBA with thermal as the fourth")
        plane = image.convert("RGB") if modality == "rgb" else image.getchannel("A")
        return CameraImage(modality, np.asarray(plane))


class _Extrinsic(BaseModel):
    baseline: _Positive


class _Intrinsic(BaseModel):
    fx: _Positive
    fy: _Positive
    u0: _Positive
    v0: _Positive


class _StereoCamera(BaseModel):
    extrinsic: _Extrinsic
    intrinsic: _Intrinsic


class CityscapesSplit(PublishedSplit):
    """The official test labels are not public, so test is the official val."""

    title = "Cityscapes"
    modalities = ("rgb", "depth")
    _PACKAGES: ClassVar = {"rgb": "leftImg8bit", "depth": "disparity"}
    _TYPICAL_CAMERA = _StereoCamera(
        extrinsic=_Extrinsic(baseline=0.22), intrinsic=_Intrinsic(fx=2265, fy=2265, u0=1024, v0=512)
    )

    @staticmethod
    def lies_in(root: Path) -> bool:
        return any(_cityscapes_package(root, n) for n in ("gtFine", "leftImg8bit", "disparity"))

    def _find(self, root: Path, split: str, modalities: Sequence[Modality]) -> SplitFiles:
        self._set_classes(_CITYSCAPES_IDS, 34)
        self._cameras = _cityscapes_package(root, "camera")
        official = "val" if split == "test" else "train"
        images = {m: _cityscapes_files(root, self._PACKAGES[m], official) for m in modalities}
        labels = _cityscapes_files(root, "gtFine", official, "_labelIds")
        if split == "test":
            return images, labels
        return draw_split(images, labels, {"val": 0.05}, split)

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        if modality == "rgb":
            return CameraImage(modality, read_rgb(path))
        camera = self._TYPICAL_CAMERA
        if self._cameras:
            name = "/".join([*path.parts[-3:-1], f"{path.stem.rpartition('_')[0]}_camera.json"])
            file = find_entry(self._cameras, name) or self._cameras / name
            camera = read_yaml(file, _StereoCamera)
        lens, coded = camera.intrinsic, read_first_channel(path)
        disparity_px = (coded.astype(np.float32) - 1) / 256
        depth_m = np.zeros_like(disparity_px)
        np.divide(lens.fx * camera.extrinsic.baseline, disparity_px, depth_m, where=coded > 1)
        width, height = 2048, 1024  # As published. The files may have been scaled since.
        intrinsics = Intrinsics(
            lens.fx / width, lens.fy / height, lens.u0 / width, lens.v0 / height
        )
        return CameraImage(modality, depth_m, intrinsics)


class SynthiaSplit(PublishedSplit):
    title = "SYNTHIA-RAND-CITYSCAPES"
    modalities = ("rgb", "depth")
    _FOLDERS: ClassVar = {"rgb": "RGB", "depth": "Depth/Depth"}
    _FOCAL_RATIO = 532.74 / 1280

    @staticmethod
    def lies_in(root: Path) -> bool:
        return bool(_synthia_folder(root, "GT/LABELS"))

    def _find(self, root: Path, split: str, modalities: Sequence[Modality]) -> SplitFiles:
        lanes = _SYNTHIA_LANE_IDS if root.name.endswith(WITH_LANES) else {}
        self._set_classes(_SYNTHIA_IDS | lanes, 23)
        images = {name: _synthia_files(root, self._FOLDERS[name]) for name in modalities}
        labels = _synthia_files(root, "GT/LABELS")
        return draw_split(images, labels, {"test": 0.1, "val": 0.1}, split)

    def _read_image(self, path: Path, modality: Modality) -> CameraImage:
        if modality == "rgb":
            return CameraImage(modality, read_rgb(path))
        depth_m = read_first_channel(path) * np.float32(0.01)
        intrinsics = Intrinsics.centred(self._FOCAL_RATIO, size_of(depth_m))
        return CameraImage(modality, depth_m, intrinsics)

    def _read_ids(self, path: Path) -> NDArray[Any]:
        return read_first_channel(path)  # The second channel holds instances.


def draw_split(
    images: Mapping[Modality, Files], labels: Files, held_out: Mapping[str, float], split: str
) -> SplitFiles:
    """One split's files. `held_out` gives the share of each split other than train.

    Frames are ranked by a hash of their names, so every machine and modality draws the same.
    """
    ranked = sorted(labels, key=lambda stem: hashlib.sha256(stem.encode()).digest())
    split_of: dict[str, str] = {}
    for name, share in held_out.items():
        start, count = len(split_of), max(round(share * len(ranked)), 1)
        split_of |= dict.fromkeys(ranked[start : start + count], name)
    stems = {stem for files in (labels, *images.values()) for stem in files}
    kept = {stem for stem in stems if split_of.get(stem, "train") == split}
    return {name: _among(files, kept) for name, files in images.items()}, _among(labels, kept)


def _among(files: Files, stems: Collection[str]) -> Files:
    return {stem: path for stem, path in files.items() if stem in stems}


def _cityscapes_package(root: Path, name: str) -> Path | None:
    """Unpacked in the root, or in a folder named after its archive."""
    return find_entry(root, name) or find_entry(root, f"{name}_trainvaltest/{name}")


def _cityscapes_files(root: Path, package: str, official: str, kind: str = "") -> Files:
    if not (folder := find_entry(_cityscapes_package(root, package) or root / package, official)):
        raise FileError(f"{root}: has no {package}/{official}; unpack {package}_trainvaltest.zip")
    ending = f"_{package}{kind}".casefold()
    images = images_in(folder, "*/*")
    return {
        stem.removesuffix(ending): path for stem, path in images.items() if stem.endswith(ending)
    }


def _synthia_folder(root: Path, name: str) -> Path | None:
    root = root.parent / root.name.removesuffix(WITH_LANES)
    return find_entry(root, name) or find_entry(root, f"RAND_CITYSCAPES/{name}")


def _synthia_files(root: Path, name: str) -> Files:
    if not (folder := _synthia_folder(root, name)):
        raise FileError(f"{root}: has no {name}; unpack all of {SynthiaSplit.title} there")
    return images_in(folder)
