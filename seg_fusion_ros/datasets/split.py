"""What training, calibration and playing need from a list of frames."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import SemanticClass, class_order
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.image import CameraImage, Modality


class Take(NamedTuple):
    image: CameraImage
    age_s: float = 0.0
    """How long before the sample it was taken."""


@dataclass(frozen=True)
class Sample:
    images: dict[Modality, CameraImage]
    """All of the labels' view."""
    labels: NDArray[np.uint8] | None
    """(H, W) positions in the split's classes, 255 to ignore; None for an unlabelled frame."""
    name: str = ""
    """Of its label file, where it has one."""
    takes: Mapping[str, Take] | None = None
    """By camera, where each has a view and a rate of its own."""
    fingerprint: str = ""
    """Of its first image as it was recorded, if it has been shrunk since."""

    def take(self, camera: Camera) -> Take | None:
        if self.takes is not None:
            return self.takes.get(camera.name)
        if (image := self.images.get(camera.modality)) is None:
            return None
        # One view has one lens, and the depth expert is the one that reads it.
        lens = self.images.get("depth", next(iter(self.images.values()))).intrinsics
        return Take(replace(image, intrinsics=lens))

    def relabelled(self, table: NDArray[np.uint8] | None) -> "Sample":
        """With the ids of a `label_table`. Without one, unlabelled."""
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
