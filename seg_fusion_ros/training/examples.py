"""Labelled frames of one modality, as augmented batches for a network."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.data.split import Split
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import Input
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.picture import Picture, resize, resize_nearest
from seg_fusion_ros.training.augmentation import MAX_ZOOM, augment

_CACHED_FRAMES = 2000
_PASTE_CHANCE = 0.5

Example = tuple[NDArray[np.float32], NDArray[np.uint8]]
"""(C, H, W) features and (H, W) labels, or a batch of them."""


class Examples:
    """Reads every frame once when built, so that a bad file is named before training starts."""

    def __init__(self, split: Split, spec: Input) -> None:
        self._split = split
        self._spec = spec
        self._frame = lru_cache(_CACHED_FRAMES)(self._load)
        classes = len(split.classes)
        pixels = np.stack(
            [
                np.bincount(self._frame(index)[1].ravel(), minlength=256)[:classes]
                for index in range(len(split))
            ]
        )
        if not pixels.any():
            raise FileError(f"{split.name}: every pixel is ignored; check ignore_label")
        self.frequency: NDArray[np.float64] = pixels.sum(axis=0) / pixels.sum()
        rare = np.flatnonzero((self.frequency > 0) & (self.frequency < 0.35 / classes))
        self._frames_of_rare_class = {int(k): np.flatnonzero(pixels[:, k]) for k in rare}

    def __len__(self) -> int:
        return len(self._split)

    def plain(self, index: int) -> Example:
        picture, labels = self._frame(index)
        return preprocess(picture, self._spec).features, labels

    def batch(self, size: int, random: np.random.Generator) -> Example:
        indices = random.choice(len(self), size, replace=len(self) < size)
        features, labels = zip(*(self._mixed(int(i), random) for i in indices), strict=True)
        return np.stack(features), np.stack(labels)

    def _mixed(self, index: int, random: np.random.Generator) -> Example:
        """A small data set shows a rare class in few places, so paste it into other frames."""
        features, labels = self._augmented(index, random)
        if self._frames_of_rare_class and random.random() < _PASTE_CHANCE:
            rare = int(random.choice(list(self._frames_of_rare_class)))
            donor = int(random.choice(self._frames_of_rare_class[rare]))
            donor_features, donor_labels = self._augmented(donor, random)
            pasted = donor_labels == rare
            np.copyto(features, donor_features, where=pasted)
            labels[pasted] = rare
        return features, labels

    def _augmented(self, index: int, random: np.random.Generator) -> Example:
        picture, labels = augment(*self._frame(index), self._spec, random)
        network_input = preprocess(picture, self._spec)
        if network_input.valid is not None:
            labels[~network_input.valid] = UNKNOWN  # The expert abstains there.
        return network_input.features, labels

    def _load(self, index: int) -> tuple[Picture, NDArray[np.uint8]]:
        sample = self._split.read(index)
        assert sample.labels is not None, "the split was opened for its labelled frames"
        picture = sample.pictures[self._spec.modality]
        size = (
            min(picture.size[0], round(self._spec.width * MAX_ZOOM)),
            min(picture.size[1], round(self._spec.height * MAX_ZOOM)),
        )
        shrink = resize_nearest if picture.modality == "depth" else resize
        smaller = replace(picture, pixels=shrink(picture.pixels, size))
        return smaller, resize_nearest(sample.labels, size)
