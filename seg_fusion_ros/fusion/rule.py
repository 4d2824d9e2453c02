"""The one form that every method takes for one subset of experts, so that one kernel runs all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

MAX_EXPERTS = 16  # A pixel's subset is a bit mask in a uint16.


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
    probability, and its logarithm takes its place.
    """

    features: tuple[Feature, ...]
    weights: NDArray[np.float64]
    """(experts, K read, K scored)"""
    bias: NDArray[np.float64]
    """(K,)"""
    mixture: bool = False
    temperature: float = 1.0


Rules = Callable[[Sequence[int]], Rule]
"""The rule for the tensors at these positions, which are the ones valid at some pixel."""


def members_of(subset: int) -> tuple[int, ...]:
    return tuple(index for index in range(subset.bit_length()) if subset >> index & 1)
