"""Augmented batches. Each example follows from the seed and its number alone.

So a resumed run, or one shared among more processes, sees the same examples.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Input
from seg_fusion_ros.experts.preprocessing import preprocess, seen_by_any
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.training.augmentation import augment
from seg_fusion_ros.training.frames import TrainingFrames
from seg_fusion_ros.training.recipe import MIN_SIDE, Recipe

_STEPS_AHEAD = 4
_RARE = 0.35  # Of an even share of the pixels.


class Example(NamedTuple):
    """A batch has one more axis in front."""

    features: list[NDArray[np.float32]]
    """(C, H, W) per camera."""
    labels: NDArray[np.uint8]


class Examples:
    def __init__(self, frames: TrainingFrames, specs: Sequence[Input], recipe: Recipe) -> None:
        self.frames, self.steps = frames, recipe.steps_for(len(frames))
        self._specs, self._recipe, self._how = specs, recipe, recipe.augmentation
        frequency = frames.frequency
        rare = np.flatnonzero((frequency > 0) & (frequency < _RARE / len(frequency)))
        self._frames_of_rare_class = {int(k): np.flatnonzero(frames.pixels[:, k]) for k in rare}

    def batches(self, done: int, places: range, pool: Executor) -> Iterator[Example]:
        """For each step after the first `done`, the examples at these places of its batch."""
        steps = iter(range(done, self.steps))
        ahead: deque[list[Future[Example]]] = deque()
        for _ in range(done, self.steps):
            while len(ahead) < _STEPS_AHEAD and (step := next(steps, None)) is not None:
                ahead.append([pool.submit(self.example, step, place) for place in places])
            features, labels = zip(*(future.result() for future in ahead.popleft()), strict=True)
            yield Example([np.stack(one) for one in zip(*features, strict=True)], np.stack(labels))

    def example(self, step: int, place: int) -> Example:
        seed, number = self._recipe.seed, step * self._recipe.batch + place
        epoch, turn = divmod(number, len(self.frames))
        random = np.random.default_rng([seed, 1, number])
        example = self._augmented(int(_order(seed, epoch, len(self.frames))[turn]), random)
        if self._frames_of_rare_class and random.random() < self._how.paste:
            self._paste_into(example, random)
        for features in example.features if self._how.noise else ():
            strength = np.float32(random.uniform(0, self._how.noise))
            features += strength * random.standard_normal(features.shape, np.float32)
        if self._how.window and step < self._how.whole_from * self.steps:
            return _window(example, self._how.window, random)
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
        frame = self.frames[index]
        images, labels = augment(frame.images, frame.labels, self._specs, self._how, random)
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
