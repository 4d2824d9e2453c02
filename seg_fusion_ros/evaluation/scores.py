"""One contender's accuracy and confidence over the labelled frames, as sums."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import has_evidence
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.rule import members_of
from seg_fusion_ros.fusion.sampling import Taps, taps
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.metrics import UNKNOWN, confusion, overlaps

_MIN_PROBABILITY = 1e-7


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
        counts, p = np.zeros((classes, classes + 1), np.int64), _cell_probabilities(frame.job)
        rows, columns = taps(p.shape[0], truth.shape[0]), taps(p.shape[1], truth.shape[1])
        images = (truth, frame.labels, frame.confidence)
        log_loss = _count(*images, p, p.sum(axis=2), rows, columns, counts, by_confidence)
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


def _cell_probabilities(job: Job) -> NDArray[np.float32]:
    """(h, w, K) calibrated probabilities, and zeros without evidence."""
    tensors, factors = job.cells()
    subsets = np.sum([has_evidence(t).astype(int) << i for i, t in enumerate(tensors)], axis=0)
    p = np.zeros(tensors[0].shape, np.float32)
    for subset in np.unique(subsets[subsets > 0]):
        members, cells = members_of(int(subset)), subsets == subset
        own = None if factors is None else factors[list(members)][:, cells]
        outputs = [tensors[i][cells] for i in members]
        p[cells] = job.recipe.rules(members).probabilities(outputs, own)
    return p


@compiled
def _count(
    truth: NDArray[Any],
    labels: NDArray[Any],
    confidence: NDArray[Any],
    p: NDArray[Any],
    valid: NDArray[Any],
    rows: Taps,
    columns: Taps,
    counts: NDArray[Any],
    by_confidence: NDArray[Any],
) -> float:
    """The true class's probability is upsampled as the kernels upsample confidence."""
    log_loss = 0.0
    for row in range(truth.shape[0]):
        y0, y1, down = rows.before[row], rows.after[row], rows.after_weight[row]
        for column in range(truth.shape[1]):
            true, label = truth[row, column], labels[row, column]
            if true == UNKNOWN:
                continue
            if label == UNKNOWN:
                counts[true, -1] += 1
                continue
            counts[true, label] += 1
            by_confidence[label, confidence[row, column], int(true == label)] += 1
            x0, x1 = columns.before[column], columns.after[column]
            right = columns.after_weight[column]
            blend = support = 0.0
            for y, height in ((y0, 1.0 - down), (y1, 0.0 + down)):
                blend += height * ((1 - right) * p[y, x0, true] + right * p[y, x1, true])
                support += height * ((1 - right) * valid[y, x0] + right * valid[y, x1])
            log_loss -= math.log(max(blend / support, _MIN_PROBABILITY))
    return log_loss
