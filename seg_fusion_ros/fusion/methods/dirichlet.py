"""Dirichlet fusion: each expert's whole softmax is Dirichlet-distributed given the class."""

import math
from collections.abc import Sequence

import numpy as np

from seg_fusion_ros.fusion.methods.bayes import LogLikelihood, posterior_rule
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Statistics


def rule(experts: Sequence[Statistics | None], classes: int) -> Rule:
    return posterior_rule(experts, classes, _likelihood)


def _likelihood(expert: Statistics) -> LogLikelihood:
    normaliser = [math.lgamma(sum(row)) - sum(map(math.lgamma, row)) for row in expert.alpha]
    return LogLikelihood(Feature.LOG_PROBABILITY, (expert.alpha - 1).T, np.array(normaliser))
