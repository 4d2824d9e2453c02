"""Training frames from a bag: each camera's own image, with labels carried into its view."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.cache import DiskCache
from seg_fusion_ros.recording.reader import FrameReader, Snapshot
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.health import LOOSEST, blindness, measure
from seg_fusion_ros.sensors.image import (
    CameraImage,
    Intrinsics,
    Modality,
    Size,
    resize_nearest,
    shrunk,
    size_of,
    within,
)

MIN_LABELLED_FRAMES = 2
_RUNS = 3


class BagSamples:
    """A split whose frames are kept in a disk cache."""

    unlabelled: Sequence[Path] = ()

    def __init__(
        self, name: str, classes: Sequence[SemanticClass], cache: DiskCache, largest: Size
    ) -> None:
        self.name, self.classes, self._cache, self._largest = name, classes, cache, largest
        self._frames: list[tuple[dict[Modality, Intrinsics | None], str]] = []
        """The lenses of each frame's images, and its fingerprint."""

    def __len__(self) -> int:
        return len(self._frames)

    def add(self, seen: Snapshot, cameras: Sequence[Camera], labels: NDArray[np.uint8]) -> None:
        images = [shrunk(seen.images[camera], self._largest) for camera in cameras]
        for image in images:
            self._cache.put((self, len(self), image.modality), image.pixels)
        self._cache.put((self, len(self)), labels)
        lenses = {image.modality: image.intrinsics for image in images}
        self._frames.append((lenses, seen.refs[cameras[0]].fingerprint))

    def size_for(self, image: CameraImage) -> Size:
        return within(image.size, self._largest)

    def read(self, index: int) -> Sample:
        lenses, fingerprint = self._frames[index]
        images = {
            modality: CameraImage(modality, self._cache.get((self, index, modality)), lens)
            for modality, lens in lenses.items()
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
    reader: FrameReader, cameras: Sequence[Camera], largest: Size, hold_back: float
) -> tuple[BagSamples, BagSamples]:
    """To learn from, and to choose and calibrate on."""
    name = reader.recording.name
    reader.require_one_view(cameras)
    found = ((reader.refs_at(m.stamp_ns, cameras), m.labels) for m in reader.index.labelled)
    usable = [(refs, labels) for refs, labels in found if labels and len(refs) == len(cameras)]
    if len(usable) < MIN_LABELLED_FRAMES:
        raise FileError(
            f"{name}: has {len(usable)} labelled frames; training needs {MIN_LABELLED_FRAMES}. "
            "Give labels with --labels, or let a model make them with --teacher"
        )
    train, val = (BagSamples(name, reader.rig.classes(), reader.cache, largest) for _ in range(2))
    by_stamp = {
        refs[cameras[0]].stamp_ns: (labels, val if held else train)
        for (refs, labels), held in zip(usable, held_back(len(usable), hold_back), strict=True)
    }
    for seen in reader.snapshots([refs for refs, _ in usable], "gathering the frames"):
        if not any(is_blind(seen.images[camera]) for camera in cameras):
            labels, samples = by_stamp[seen.stamp_ns]
            size, view = samples.size_for(seen.images[cameras[0]]), reader.view_of(cameras[0])
            registration = reader.registration(
                [reader.index.view], view, seen.stamp_ns, seen.depths
            )
            ids = _warped(reader.index.labels.read(labels), registration.uv(0, size), size)
            samples.add(seen, cameras, ids)
    if not len(train):
        raise FileError(f"{name}: {cameras[0].topic} is blind in the labelled frames; label others")
    return train, val


def _warped(
    labels: NDArray[np.uint8], uv: NDArray[np.float32] | None, size: Size
) -> NDArray[np.uint8]:
    """Labels of one view in another. What the first does not see is ignored."""
    if uv is None:
        return resize_nearest(labels, size)
    x, y = (
        np.clip(np.nan_to_num(plane) * side, 0, side - 1).astype(np.intp)
        for plane, side in zip(uv, size_of(labels), strict=True)
    )
    return np.where(np.isnan(uv[0]), np.uint8(UNKNOWN), labels[y, x])
