"""Training frames from a bag: each camera's own image, with labels carried into its view."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.recording.cache import DiskCache
from seg_fusion_ros.recording.frames import Footage, Snapshot
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.health import LOOSEST, blindness, measure
from seg_fusion_ros.sensors.image import CameraImage, Size, shrunk, within

MIN_LABELLED_FRAMES = 2
_RUNS = 3


class BagSamples:
    """A split whose frames lie on a cache."""

    unlabelled: Sequence[Path] = ()

    def __init__(
        self, name: str, classes: Sequence[SemanticClass], cache: DiskCache, largest: Size
    ) -> None:
        self.name, self.classes, self._cache, self._largest = name, classes, cache, largest
        self._frames: list[tuple[list[CameraImage], str]] = []
        """Each image holds one pixel here, to keep its type."""

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, seen: Snapshot, cameras: Sequence[Camera], labels: NDArray[np.uint8]) -> None:
        images = [shrunk(seen.images[camera], self._largest) for camera in cameras]
        for image in images:
            pixels = np.ascontiguousarray(image.pixels).view(np.uint8)
            self._cache.put((self, len(self), image.modality), pixels)
        self._cache.put((self, len(self)), labels)
        stubs = [replace(image, pixels=image.pixels[:1, :1].copy()) for image in images]
        self._frames.append((stubs, seen.shots[cameras[0]].fingerprint))

    def size_for(self, image: CameraImage) -> Size:
        return within(image.size, self._largest)

    def read(self, index: int) -> Sample:
        stubs, fingerprint = self._frames[index]
        images = {
            stub.modality: replace(
                stub, pixels=self._cache.get((self, index, stub.modality)).view(stub.pixels.dtype)
            )
            for stub in stubs
        }
        return Sample(images, self._cache.get((self, index)), fingerprint=fingerprint)


def held_back(frames: int, share: float) -> NDArray[np.bool_]:
    """(frames,) in a few runs spread over the recording, since neighbours show the same things."""
    held, count = np.zeros(frames, bool), min(max(round(share * frames), share > 0), frames - 1)
    runs = [len(run) for run in np.array_split(np.arange(count), _RUNS)]
    for number, length in enumerate(runs):
        start = (2 * number + 1) * (frames - count) // (2 * _RUNS) + sum(runs[:number])
        held[start : start + length] = True
    return held


def is_blind(image: CameraImage) -> bool:
    return blindness(measure(image), image.modality, LOOSEST) is not None


def from_ground_truth(
    footage: Footage, cameras: Sequence[Camera], largest: Size, hold_back: float
) -> tuple[BagSamples, BagSamples]:
    """To learn from, and to choose and calibrate on."""
    survey, name = footage.survey, footage.recording.name
    footage.require_one_view(cameras)
    found = ((footage.shots_at(m.stamp_ns, cameras), m.labels) for m in survey.labelled)
    usable = [(shots, labels) for shots, labels in found if labels and len(shots) == len(cameras)]
    if len(usable) < MIN_LABELLED_FRAMES:
        raise FileError(
            f"{name}: has {len(usable)} labelled frames; training needs {MIN_LABELLED_FRAMES}. "
            "Give labels with --labels, or let a model make them with --teacher"
        )
    train, val = (BagSamples(name, footage.rig.classes(), footage.cache, largest) for _ in range(2))
    fates = {
        shots[cameras[0]].stamp_ns: (labels, val if held else train)
        for (shots, labels), held in zip(usable, held_back(len(usable), hold_back), strict=True)
    }
    for seen in footage.snapshots([shots for shots, _ in usable], "gathering the frames"):
        if not any(is_blind(seen.images[camera]) for camera in cameras):
            (labels, lessons), view = fates[seen.stamp_ns], footage.view_of(cameras[0])
            size, ids = lessons.size_for(seen.images[cameras[0]]), survey.truth.read(labels)
            lessons.add(seen, cameras, footage.carried(seen, ids, survey.view, view, size))
    if not len(train):
        raise FileError(f"{name}: {cameras[0].topic} is blind in the labelled frames; label others")
    return train, val
