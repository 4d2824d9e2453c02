"""MFNet (Ha et al. 2017): images/NAME.png, labels/NAME.png, and a list of names per split."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.images import find_entry, images_in, open_image, read_ids
from seg_fusion_ros.datasets.paired import SPLITS, Files, PublishedSplit, among
from seg_fusion_ros.errors import FileError, listed
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.files.yaml import read_text
from seg_fusion_ros.sensors.image import CameraImage, Modality

_CLASSES = (
    "unlabelled",
    "car",
    "person",
    "bike",
    "curve",
    "car_stop",
    "guardrail",
    "color_cone",
    "bump",
)
_MIRRORED = "_flip"  # Copies that a script of the authors' makes. Augmentation mirrors anyway.


class MfnetSplit(PublishedSplit):
    title = "MFNet"
    modalities = ("rgb", "thermal")

    @staticmethod
    def lies_in(root: Path) -> bool:
        lists = (find_entry(root, f"{split}.txt") for split in SPLITS)
        return bool(find_entry(root, "images")) and any(lists)

    def _find(
        self, root: Path, split: str, modalities: Sequence[Modality]
    ) -> tuple[Mapping[Modality, Files], Files]:
        self.classes = with_colors(_CLASSES)
        listing = find_entry(root, f"{split}.txt") or root / f"{split}.txt"
        names = read_text(listing).split()
        stems = {n.casefold().removesuffix(".png").removesuffix(_MIRRORED): n for n in names}
        images, labels = (
            among(images_in(find_entry(root, name) or root / name), stems)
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

    def _read_labels(self, path: Path) -> NDArray[np.uint8]:
        return self._translated(read_ids(path), range(len(_CLASSES)), path)
