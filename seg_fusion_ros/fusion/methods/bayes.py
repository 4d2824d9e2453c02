"""Bayes categorical fusion: each expert's answer selects a column of its confusion counts."""

from collections.abc import Sequence

import numpy as np

from seg_fusion_ros.fusion.methods.independent import LogLikelihood, posterior_rule
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Statistics


def rule(experts: Sequence[Statistics | None], classes: int) -> Rule:
    return posterior_rule(experts, classes, _likelihood)


def _likelihood(expert: Statistics) -> LogLikelihood:
    return LogLikelihood(Feature.VOTE, np.log(expert.counts).T, -np.log(expert.counts.sum(axis=1)))
