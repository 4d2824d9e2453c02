"""The one form that every method takes for one subset of experts, so that one kernel runs all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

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


def members_of(subset: int) -> tuple[int, ...]:
    return tuple(index for index in range(subset.bit_length()) if subset >> index & 1)
