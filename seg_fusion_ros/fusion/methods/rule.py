"""The one form that every method takes, so that one kernel runs all, and its statistics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Calibration, Confidence, Pool
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import LOG_PROBABILITY, PROBABILITY

MAX_EXPERTS = 16  # A pixel's subset is a bit mask in a uint16.

Factors = NDArray[np.float32]
"""(experts, ...) with a value for each cell. It multiplies that expert's share of a mixture."""


class Feature(IntEnum):
    """What a rule reads from one expert's probabilities p at a pixel."""

    LOG_PROBABILITY = 0
    PROBABILITY = 1
    VOTE = 2
    """1 for the most probable class and 0 for the rest."""


@dataclass(frozen=True, eq=False)
class Rule:
    """total = bias + sum over experts i of feature_i @ weights_i.

    The terms that read a PROBABILITY form a mixture: the logarithm of their sum takes their place.
    The fused distribution is softmax(total / temperature). `confidence_bias` shifts it after the
    label is chosen: labels may favour rare classes, and confidence must not.
    """

    features: tuple[Feature, ...]
    weights: NDArray[np.float64]
    """(experts, K read, K scored)"""
    bias: NDArray[np.float64]
    """(K,)"""
    temperature: float = 1.0
    confidence_bias: NDArray[np.float64] | None = None
    """(K,)"""

    @property
    def mixture(self) -> bool:
        return Feature.PROBABILITY in self.features

    def widened(self, positions: Sequence[int], count: int) -> "Rule":
        """The same rule for these positions among `count` experts. The others weigh nothing."""
        weights = np.zeros((count, *self.weights.shape[1:]))
        weights[list(positions)] = self.weights
        features = dict(zip(positions, self.features, strict=True))
        every = tuple(features.get(position, Feature.VOTE) for position in range(count))
        return replace(self, features=every, weights=weights)

    def scores(
        self, outputs: Sequence[NDArray[np.uint8]], factors: Factors | None = None
    ) -> NDArray[np.float32]:
        """(N, K) before the temperature, from one (N, K) output per expert."""
        total = np.tile(self.bias.astype(np.float32), (len(outputs[0]), 1))
        tables, mixed = self.weights.astype(np.float32), np.zeros_like(total)
        for i, (feature, weights) in enumerate(zip(self.features, tables, strict=True)):
            if feature == Feature.VOTE:
                total += weights[outputs[i].argmin(axis=1)]
            elif feature == Feature.LOG_PROBABILITY:
                total += LOG_PROBABILITY.take(outputs[i]) @ weights
            else:
                term = PROBABILITY.take(outputs[i]) @ weights
                mixed += term if factors is None else term * factors[i][:, None]
        return total + np.log(mixed) if self.mixture else total


Rules = Callable[[Sequence[int]], Rule]
"""The rule for the tensors at these positions, which are the ones valid at some pixel."""


@dataclass(frozen=True)
class RuleSet:
    """How one frame's tensors are fused."""

    method: str
    """As it was asked for."""
    title: str
    """What runs where every expert has evidence."""
    basis: str
    """Where its numbers come from: joint or cards."""
    rules: Rules
    mappings: tuple[ClassMapping, ...] = ()
    """Each expert's."""


def members_of(subset: int) -> tuple[int, ...]:
    return tuple(index for index in range(subset.bit_length()) if subset >> index & 1)


@dataclass(frozen=True, eq=False)
class Statistics:
    counts: NDArray[np.float64]
    """(K true, K predicted), none zero."""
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
        """The mutual information of the expert's prediction and the true class, in nats."""
        both = self.counts / self.counts.sum()
        apart = both.sum(axis=1, keepdims=True) * both.sum(axis=0)
        return max(float((both * np.log(both / apart)).sum()), 1e-6)


def smoothed(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """(K, K) counts plus one, so that no prediction rules a class out.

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
