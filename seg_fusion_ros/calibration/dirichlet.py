"""One expert's confusion counts, and the Dirichlet fit of Blum et al. 2018, section III-B."""

from dataclasses import dataclass
from itertools import compress, product

import numpy as np
from numpy.typing import NDArray
from scipy.special import digamma, gammaln, logsumexp, polygamma

from seg_fusion_ros.calibration.cells import Cells
from seg_fusion_ros.experts.card import Dirichlet
from seg_fusion_ros.experts.tensor import LOG_PROBABILITY, Tensor, has_evidence
from seg_fusion_ros.fusion.methods import dirichlet
from seg_fusion_ros.fusion.methods.rule import Statistics, borrow_for_unseen, smoothed
from seg_fusion_ros.fusion.sampling import nearest_cells
from seg_fusion_ros.metrics import UNKNOWN, mean_iou

BETAS = (0.0, 0.01, 0.1, 0.3)
DELTAS = (1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MIOU_MARGIN = 0.5
_MAX_ITERATIONS = 200
_MAX_HALVINGS = 60
_TOLERANCE = 1e-10


@dataclass(frozen=True)
class Tally:
    """Sums by true class. Those of several frames add up."""

    counts: NDArray[np.float64]
    """(K true, K predicted)"""
    log_sums: NDArray[np.float64]
    """(K true, K) of ln p"""

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.counts + other.counts, self.log_sums + other.log_sums)

    @staticmethod
    def empty(classes: int) -> "Tally":
        return Tally(np.zeros((classes, classes)), np.zeros((classes, classes)))

    @staticmethod
    def of_frame(tensor: Tensor, labels: NDArray[np.uint8]) -> "Tally":
        """(h, w, K) and (H, W). Each labelled pixel is counted with the cell that holds it."""
        height, width, classes = tensor.shape
        rows = nearest_cells(height, labels.shape[0])
        cells = rows[:, None] * width + nearest_cells(width, labels.shape[1])
        usable = (labels != UNKNOWN) & has_evidence(tensor).ravel()[cells]
        pixels = np.bincount(cells[usable] * classes + labels[usable], minlength=tensor.size)
        by_class = pixels.reshape(-1, classes).T.astype(np.float64)
        outputs = tensor.reshape(-1, classes)
        predicted = np.eye(classes)[outputs.argmin(axis=1)]
        return Tally(by_class @ predicted, by_class @ LOG_PROBABILITY[outputs])

    @staticmethod
    def of_cells(cells: Cells, expert: int) -> "Tally":
        outputs = cells.outputs[expert]
        log_sums = [
            np.bincount(cells.truth, cells.weight * LOG_PROBABILITY[column], cells.classes)
            for column in outputs.T
        ]
        predicted = outputs.argmin(axis=1).astype(np.uint8)
        return Tally(cells.confusion(predicted), np.array(log_sums, np.float64).T)

    def dirichlet(self, beta: float, delta: float) -> Dirichlet:
        """Needs at least one counted pixel."""
        pixels = self.counts.sum(axis=1, keepdims=True)
        own = borrow_for_unseen(self.log_sums / np.maximum(pixels, 1), pixels[:, 0] > 0)
        others = (self.log_sums.sum(0) - self.log_sums) / np.maximum(pixels.sum() - pixels, 1)
        rows = (fit_dirichlet(*means, beta, delta) for means in zip(own, others, strict=True))
        alpha = tuple(tuple(float(f"{value:.6g}") for value in row) for row in rows)
        return Dirichlet(beta=beta, delta=delta, alpha=alpha)

    def statistics(self, fit: Dirichlet) -> Statistics:
        return Statistics(smoothed(self.counts), np.array(fit.alpha))


def search_dirichlet(tally: Tally, cells: Cells) -> Dirichlet:
    """Among the fits under which the expert alone is about best, the least overconfident.

    mIoU cannot see how sharp a likelihood is, yet sharpness is the expert's weight in fusion.
    """
    fits = [tally.dirichlet(beta, delta) for beta, delta in product(BETAS, DELTAS)]

    def scores_of(fit: Dirichlet) -> NDArray[np.float32]:
        return dirichlet.rule([tally.statistics(fit)], cells.classes).scores(list(cells.outputs))

    def miou(fit: Dirichlet) -> float:
        return mean_iou(cells.confusion(scores_of(fit).argmax(axis=1).astype(np.uint8)))

    def log_loss(fit: Dirichlet) -> float:
        scores = scores_of(fit)
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(scores)), cells.truth]
        return float(losses @ cells.weight)

    mious = np.array([miou(fit) for fit in fits])
    return min(compress(fits, mious >= mious.max() - _MIOU_MARGIN), key=log_loss)


def fit_dirichlet(
    mean_log: NDArray[np.float64], mean_log_other: NDArray[np.float64], beta: float, delta: float
) -> NDArray[np.float64]:
    """(K,) concentrations for one true class, by damped Newton steps on the concave objective

        J(a) = (1 - beta) [lnG(sum a) - sum lnG(a)] + a . (s - beta s') - delta a . a

    where s is the mean of ln p over the class's pixels and s' the mean over all others. The paper
    prints a second logarithm on s, which is a misprint. With beta > 0, J needs delta > 0.

    With 150 classes, one expert's search takes 8 s. With SciPy's trust-ncg it takes 20 s, and with
    its root finders over a minute. Its L-BFGS-B misses some maxima.
    """
    if beta > 0 and delta <= 0:
        raise ValueError("beta above 0 needs delta above 0, or the objective has no maximum")
    linear_term = mean_log - beta * mean_log_other

    def objective(alpha: NDArray[np.float64]) -> float:
        normaliser = gammaln(alpha.sum()) - gammaln(alpha).sum()
        return float((1 - beta) * normaliser + alpha @ linear_term - delta * alpha @ alpha)

    alpha = np.ones_like(linear_term)
    for _ in range(_MAX_ITERATIONS):
        gradient = (
            (1 - beta) * (digamma(alpha.sum()) - digamma(alpha)) + linear_term - 2 * delta * alpha
        )
        # The Hessian is a diagonal plus a constant, which Sherman-Morrison inverts in O(K).
        diagonal = -(1 - beta) * polygamma(1, alpha) - 2 * delta
        constant = (1 - beta) * polygamma(1, alpha.sum())
        shift = (gradient / diagonal).sum() / (1 / constant + (1 / diagonal).sum())
        step = (shift - gradient) / diagonal
        if gradient @ step < _TOLERANCE**2 or np.abs(step / alpha).max() < _TOLERANCE:
            break
        start = objective(alpha)
        for _ in range(_MAX_HALVINGS):
            if (alpha + step > 0).all() and objective(alpha + step) > start:
                break
            step /= 2
        else:
            break  # No step helps any more: this is the maximum, to float precision.
        alpha = alpha + step
    return alpha
