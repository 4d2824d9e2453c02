"""One variant's accuracy and confidence over the labelled frames, and intervals on its gain.

The intervals come from a paired block bootstrap: neighbouring frames show the same things, so runs
of frames are resampled, not single ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.kernels.cpu import fused_cells
from seg_fusion_ros.fusion.sampling import Taps, taps
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.metrics import UNKNOWN, confusion, miou_of_overlaps, overlaps

_MIN_PROBABILITY = 1e-7
_MAX_BLOCKS, _MIN_BLOCKS = 200, 3
_RESAMPLES = 2000


@dataclass(frozen=True)
class FrameScore:
    counts: NDArray[np.int64]
    """(K true, K + 1 predicted); the last column is unknown."""
    by_confidence: NDArray[np.int64]
    """(K predicted, 256 confidence, wrong or right) pixels."""
    log_loss: float
    """Summed over the pixels, in nats. An unknown pixel is a uniform guess."""


class Scorecard:
    """The sums of the frames' scores."""

    def __init__(self, classes: int, blocks: int) -> None:
        self.counts = np.zeros((classes, classes + 1), np.int64)
        self.by_confidence = np.zeros((classes, 256, 2), np.int64)
        self.log_loss = 0.0
        self.blocks = np.zeros((blocks, 3, classes))
        """The overlaps of each run of frames, for the bootstrap."""
        self.groups: defaultdict[str, NDArray[np.int64]] = defaultdict(lambda: 0 * self.counts)
        """Counts over just the frames of a condition or a fault."""

    def add(self, score: FrameScore, block: int, groups: Iterable[str]) -> None:
        self.counts += score.counts
        self.by_confidence += score.by_confidence
        self.log_loss += score.log_loss
        self.blocks[block] += overlaps(score.counts)
        for group in groups:
            self.groups[group] += score.counts


def score_frame(frame: FusedFrame | None, truth: NDArray[np.uint8], classes: int) -> FrameScore:
    """`frame` has the size of `truth`. None stands for no output."""
    by_confidence = np.zeros((classes, 256, 2), np.int64)
    if frame is None:
        counts, log_loss = confusion(truth, np.full_like(truth, UNKNOWN), classes), 0.0
    else:
        counts = np.zeros((classes, classes + 1), np.int64)
        _count(truth.ravel(), frame.labels.ravel(), frame.confidence.ravel(), counts, by_confidence)
        tensors, factors = frame.job.cells()
        p, valid = fused_cells(tensors, frame.job.rule_set.rules, factors)
        log_loss = _log_loss(p, valid, truth, frame.labels)
    return FrameScore(counts, by_confidence, log_loss + counts[:, -1].sum() * math.log(classes))


def blocks_for(frames: int) -> int:
    """Each holds about the cube root of the frames, the usual rule for a block bootstrap."""
    return min(math.ceil(frames / max(round(frames ** (1 / 3)), 1)), _MAX_BLOCKS)


def block_of(frame: int, frames: int) -> int:
    return frame * blocks_for(frames) // frames


def gain_interval(
    ours: NDArray[np.float64], theirs: NDArray[np.float64]
) -> tuple[float, float] | None:
    """The 95% interval on a difference in mIoU, from (blocks, 3, K) overlaps of the same frames.

    It is None for too few blocks.
    """
    labelled = ours[:, 2].any(axis=1)
    blocks = np.count_nonzero(labelled)
    if blocks < _MIN_BLOCKS:
        return None
    draws = np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), _RESAMPLES)
    our_miou = miou_of_overlaps(np.tensordot(draws, ours[labelled], 1))
    their_miou = miou_of_overlaps(np.tensordot(draws, theirs[labelled], 1))
    low, high = np.quantile(our_miou - their_miou, (0.025, 0.975))
    return float(low), float(high)


@compiled
def _count(
    truth: NDArray[Any],
    labels: NDArray[Any],
    confidence: NDArray[Any],
    counts: NDArray[Any],
    by_confidence: NDArray[Any],
) -> None:
    """Add flat images to a `FrameScore`'s counts."""
    for i in range(len(truth)):
        true, label = truth[i], labels[i]
        if true == UNKNOWN:
            continue
        if label == UNKNOWN:
            counts[true, -1] += 1
        else:
            counts[true, label] += 1
            by_confidence[label, confidence[i], np.uintp(true == label)] += 1


def _log_loss(
    p: NDArray[np.float32],
    valid: NDArray[np.bool_],
    truth: NDArray[np.uint8],
    labels: NDArray[np.uint8],
) -> float:
    """Summed over the pixels that have both a true class and a label."""
    rows, columns = taps(p.shape[0], truth.shape[0]), taps(p.shape[1], truth.shape[1])
    scored = np.where(labels == UNKNOWN, np.uint8(UNKNOWN), truth)
    by_row = np.ascontiguousarray(p.transpose(0, 2, 1))
    of_truth = _upsample_true_class(by_row, valid, scored, rows, columns)
    return -float(np.log(of_truth).sum(dtype=np.float64))


@compiled
def _upsample_true_class(
    p: NDArray[Any], valid: NDArray[Any], truth: NDArray[Any], rows: Taps, columns: Taps
) -> NDArray[np.float32]:
    """(H, W) from (h, K, w), as the kernels upsample confidence. It is 1 where truth is UNKNOWN."""
    of_truth, one = np.ones(truth.shape, np.float32), np.float32(1)
    row = np.empty(p.shape[1:], np.float32)
    for y in range(truth.shape[0]):
        above, below, down = rows.before[y], rows.after[y], rows.after_weight[y]
        upper, lower = (one - down) * valid[above], down * valid[below]
        support = upper + lower
        for k in range(len(row)):
            for x in range(len(support)):
                row[k, x] = upper[x] * p[above, k, x] + lower[x] * p[below, k, x]
        for x in range(truth.shape[1]):
            k = truth[y, x]
            if k == UNKNOWN:
                continue
            left, right = np.uintp(columns.before[x]), np.uintp(columns.after[x])
            across = columns.after_weight[x]
            value = (one - across) * row[k, left] + across * row[k, right]
            weight = (one - across) * support[left] + across * support[right]
            of_truth[y, x] = max(value / weight, np.float32(_MIN_PROBABILITY))
    return of_truth
