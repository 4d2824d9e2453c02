"""An expert's calibration as arrays, in the class order of the rig."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.calibration import Calibration, Confidence, Pool


@dataclass(frozen=True, eq=False)
class Statistics:
    counts: NDArray[np.float64]
    """(K true, K answered), none zero."""
    alpha: NDArray[np.float64]
    """(K true, K)"""
    pool: Pool | None = None
    confidence: dict[str, Confidence] = field(default_factory=dict)

    @staticmethod
    def of(calibration: Calibration, order: Sequence[int]) -> "Statistics":
        counts = smoothed(np.array(calibration.confusion, np.float64))
        alpha = np.array(calibration.dirichlet.alpha)
        return Statistics(counts, alpha, calibration.pool, calibration.confidence).in_order(order)

    def in_order(self, order: Sequence[int]) -> "Statistics":
        """With its class order[k] as class k."""
        both, pool = np.ix_(order, order), self.pool and self.pool.in_order(order)
        confidence = {method: entry.in_order(order) for method, entry in self.confidence.items()}
        return Statistics(self.counts[both], self.alpha[both], pool, confidence)

    @property
    def information(self) -> float:
        """What the expert's answer tells of the true class: their mutual information, in nats."""
        both = self.counts / self.counts.sum()
        apart = both.sum(axis=1, keepdims=True) * both.sum(axis=0)
        return max(float((both * np.log(both / apart)).sum()), 1e-6)


def smoothed(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(K, K) counts plus one, so that no answer rules a class out.

    A class that the calibration frames lack counts as the rarest one they hold, recognised as well
    as the average one. Otherwise it could never be predicted.
    """
    totals = counts.sum(axis=1)
    seen = totals > 0
    shares = borrow_for_unseen(counts / np.maximum(totals, 1)[:, None], seen)
    return np.where(seen[:, None], counts, shares * totals[seen].min()) + 1


def borrow_for_unseen(table: NDArray[np.float64], seen: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(K, K) with each unseen row made of the seen rows' mean diagonal and mean other entry."""
    diagonal = np.eye(len(table), dtype=bool)
    own, other = table[diagonal & seen[:, None]].mean(), table[~diagonal & seen[:, None]].mean()
    return np.where(seen[:, None], table, np.where(diagonal, own, other))


def log_prior(experts: Sequence[Statistics | None], classes: int) -> NDArray[np.float64]:
    """(K,) pixel frequencies, averaged over the calibrated experts; uniform if there are none."""
    shares = [e.counts.sum(axis=1) / e.counts.sum() for e in experts if e is not None]
    prior: NDArray[np.float64] = np.mean(shares or [np.full(classes, 1 / classes)], axis=0)
    return np.log(prior)
