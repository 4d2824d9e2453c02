"""Chooses the frames that are worth a person's time."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from seg_fusion_ros.sensors.drawing import displayable
from seg_fusion_ros.sensors.picture import Picture

_THUMBNAIL = (8, 6)


@dataclass(frozen=True)
class Candidate:
    looks: NDArray[np.float32]
    """Equal for equal scenes, and far apart for different ones."""
    disagreement: float
    novelty: float
    """0 where an expert was trained on this frame, and 1 well away from all such."""


def looks_of(picture: Picture, labels: NDArray[np.uint8], classes: int) -> NDArray[np.float32]:
    """A thumbnail, and the classes' shares. Their roots make a rare class count."""
    small = cv2.resize(displayable(picture, (64, 48)), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    shares = np.bincount(labels.ravel(), minlength=256)[:classes] / labels.size
    return np.concatenate([small.ravel() / (100 * np.sqrt(small.size)), shares**0.5], dtype="f4")


def pick(candidates: Sequence[Candidate], count: int) -> list[int]:
    """Each next one is far from all picked so far. The most disputed counts three times the least.

    There are fewer than `count` if the rest only repeat these.
    """
    looks = np.stack([one.looks for one in candidates])
    ranks = (rankdata([one.disagreement for one in candidates]) - 0.5) / len(candidates)
    worth = (1 + 2 * ranks) * np.array([max(one.novelty, 1e-6) for one in candidates])
    picked = [int(worth.argmax())]
    distance = np.full(len(candidates), np.inf)
    while len(picked) < count:
        distance = np.minimum(distance, np.linalg.norm(looks - looks[picked[-1]], axis=1))
        if not distance.any():
            break
        picked.append(int((distance * worth).argmax()))
    return sorted(picked)
