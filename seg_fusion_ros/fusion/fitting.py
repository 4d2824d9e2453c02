"""Fits one expert's calibration from a stream of tensors and labels, in constant memory."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from seg_fusion_ros.experts.card import Calibration, Dirichlet
from seg_fusion_ros.experts.tensor import LOG_PROBABILITY, Tensor, has_evidence
from seg_fusion_ros.fusion.dirichlet_fit import fit_dirichlet
from seg_fusion_ros.fusion.methods import dirichlet
from seg_fusion_ros.fusion.sampling import nearest_cells
from seg_fusion_ros.fusion.statistics import Statistics, borrow_for_unseen, smoothed
from seg_fusion_ros.metrics import UNKNOWN, confusion, mean_iou

BETAS = (0.0, 0.01, 0.1, 0.3)
DELTAS = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_SEARCH_PIXELS = 300_000
_MIOU_MARGIN = 0.5


class CalibrationFit:
    """Counts and means cover every labelled pixel. The search scores a uniform sample of them."""

    def __init__(self, classes: int) -> None:
        self.frames = 0
        self.counts = np.zeros((classes, classes), np.int64)
        self._log_sums = np.zeros((classes, classes))
        self._random = np.random.default_rng(0)
        self._sample_keys = np.empty(0)
        self._sample_outputs = np.empty((0, classes), np.uint8)
        self._sample_truth = np.empty(0, np.uint8)

    def add(self, tensor: Tensor, labels: NDArray[np.uint8]) -> None:
        """(h, w, K) and (H, W) of one frame. Each labelled pixel meets the cell that holds it."""
        height, width, classes = tensor.shape
        rows = nearest_cells(height, labels.shape[0])
        cells = rows[:, None] * width + nearest_cells(width, labels.shape[1])
        usable = (labels != UNKNOWN) & has_evidence(tensor).ravel()[cells]
        cells, truth, outputs = cells[usable], labels[usable], tensor.reshape(-1, classes)
        pixels = np.bincount(cells * classes + truth, minlength=tensor.size).reshape(-1, classes)
        self._log_sums += pixels.T.astype(np.float64) @ LOG_PROBABILITY[outputs]
        answers = outputs.argmin(axis=1).astype(np.uint8)
        self.counts += confusion(truth, answers[cells], classes)[:, :classes]
        self._keep_sample(outputs, cells, truth)
        self.frames += 1

    def calibration(self, weights_sha256: str, source: str) -> Calibration:
        """Needs at least one counted pixel."""
        return Calibration(
            weights_sha256=weights_sha256,
            source=source,
            frames=self.frames,
            confusion=tuple(map(tuple, self.counts.tolist())),
            dirichlet=self._search(),
        )

    def dirichlet(self, beta: float, delta: float) -> Dirichlet:
        pixels = self.counts.sum(axis=1, keepdims=True)
        own = borrow_for_unseen(self._log_sums / np.maximum(pixels, 1), pixels[:, 0] > 0)
        others = (self._log_sums.sum(0) - self._log_sums) / np.maximum(pixels.sum() - pixels, 1)
        rows = (fit_dirichlet(*means, beta, delta) for means in zip(own, others, strict=True))
        alpha = tuple(tuple(float(f"{value:.6g}") for value in row) for row in rows)
        return Dirichlet(beta=beta, delta=delta, alpha=alpha)

    def _search(self) -> Dirichlet:
        """Among the fits under which the expert alone is about best, the least overconfident.

        mIoU cannot see how sharp a likelihood is, yet sharpness is the expert's weight in fusion.
        """
        log_p, truth = LOG_PROBABILITY[self._sample_outputs], self._sample_truth
        counts = smoothed(self.counts.astype(np.float64))
        trials = []
        for candidate in (self.dirichlet(*pair) for pair in product(BETAS, DELTAS)):
            rule = dirichlet.rule([Statistics(counts, np.array(candidate.alpha))], len(counts))
            scores = log_p @ rule.weights[0].astype(np.float32) + rule.bias.astype(np.float32)
            miou = mean_iou(confusion(truth, scores.argmax(axis=1).astype(np.uint8), len(counts)))
            log_loss = -log_softmax(scores, axis=1)[np.arange(len(truth)), truth].mean()
            trials.append((miou, float(log_loss), candidate))
        enough = max(miou for miou, _, _ in trials) - _MIOU_MARGIN
        return min((trial for trial in trials if trial[0] >= enough), key=lambda t: t[1])[2]

    def _keep_sample(
        self, outputs: NDArray[np.uint8], cells: NDArray[np.intp], truth: NDArray[np.uint8]
    ) -> None:
        """Every pixel draws a random key, and those with the smallest keys so far are kept."""
        keys = self._random.random(len(cells))
        full = len(self._sample_keys) == _SEARCH_PIXELS
        new = keys < (self._sample_keys.max() if full else 1.0)
        keys = np.concatenate([self._sample_keys, keys[new]])
        kept = np.argpartition(keys, min(_SEARCH_PIXELS, len(keys)) - 1)[:_SEARCH_PIXELS]
        self._sample_keys = keys[kept]
        self._sample_outputs = np.concatenate([self._sample_outputs, outputs[cells[new]]])[kept]
        self._sample_truth = np.concatenate([self._sample_truth, truth[new]])[kept]
