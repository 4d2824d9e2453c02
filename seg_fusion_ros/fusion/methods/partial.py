"""Experts that know only some classes.

Those that know the most are fused in their own classes, as in a rig that listed no others. Each
other one is a specialist, and adds the log likelihood ratio of what it covers. That term is the
same for all the classes that it cannot tell apart, so their odds stay.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.fusion.methods import AVERAGE, average
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Statistics, log_prior

Floats = NDArray[np.float64]
_NEVER = -30.0


class Knowledge(NamedTuple):
    mapping: ClassMapping
    statistics: Statistics | None
    """Over its own classes."""


@lru_cache(64)
def at_its_word(mapping: ClassMapping) -> Rule:
    """One expert's own answer and softmax, whether or not it knows every class."""
    rule = average.rule([None], mapping.own_classes)
    return closed(lifted(rule, mapping, [mapping]), mapping) if mapping.partial else rule


def lifted(rule: Rule, classes: ClassMapping, experts: Sequence[ClassMapping]) -> Rule:
    """From a rule in the own classes of `classes`, to one that reads and scores the rig's.

    Each class gets the score of its cover. An unseen one gets that of certainty.
    """
    count = len(classes.columns)
    weights = np.zeros((len(experts), count, count))
    for new, old, feature, mapping in zip(
        weights, rule.weights, rule.features, experts, strict=True
    ):
        certain = 1 / rule.features.count(feature) if feature == Feature.PROBABILITY else 0
        rows = old[mapping.among(classes).places]
        new[mapping.places] = np.where(classes.seen, rows[:, classes.columns], certain)
    shift = 0 * rule.bias if rule.confidence_bias is None else rule.confidence_bias
    bias, shift = (np.take(terms, classes.columns) * classes.seen for terms in (rule.bias, shift))
    return replace(rule, weights=weights, bias=bias, confidence_bias=shift)


def closed(rule: Rule, classes: ClassMapping) -> Rule:
    """A lifted rule to which nothing is added.

    Classes with one cover share its probability. Scores have no common floor, so an unseen class
    takes that of a seen one, less a margin.
    """
    assert rule.confidence_bias is not None
    source = np.where(classes.seen, np.arange(len(rule.bias)), classes.places[0])
    return replace(
        rule,
        weights=rule.weights[:, :, source],
        bias=rule.bias[source] + ~classes.seen * _NEVER * rule.temperature,
        confidence_bias=(rule.confidence_bias - np.log(_alike(classes).sum(axis=1)))[source],
    )


def added_to(base: Rule, leaders: Sequence[Knowledge], specialists: Sequence[Knowledge]) -> Rule:
    """`base` is the rule of the `leaders`, whose tensors come first."""
    prior, known = _prior(leaders, specialists), leaders[0].mapping.named
    share = 1 / math.sqrt(1 + len(leaders))  # Experts tend to err together.
    new = Counter(k for one in specialists for k in one.mapping.named - known)
    weights, biases = zip(*(_terms(one, prior, share, new) for one in specialists), strict=True)
    return replace(
        base,
        features=base.features + (Feature.LOG_PROBABILITY,) * len(specialists),
        weights=np.concatenate([base.weights, base.temperature * np.array(weights)]),
        bias=base.bias + base.temperature * np.sum(biases, axis=0),
    )


def _terms(
    specialist: Knowledge, prior: Floats, share: float, new: Counter[int]
) -> tuple[Floats, Floats]:
    """(K, K) weights and a (K,) bias: a share of its calibrated softmax, less its prior.

    `new` counts the specialists that name each class that the leaders do not. Such a class gets
    its whole odds against the catch-all, since the leaders have no evidence to repeat.
    """
    mapping, statistics = specialist
    own = np.vstack([mapping.levelling(), np.zeros(len(prior))])  # The last row is the bias.
    if confidence := statistics and statistics.confidence.get(AVERAGE):
        own /= confidence.temperature
        own[-1] = np.take(confidence.bias, mapping.columns) * mapping.seen
    terms = share * own
    terms[-1] -= share * mapping.seen * np.log(_alike(mapping) @ prior / prior[mapping.seen].sum())
    rest = [k for k in mapping.places if k not in mapping.named]
    for k in mapping.named & new.keys():
        odds = own[:, k] - own[:, rest].sum(axis=1)
        terms[:, k] = terms[:, rest].sum(axis=1) + odds / math.sqrt(new[k])
    return terms[:-1], terms[-1]


def _prior(leaders: Sequence[Knowledge], specialists: Sequence[Knowledge]) -> Floats:
    """(K,) from the calibrated experts that know each class best. Without any, uniform."""
    classes = len(leaders[0].mapping.columns)
    full = [statistics for mapping, statistics in leaders if not mapping.partial]
    prior, narrowest = np.exp(log_prior(full, classes)), np.full(classes, classes + 1)
    for mapping, statistics in (*leaders, *specialists):
        if statistics and not any(full):
            sharers = _alike(mapping).sum(axis=1)
            better = (sharers < narrowest) & mapping.seen
            own = np.exp(log_prior([statistics], mapping.own_classes)).take(mapping.columns)
            prior[better], narrowest[better] = (own / sharers)[better], sharers[better]
    normalised: Floats = prior / prior.sum()
    return normalised


def _alike(mapping: ClassMapping) -> NDArray[np.bool_]:
    """(K, K): the pairs of classes that the expert does not tell apart."""
    same: NDArray[np.bool_] = np.equal.outer(mapping.columns, mapping.columns)
    return same
