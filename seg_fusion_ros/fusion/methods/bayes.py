"""Bayes' rule for experts that are independent given the class (Blum et al. 2018, equation 1).

In the `bayes` method, each expert's most probable class selects a column of its confusion counts.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Statistics, log_prior


class LogLikelihood(NamedTuple):
    """ln p(output | class) = feature @ weights + offset"""

    feature: Feature
    weights: NDArray[np.float64]
    offset: NDArray[np.float64]


def posterior_rule(
    experts: Sequence[Statistics | None],
    classes: int,
    likelihood: Callable[[Statistics], LogLikelihood],
) -> Rule:
    prior = log_prior(experts, classes)
    # An uncalibrated softmax is a posterior: divide its prior out, so that the prior counts once.
    uncalibrated = LogLikelihood(Feature.LOG_PROBABILITY, np.eye(classes), -prior)
    terms = [uncalibrated if expert is None else likelihood(expert) for expert in experts]
    return Rule(
        tuple(term.feature for term in terms),
        np.stack([term.weights for term in terms]),
        prior + np.sum([term.offset for term in terms], axis=0),
    )


def rule(experts: Sequence[Statistics | None], classes: int) -> Rule:
    return posterior_rule(experts, classes, _likelihood)


def _likelihood(expert: Statistics) -> LogLikelihood:
    return LogLikelihood(Feature.VOTE, np.log(expert.counts).T, -np.log(expert.counts.sum(axis=1)))
