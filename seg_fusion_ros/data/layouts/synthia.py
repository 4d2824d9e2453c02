"""SYNTHIA-RAND-CITYSCAPES (Ros et al. 2016), split as in Blum et al. 2018."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.data.layouts import urban
from seg_fusion_ros.data.layouts.images import find_entry, images_in, read_first_channel, read_rgb
from seg_fusion_ros.data.layouts.paired import Files, PublishedSplit, drawn
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.sensors.picture import Intrinsics, Modality, Picture, size_of

WITH_LANES = "+lanes"
"""After the root's name, it makes lane markings a thirteenth class."""

_IDS = {
    **{name: [one] for one, name in enumerate(urban.CLASSES)},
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
        self.classes = with_colors([*urban.CLASSES, *extra])
        self._table = urban.id_table(_IDS | extra, 23)
        pictures = {name: _files(root, _FOLDERS[name]) for name in modalities}
        return drawn(pictures, _files(root, _LABELS), {"test": 0.1, "val": 0.1}, split)

    def _read_picture(self, path: Path, modality: Modality) -> Picture:
        if modality == "rgb":
            return Picture(modality, read_rgb(path))
        depth_m = read_first_channel(path) * np.float32(0.01)
        return Picture(modality, depth_m, Intrinsics.centred(_FOCAL_RATIO, size_of(depth_m)))

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        """The second channel holds instances."""
        return self._translated(read_first_channel(path), self._table, path)


def _folder(root: Path, name: str) -> Path | None:
    root = root.parent / root.name.removesuffix(WITH_LANES)
    return find_entry(root, name) or find_entry(root, f"RAND_CITYSCAPES/{name}")


def _files(root: Path, name: str) -> Files:
    if not (folder := _folder(root, name)):
        raise FileError(f"{root}: has no {name}; unpack all of {SynthiaSplit.title} there")
    return images_in(folder)
