"""A split's labelled frames, checked and shrunk for training."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.masks import require_two_classes
from seg_fusion_ros.datasets.split import Split
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.sensors.image import (
    CameraImage,
    Modality,
    Size,
    resize_nearest,
    shrunk,
    size_of,
    within,
)

_CACHE_BYTES = 2**31


@dataclass(frozen=True)
class TrainingFrame:
    images: list[CameraImage]
    labels: NDArray[np.uint8]
    fingerprint: str

    def arrays(self) -> list[NDArray[np.generic]]:
        return [self.labels, *(image.pixels for image in self.images)]


class TrainingFrames:
    """Reads every frame when built, so that all bad files are named before training starts."""

    def __init__(
        self,
        split: Split,
        modalities: Sequence[Modality],
        largest: Size,
        pool: Executor,
        advance: Callable[[], None],
    ) -> None:
        self._split, self._modalities, self._largest = split, modalities, largest
        self._cache: dict[int, TrainingFrame] = {}
        self.classes = split.classes
        self.problems: list[str] = []
        self.fingerprints: set[str] = set()
        self.pixels = np.zeros((len(split), len(split.classes)), np.int64)
        """(frames, K) labelled pixels."""
        digest, room = hashlib.sha256(), _CACHE_BYTES
        for index, frame in enumerate(pool.map(self._attempt, range(len(split)))):
            advance()
            if isinstance(frame, str):
                self.problems.append(frame)
                continue
            self.fingerprints.add(frame.fingerprint)
            counts = np.bincount(frame.labels.ravel(), minlength=256)
            self.pixels[index] = counts[: len(split.classes)]
            for array in frame.arrays():
                digest.update(np.ascontiguousarray(array).data)
                room -= array.nbytes
            if room > 0:
                self._cache[index] = frame
        self.digest = digest.hexdigest()
        if not self.problems:
            names = [entry.name for entry in split.classes]
            require_two_classes(self.pixels.sum(axis=0), names, split.name)

    def __len__(self) -> int:
        return len(self._split)

    def __getitem__(self, index: int) -> TrainingFrame:
        return self._cache.get(index) or self._load(index)

    @property
    def frequency(self) -> NDArray[np.float64]:
        frequency: NDArray[np.float64] = self.pixels.sum(axis=0) / self.pixels.sum()
        return frequency

    def _attempt(self, index: int) -> TrainingFrame | str:
        try:
            return self._load(index)
        except FileError as error:
            return str(error)

    def _load(self, index: int) -> TrainingFrame:
        sample = self._split.read(index)
        assert sample.labels is not None, "the split was opened for its labelled frames"
        images = [sample.images[modality] for modality in self._modalities]
        return TrainingFrame(
            [shrunk(image, self._largest) for image in images],
            resize_nearest(sample.labels, within(size_of(sample.labels), self._largest)),
            sample.fingerprint or images[0].fingerprint(),
        )
