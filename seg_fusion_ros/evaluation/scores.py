"""One variant's accuracy and confidence over the labelled frames, as sums."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.evaluation.tally import count_pixels, summed_log_loss
from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.kernels.cpu import fused_cells
from seg_fusion_ros.fusion.kernels.cpu.pixels import tiling
from seg_fusion_ros.lanes import LANES
from seg_fusion_ros.metrics import UNKNOWN, confusion, overlaps
from seg_fusion_ros.sensors.image import size_of


@dataclass(frozen=True)
class FrameScore:
    counts: NDArray[np.int64]
    """(K true, K + 1 predicted); the last column is unknown."""
    by_confidence: NDArray[np.int64]
    """(K predicted, 256 confidence, wrong or right) pixels."""
    log_loss: float
    """Summed over the pixels, in nats. An unknown pixel is a uniform guess."""


def score_frame(frame: FusedFrame | None, truth: NDArray[np.uint8], classes: int) -> FrameScore:
    """`frame` has the size of `truth`. None stands for no output."""
    by_confidence = np.zeros((classes, 256, 2), np.int64)
    if frame is None:
        counts, log_loss = confusion(truth, np.full_like(truth, UNKNOWN), classes), 0.0
    else:
        tensors, factors = frame.job.cells()
        p, best = fused_cells(tensors, frame.job.rule_set.rules, factors)
        counts = np.zeros((classes, classes + 1), np.int64)
        scored = np.empty(truth.size + LANES, np.uint8)
        labels, confidence = frame.labels.ravel(), frame.confidence.ravel()
        count_pixels(truth.ravel(), labels, confidence, counts, by_confidence, scored)
        tiles = tiling(size_of(tensors[0]), size_of(truth))
        log_loss = summed_log_loss(scored, truth.shape[1], p, best, *tiles)
    return FrameScore(counts, by_confidence, log_loss + counts[:, -1].sum() * math.log(classes))


class Scorecard:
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
