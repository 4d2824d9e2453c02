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

_MIN_PROBABILITY, _MIN_PRODUCT = 1e-7, 1e-280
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
        rows, columns = taps(p.shape[0], truth.shape[0]), taps(p.shape[1], truth.shape[1])
        by_row = np.ascontiguousarray(p.transpose(0, 2, 1))
        log_loss = _log_loss(by_row, valid, truth, frame.labels, rows, columns)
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
    """Fills a `FrameScore`'s empty counts from flat images."""
    for i in range(len(truth)):
        true, label = truth[i], labels[i]
        if true == UNKNOWN:
            continue
        if label == true:
            by_confidence[label, confidence[i], 1] += 1
        elif label == UNKNOWN:
            counts[true, -1] += 1
        else:
            by_confidence[label, confidence[i], 0] += 1
            counts[true, label] += 1
    for k in range(len(counts)):
        counts[k, k] = by_confidence[k, :, 1].sum()


@compiled
def _log_loss(
    p: NDArray[Any],
    valid: NDArray[Any],
    truth: NDArray[Any],
    labels: NDArray[Any],
    rows: Taps,
    columns: Taps,
) -> float:
    """Summed over the pixels that have both a true class and a label.

    `p` is (h, K, w), and is upsampled as the kernels upsample confidence. The probabilities are
    multiplied for as long as a float holds their product, since a logarithm per pixel is slow.
    """
    loss, product, one = 0.0, 1.0, np.float32(1)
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
            if k == UNKNOWN or labels[y, x] == UNKNOWN:
                continue
            left, right = np.uintp(columns.before[x]), np.uintp(columns.after[x])
            across = columns.after_weight[x]
            value = (one - across) * row[k, left] + across * row[k, right]
            weight = (one - across) * support[left] + across * support[right]
            product *= max(float(value / weight), _MIN_PROBABILITY)
            if product < _MIN_PRODUCT:
                loss, product = loss - math.log(product), 1.0
    return loss - math.log(product)
