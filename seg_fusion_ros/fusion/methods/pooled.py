"""The log-linear pool: score = bias + the sum over experts of weights * ln p."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Confidence, Pool
from seg_fusion_ros.fusion.methods.params import POOLED, ExpertSet
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Statistics, log_prior

CLASS_WEIGHT_EXPONENT = 0.3
"""The fit weights a class by count ** -0.3, since mIoU counts rare classes in full."""


def rule(weights: NDArray[np.float64], bias: NDArray[np.float64]) -> Rule:
    """From (experts, K) and (K,)."""
    tables = weights[:, None, :] * np.eye(len(bias))
    return Rule((Feature.LOG_PROBABILITY,) * len(weights), tables, bias)


def joint_rule(experts: ExpertSet) -> Rule:
    if (fit := experts.fit) is None:
        return _of_groups(_groups(experts), experts.statistics, experts.classes)
    rows = [fit.pool.weights[fit.experts.index(name)] for name in experts.names]
    fitted = rule(np.array(rows), np.array(fit.pool.bias))
    levelling = np.array([expert.mapping.levelling() for expert in experts.members])
    return replace(fitted, weights=levelling @ fitted.weights)


def damping(experts: Sequence[Statistics | None]) -> float:
    """How far to scale down summed evidence, since experts tend to err together.

    It is 1/sqrt(n) for n equally good experts, and a useless one does not change it.
    """
    information = _information(experts)
    return math.sqrt(information.max() / information.sum())


@dataclass(frozen=True)
class _Group:
    """Experts that were fitted together, or a single one with what its card holds."""

    positions: Sequence[int]
    pool: Pool | None
    confidence: Confidence | None


def _groups(experts: ExpertSet) -> list[_Group]:
    """The largest fitted group and then each other expert, so that those cannot undo its fit."""
    fits = [fit for names, fit in experts.fits.items() if names <= set(experts.names)]
    groups, fitted = [], []
    if fit := max(fits, key=lambda fit: len(fit.experts), default=None):
        fitted = [experts.names.index(name) for name in fit.experts]
        groups.append(_Group(fitted, fit.pool, fit.confidence.get(POOLED)))
    for position, own in enumerate(experts.statistics):
        if position not in fitted:
            pool, confidence = (own.pool, own.confidence.get(POOLED)) if own else (None, None)
            groups.append(_Group([position], pool, confidence))
    return groups


def _of_groups(
    groups: Sequence[_Group], experts: Sequence[Statistics | None], classes: int
) -> Rule:
    """Without a fit for them all: the prior, once, plus each group's damped evidence."""
    prior = log_prior(experts, classes)
    label_prior = (1 - CLASS_WEIGHT_EXPONENT) * prior
    information, scale = _information(experts), damping(experts)
    weights, bias, shifts, shares = np.zeros((len(experts), classes)), label_prior.copy(), [], []
    for group in groups:
        own = information[list(group.positions)]
        share = scale * math.sqrt(own.sum() / information.max())
        sharpness = 1 / group.confidence.temperature if group.confidence else 1.0
        # An expert without a pool contributes its own softmax.
        rows, offset = (group.pool.weights, group.pool.bias) if group.pool else (1.0, 0.0)
        weights[list(group.positions)] = share * sharpness * np.array(rows)
        bias += share * (sharpness * np.array(offset) - label_prior)
        shifts.append(group.confidence.bias if group.confidence else (0.0,) * classes)
        shares.append(own.sum())
    return replace(rule(weights, bias), confidence_bias=np.average(shifts, 0, shares))


def _information(experts: Sequence[Statistics | None]) -> NDArray[np.float64]:
    """An uncalibrated expert counts as an average one."""
    usual = float(np.mean([expert.information for expert in experts if expert] or [1.0]))
    return np.array([expert.information if expert else usual for expert in experts])
