"""Experts that know only some classes. Each adds the log likelihood ratio of what it covers.

That term is the same for all the classes that it cannot tell apart, so their odds stay.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.scope import UNSEEN, Scope, alike
from seg_fusion_ros.fusion.methods import AVERAGE, average
from seg_fusion_ros.fusion.rule import Feature, Rule
from seg_fusion_ros.fusion.statistics import Statistics, log_prior

Floats = NDArray[np.float64]
_NEVER = -30.0


class Specialist(NamedTuple):
    scope: Scope
    statistics: Statistics | None
    """Over its own classes."""


@lru_cache(64)
def at_its_word(scope: Scope) -> Rule:
    """One expert's own answer and softmax, whether or not it knows every class."""
    if scope.partial:
        return among_themselves([Specialist(scope, None)])
    return average.rule([None], len(scope.columns))


def added_to(
    base: Rule, full: Sequence[Statistics | None], specialists: Sequence[Specialist]
) -> Rule:
    """`base` is the rule of the `full` experts, whose tensors come first."""
    prior = _prior(full, specialists)
    weights, bias = _terms(specialists, prior)
    share = base.temperature / math.sqrt(1 + len(full))  # Experts tend to err together.
    return replace(
        base,
        features=base.features + (Feature.LOG_PROBABILITY,) * len(specialists),
        weights=np.concatenate([base.weights, share * weights]),
        bias=base.bias + share * bias,
    )


def among_themselves(specialists: Sequence[Specialist]) -> Rule:
    """Classes that none tells apart each get the score of them all, so none is outvoted."""
    prior, same = _prior([], specialists), alike([one.scope for one in specialists])
    weights, bias = _terms(specialists, prior)
    bias[np.equal([one.scope.columns for one in specialists], UNSEEN).all(axis=0)] = _NEVER
    return Rule(
        (Feature.LOG_PROBABILITY,) * len(specialists),
        weights,
        np.log(same @ prior) + bias,
        confidence_bias=-np.log(same.sum(axis=1)),
    )


def _terms(specialists: Sequence[Specialist], prior: Floats) -> tuple[Floats, Floats]:
    """(experts, K, K) weights and a (K,) bias: each calibrated softmax, less its prior."""
    weights, bias = [], np.zeros(len(prior))
    for scope, statistics in specialists:
        confidence = statistics.confidence.get(AVERAGE) if statistics else None
        weights.append(np.eye(len(prior)) / (confidence.temperature if confidence else 1))
        shift = np.take(confidence.bias, scope.columns) if confidence else 0
        seen = np.not_equal(scope.columns, UNSEEN)
        bias += seen * (shift - np.log(alike([scope]) @ prior / prior[seen].sum()))
    return np.array(weights), bias


def _prior(full: Sequence[Statistics | None], specialists: Sequence[Specialist]) -> Floats:
    """(K,) from the calibrated experts that know each class best. Without any, uniform."""
    classes = len(specialists[0].scope.columns)
    prior, narrowest = np.exp(log_prior(full, classes)), np.full(classes, classes + 1)
    for scope, statistics in specialists:
        if statistics and not any(full):
            sharers = alike([scope]).sum(axis=1)
            better = (sharers < narrowest) & np.not_equal(scope.columns, UNSEEN)
            own = np.exp(log_prior([statistics], scope.own_classes)).take(scope.columns)
            prior[better], narrowest[better] = (own / sharers)[better], sharers[better]
    normalised: Floats = prior / prior.sum()
    return normalised
