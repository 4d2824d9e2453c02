"""From a split to augmented batches. Each example follows from the seed and its number alone.

So a resumed run, or one that is shared among more processes, sees the same examples.
"""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.masks import require_two_classes
from seg_fusion_ros.datasets.split import Split
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import Input
from seg_fusion_ros.experts.preprocessing import preprocess, seen_by_any
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import (
    CameraImage,
    Modality,
    Size,
    resize_nearest,
    shrunk,
    size_of,
    within,
)
from seg_fusion_ros.training.augmentation import augment
from seg_fusion_ros.training.recipe import MIN_SIDE, Recipe

_CACHE_BYTES = 2**31
_STEPS_AHEAD = 4
_RARE_SHARE = 0.35  # A class is rare if it has less than this part of an even share.


@dataclass(frozen=True)
class TrainingFrame:
    images: list[CameraImage]
    labels: NDArray[np.uint8]
    fingerprint: str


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
        for index, frame in enumerate(pool.map(self._load_or_explain, range(len(split)))):
            advance()
            if isinstance(frame, str):
                self.problems.append(frame)
                continue
            self.fingerprints.add(frame.fingerprint)
            counts = np.bincount(frame.labels.ravel(), minlength=256)
            self.pixels[index] = counts[: len(split.classes)]
            for array in (frame.labels, *(image.pixels for image in frame.images)):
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

    def _load_or_explain(self, index: int) -> TrainingFrame | str:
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


class Example(NamedTuple):
    """A batch has one more axis in front."""

    features: list[NDArray[np.float32]]
    """(C, H, W) per camera."""
    labels: NDArray[np.uint8]


class Examples:
    """The augmented examples of a whole run."""

    def __init__(self, frames: TrainingFrames, specs: Sequence[Input], recipe: Recipe) -> None:
        self._frames, self.steps = frames, recipe.steps_for(len(frames))
        self._specs, self._recipe, self._augmentation = specs, recipe, recipe.augmentation
        frequency = frames.frequency
        rare = np.flatnonzero((frequency > 0) & (frequency < _RARE_SHARE / len(frequency)))
        self._frames_of_rare_class = {int(k): np.flatnonzero(frames.pixels[:, k]) for k in rare}

    def batches(self, done: int, positions: range, pool: Executor) -> Iterator[Example]:
        """For each step after the first `done`, the examples at these positions of its batch."""
        ahead: deque[list[Future[Example]]] = deque()
        for step in range(done, self.steps):
            for later in range(step + len(ahead), min(step + _STEPS_AHEAD, self.steps)):
                ahead.append([pool.submit(self.example, later, position) for position in positions])
            features, labels = zip(*(future.result() for future in ahead.popleft()), strict=True)
            yield Example([np.stack(one) for one in zip(*features, strict=True)], np.stack(labels))

    def example(self, step: int, position: int) -> Example:
        seed, number = self._recipe.seed, step * self._recipe.batch + position
        epoch, offset = divmod(number, len(self._frames))
        random = np.random.default_rng([seed, 1, number])
        example = self._augmented(int(_order(seed, epoch, len(self._frames))[offset]), random)
        if self._frames_of_rare_class and random.random() < self._augmentation.paste:
            self._paste_into(example, random)
        if self._augmentation.noise:
            for features in example.features:
                strength = np.float32(random.uniform(0, self._augmentation.noise))
                features += strength * random.standard_normal(features.shape, np.float32)
        if self._augmentation.window and step < self._augmentation.whole_from * self.steps:
            return _window(example, self._augmentation.window, random)
        return example

    def _paste_into(self, example: Example, random: np.random.Generator) -> None:
        """A small data set shows a rare class in few places, so paste it into other frames."""
        rare = int(random.choice(list(self._frames_of_rare_class)))
        donor = self._augmented(int(random.choice(self._frames_of_rare_class[rare])), random)
        pasted = donor.labels == rare
        for own, given in zip(example.features, donor.features, strict=True):
            np.copyto(own, given, where=pasted)
        example.labels[pasted] = rare

    def _augmented(self, index: int, random: np.random.Generator) -> Example:
        frame = self._frames[index]
        images, labels = augment(
            frame.images, frame.labels, self._specs, self._augmentation, random
        )
        inputs = list(map(preprocess, images, self._specs))
        if (seen := seen_by_any(inputs)) is not None:
            labels[~seen] = UNKNOWN  # The expert abstains there.
        return Example([entry.features for entry in inputs], labels)


@lru_cache(4)
def _order(seed: int, epoch: int, frames: int) -> NDArray[np.int64]:
    return np.random.default_rng([seed, 0, epoch]).permutation(frames)


def _window(example: Example, share: float, random: np.random.Generator) -> Example:
    side = max(round(share * min(example.labels.shape)), MIN_SIDE)
    top, left = (random.integers(length - side + 1) for length in example.labels.shape)
    window = np.s_[..., top : top + side, left : left + side]
    return Example([features[window] for features in example.features], example.labels[window])
