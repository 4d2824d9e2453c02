"""A split of a data set: the list of frames that training, calibration and playing read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError, listed
from seg_fusion_ros.experts.classes import SemanticClass, class_order
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.image import CameraImage, Modality, same_view, size_of

SPLITS = ("train", "val", "test")

Files = Mapping[str, Path]
"""By the frame's name, in lower case."""


class TimedImage(NamedTuple):
    image: CameraImage
    age_s: float = 0.0
    """How long before the sample it was taken."""


@dataclass(frozen=True)
class Sample:
    images: dict[Modality, CameraImage]
    """All show the same view as the labels."""
    labels: NDArray[np.uint8] | None
    """(H, W) positions in the split's classes, 255 to ignore; None for an unlabelled frame."""
    name: str = ""
    """The name of its label file, where it has one."""
    by_camera: Mapping[str, TimedImage] | None = None
    """Set where each camera has a view and a rate of its own."""
    fingerprint: str = ""
    """The fingerprint of its first image as it was recorded, if it has been shrunk since."""

    def image_of(self, camera: Camera) -> TimedImage | None:
        if self.by_camera is not None:
            return self.by_camera.get(camera.name)
        if (image := self.images.get(camera.modality)) is None:
            return None
        # One view has one lens, and the depth expert is the one that reads it.
        lens = self.images.get("depth", next(iter(self.images.values()))).intrinsics
        return TimedImage(replace(image, intrinsics=lens))

    def relabelled(self, table: NDArray[np.uint8] | None) -> "Sample":
        """A copy with the ids of a `label_table`. Without a table, the copy has no labels."""
        labels = None if table is None or self.labels is None else table.take(self.labels)
        return replace(self, labels=labels)


class Split(Protocol):
    """Frames of the modalities that it was opened with."""

    name: str
    classes: Sequence[SemanticClass]
    unlabelled: Sequence[Path]
    """The images that have no labels."""

    def __len__(self) -> int: ...

    def read(self, index: int) -> Sample: ...


class PairedSplit(ABC):
    """Image files, paired by name into frames. With `labelled`, only frames that have labels."""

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


def label_table(
    source: str, classes: Sequence[str], wanted: Sequence[SemanticClass], owner: str
) -> NDArray[np.uint8]:
    """(256,) from a source's label ids to those of `wanted`, matched by name."""
    try:
        order = class_order(classes, [entry.name for entry in wanted])
    except ValueError as error:
        raise FileError(
            f"{source}: has other classes than {owner}: it {error}; choose the rig that fits it"
        ) from error
    table = np.full(256, UNKNOWN, np.uint8)
    table[order] = np.arange(len(order))
    return table
