"""An expert's calibration as arrays, in the class order of the rig."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Calibration


@dataclass(frozen=True, eq=False)
class Statistics:
    counts: NDArray[np.float64]
    """(K true, K answered), none zero."""
    alpha: NDArray[np.float64]
    """(K true, K)"""

    @staticmethod
    def of(calibration: Calibration, order: Sequence[int]) -> "Statistics":
        reorder = np.ix_(order, order)
        counts = np.array(calibration.confusion, np.float64)[reorder]
        return Statistics(smoothed(counts), np.array(calibration.dirichlet.alpha)[reorder])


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
