"""The mean of the experts' probabilities."""

from collections.abc import Sequence

import numpy as np

from seg_fusion_ros.fusion.methods.params import AVERAGE, Choice, ExpertSet
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Statistics


def rule(experts: Sequence[Statistics | None], classes: int) -> Rule:
    count = len(experts)
    weights = np.tile(np.eye(classes) / count, (count, 1, 1))
    return Rule((Feature.PROBABILITY,) * count, weights, np.zeros(classes))


def choose(experts: ExpertSet) -> Choice:
    """For a method that weights this rule."""
    return Choice(method=AVERAGE, experts=experts.names)
