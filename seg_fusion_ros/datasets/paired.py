"""What all layouts share: image files that are paired by name into frames."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.errors import FileError, listed
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import CameraImage, Modality, same_view, size_of

SPLITS = ("train", "val", "test")

Files = Mapping[str, Path]
"""By the frame's name, in lower case."""


class PairedSplit(ABC):
    """With `labelled`, it holds the frames that have labels."""

    name: str
    classes: Sequence[SemanticClass]

    def __init__(self, images: Mapping[Modality, Files], labels: Files, labelled: bool) -> None:
        self._images, self._labels = images, labels
        every = {stem: path for files in images.values() for stem, path in files.items()}
        paths = labels if labelled else every
        unpaired = [
            f"{paths[stem]}: has no image of that name for {modality}"
            for modality, files in images.items()
            for stem in sorted(paths.keys() - files.keys())
        ]
        if unpaired:
            raise FileError(f"{listed(unpaired)}\nAdd the images, or remove these files.")
        self._stems = sorted(paths)
        self.unlabelled: Sequence[Path] = [every[stem] for stem in sorted(every.keys() - labels)]

    def __len__(self) -> int:
        return len(self._stems)

    def read(self, index: int) -> Sample:
        stem = self._stems[index]
        images = {
            modality: self._read_image(files[stem], modality)
            for modality, files in self._images.items()
        }
        if stem not in self._labels:
            return Sample(images, None, stem)
        labels = self._read_labels(self._labels[stem])
        width, height = size_of(labels)
        for modality, image in images.items():
            if not same_view(image.size, (width, height)):
                raise FileError(
                    f"{self._labels[stem]}: is {width}x{height}, another shape than its {modality} "
                    f"image ({image.size[0]}x{image.size[1]}); both must show the same view"
                )
        return Sample(images, labels, self._labels[stem].name)

    @abstractmethod
    def _read_image(self, path: Path, modality: Modality) -> CameraImage: ...

    @abstractmethod
    def _read_labels(self, path: Path) -> NDArray[np.uint8]: ...


class PublishedSplit(PairedSplit):
    """Of a public data set, as its archives unpack."""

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
    def _find(
        self, root: Path, split: str, modalities: Sequence[Modality]
    ) -> tuple[Mapping[Modality, Files], Files]:
        """The split's images and labels. It also sets `classes`."""

    def _translated(self, ids: NDArray[Any], table: Sequence[int], path: Path) -> NDArray[np.uint8]:
        """`table` holds our id for each published one."""
        if (outside := ids[(ids >= len(table)) & (ids != UNKNOWN)]).size:
            raise FileError(f"{path}: holds the id {outside[0]}, which {self.title} does not use")
        return np.array([*table, *[UNKNOWN] * (256 - len(table))], np.uint8).take(ids)


def drawn(
    images: Mapping[Modality, Files], labels: Files, held_out: Mapping[str, float], split: str
) -> tuple[Mapping[Modality, Files], Files]:
    """One split's files, where `held_out` gives the shares of those other than train.

    Frames are ranked by a hash of their names, so every machine and modality draws the same.
    """
    ranked = sorted(labels, key=lambda stem: hashlib.sha256(stem.encode()).digest())
    places: dict[str, str] = {}
    for name, share in held_out.items():
        places |= dict.fromkeys(ranked[len(places) :][: max(round(share * len(ranked)), 1)], name)
    stems = {stem for files in (labels, *images.values()) for stem in files}
    kept = {stem for stem in stems if places.get(stem, "train") == split}
    return {name: among(files, kept) for name, files in images.items()}, among(labels, kept)


def among(files: Files, stems: Collection[str]) -> Files:
    return {stem: path for stem, path in files.items() if stem in stems}
