"""The one form that every method takes for one subset of experts, so that one kernel runs all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import LOG_PROBABILITY, PROBABILITY

MAX_EXPERTS = 16  # A pixel's subset is a bit mask in a uint16.

Factors = NDArray[np.float32]
"""(experts, ...) with a value for each cell. It multiplies that expert's term of a rule there."""


class Feature(IntEnum):
    """What a rule reads from one expert's probabilities p at a pixel."""

    LOG_PROBABILITY = 0
    PROBABILITY = 1
    VOTE = 2
    """1 for the most probable class and 0 for the rest."""


@dataclass(frozen=True)
class Rule:
    """total = bias + sum over experts i of feature_i @ weights_i.

    The fused distribution is softmax(total / temperature). In a `mixture`, the total is a
    probability, and its logarithm takes its place. `confidence_bias` shifts that distribution
    after the label is chosen: labels may favour rare classes, and confidence must not.
    """

    features: tuple[Feature, ...]
    weights: NDArray[np.float64]
    """(experts, K read, K scored)"""
    bias: NDArray[np.float64]
    """(K,)"""
    mixture: bool = False
    temperature: float = 1.0
    confidence_bias: NDArray[np.float64] | None = None
    """(K,)"""

    def scores(
        self, outputs: Sequence[NDArray[np.uint8]], factors: Factors | None = None
    ) -> NDArray[np.float32]:
        """(N, K) before the temperature, from one (N, K) output per expert."""
        total = np.tile(self.bias.astype(np.float32), (len(outputs[0]), 1))
        tables = self.weights.astype(np.float32)
        for i, (feature, weights) in enumerate(zip(self.features, tables, strict=True)):
            if feature == Feature.VOTE:
                term = weights[outputs[i].argmin(axis=1)]
            else:
                table = PROBABILITY if feature == Feature.PROBABILITY else LOG_PROBABILITY
                term = table.take(outputs[i]) @ weights
            total += term if factors is None else term * factors[i][:, None]
        return np.log(total) if self.mixture else total

    def probabilities(
        self, outputs: Sequence[NDArray[np.uint8]], factors: Factors | None = None
    ) -> NDArray[np.float32]:
        """(N, K): the distribution that confidence is read from."""
        scores = self.scores(outputs, factors) / np.float32(self.temperature)
        if self.confidence_bias is not None:
            scores += self.confidence_bias.astype(np.float32)
        p: NDArray[np.float32] = np.exp(scores - scores.max(axis=1, keepdims=True))
        p /= p.sum(axis=1, keepdims=True)
        return p


Rules = Callable[[Sequence[int]], Rule]
"""The rule for the tensors at these positions, which are the ones valid at some pixel."""


def members_of(subset: int) -> tuple[int, ...]:
    return tuple(index for index in range(subset.bit_length()) if subset >> index & 1)
