"""A rule as the compiled kernels read it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT
from seg_fusion_ros.fusion.methods.rule import Feature, Rule
from seg_fusion_ros.lanes import LANES

UNUSED, DIAGONAL, DENSE = range(3)


class Tables(NamedTuple):
    """The classes are padded to whole registers."""

    forms: NDArray[np.int64]
    """(experts, 2): the feature, and which of the weights are not zero."""
    weights: NDArray[np.float32]
    """(experts, K scored, K read). Those of a log-probability apply to the 8-bit code."""
    vectors: NDArray[np.float32]
    """(3, K): the bias, the odds that the confidence bias stands for, and 1 / temperature."""

    @staticmethod
    def of(rule: Rule) -> "Tables":
        experts, classes, _ = rule.weights.shape
        weights = np.zeros((experts, *[-(-classes // LANES) * LANES] * 2), np.float32)
        forms = []
        for own, table, feature in zip(weights, rule.weights, rule.features, strict=True):
            scale = -1 / STEPS_PER_NAT if feature == Feature.LOG_PROBABILITY else 1
            own[:classes, :classes] = scale * table.T
            dense = np.count_nonzero(table) > np.count_nonzero(table.diagonal())
            forms.append((feature, DENSE if dense else DIAGONAL if table.any() else UNUSED))
        shift = 0 * rule.bias if rule.confidence_bias is None else rule.confidence_bias
        vectors = [rule.bias, np.exp(shift - shift.max()), np.full(classes, 1 / rule.temperature)]
        return Tables(np.array(forms, np.int64), weights, np.array(vectors, np.float32))
