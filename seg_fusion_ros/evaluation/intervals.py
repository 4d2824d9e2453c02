"""Paired bootstrap intervals on a difference in mIoU.

Neighbouring frames show the same things, so runs of frames are resampled, not single ones.
"""

import math

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.metrics import miou_of_overlaps

_MAX_BLOCKS, _MIN_BLOCKS = 200, 3
_RESAMPLES = 2000


def blocks_for(frames: int) -> int:
    """Each holds about the cube root of the frames, the usual rule for a block bootstrap."""
    return min(math.ceil(frames / max(round(frames ** (1 / 3)), 1)), _MAX_BLOCKS)


def block_of(frame: int, frames: int) -> int:
    return frame * blocks_for(frames) // frames


def gain_interval(
    ours: NDArray[np.float64], theirs: NDArray[np.float64]
) -> tuple[float, float] | None:
    """95%, from two (blocks, 3, K) overlaps of the same frames. None for too few blocks."""
    labelled = ours[:, 2].any(axis=1)
    if (blocks := np.count_nonzero(labelled)) < _MIN_BLOCKS:
        return None
    draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
    first, second = (miou_of_overlaps(np.tensordot(draws, o[labelled], 1)) for o in (ours, theirs))
    low, high = np.quantile(first - second, (0.025, 0.975))
    return float(low), float(high)
