"""A rule as the compiled kernels read it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT
from seg_fusion_ros.fusion.methods.rule import Feature, Rule

UNUSED, DIAGONAL, DENSE = range(3)
"""Which of an expert's weights are not zero."""


class Tables(NamedTuple):
    forms: NDArray[np.int64]
    """(experts, 2): the feature, and UNUSED, DIAGONAL or DENSE."""
    weights: NDArray[np.float32]
    """(experts, K scored, K read). Those of a log-probability apply to the 8-bit code."""
    vectors: NDArray[np.float32]
    """(3, K): the bias, the odds that the confidence bias stands for, and 1 / temperature."""

    @staticmethod
    def of(rule: Rule, padded_classes: int) -> "Tables":
        """The weights are padded with zeros to this many classes."""
        experts, classes, _ = rule.weights.shape
        weights = np.zeros((experts, padded_classes, padded_classes), np.float32)
        forms = []
        for expert, (table, feature) in enumerate(zip(rule.weights, rule.features, strict=True)):
            scale = -1 / STEPS_PER_NAT if feature == Feature.LOG_PROBABILITY else 1
            weights[expert, :classes, :classes] = scale * table.T
            forms.append((feature, _form_of(table)))
        shift = np.zeros(classes) if rule.confidence_bias is None else rule.confidence_bias
        vectors = [rule.bias, np.exp(shift - shift.max()), np.full(classes, 1 / rule.temperature)]
        return Tables(np.array(forms, np.int64), weights, np.array(vectors, np.float32))


def _form_of(table: NDArray[np.floating]) -> int:
    if np.count_nonzero(table) > np.count_nonzero(table.diagonal()):
        return DENSE
    return DIAGONAL if table.any() else UNUSED
