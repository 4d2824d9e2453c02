"""Builds the rule for a method and a set of experts: from the joint fit, or else from the cards."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from seg_fusion_ros.experts.card import Confidence
from seg_fusion_ros.fusion import partial
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.methods import METHODS, pooled
from seg_fusion_ros.fusion.methods.params import ExpertParams, ExpertSet, broadest, independent
from seg_fusion_ros.fusion.methods.rule import Rule, RuleSet, Statistics

Experts = tuple[ExpertParams, ...]


class RuleCache:
    def __init__(self, classes: Sequence[str], joint: JointCalibration | None) -> None:
        """`joint` is in the order of `classes`."""
        self._classes = len(classes)
        self._hashes = joint.weights_sha256 if joint else {}
        self._fits = {frozenset(fit.experts): fit for fit in joint.subsets} if joint else {}
        self.rule_set = lru_cache(64)(self._rule_set)
        self._rule = lru_cache(64)(lambda method, own: rule_for(method, self._set_of(own)))

    def is_stale(self, expert: ExpertParams) -> bool:
        """Whether the joint calibration was made for other weights of this expert."""
        return self._hashes.get(expert.name, expert.card.digest) != expert.card.digest

    def is_fitted(self, experts: Sequence[ExpertParams]) -> bool:
        """Specialists that were calibrated with the others need no fit of their own."""
        if not all(self._hashes.get(expert.name) == expert.card.digest for expert in experts):
            return False
        groups = (experts, broadest(experts))
        return any(frozenset(expert.name for expert in group) in self._fits for group in groups)

    def _rule_set(self, method: str, experts: Experts) -> RuleSet:
        def rules(positions: Sequence[int]) -> Rule:
            return self._rule(method, tuple(experts[i] for i in positions))

        entry, title = METHODS[method], method
        if entry.choose and entry.uses_joint_fit:
            title = entry.choose(self._set_of(experts)).title(len(experts))
        basis = "joint" if self.is_fitted(experts) else "cards"
        return RuleSet(method, title, basis, rules, tuple(expert.mapping for expert in experts))

    def _set_of(self, experts: Experts) -> ExpertSet:
        stale = {expert.name for expert in experts if self.is_stale(expert)}
        fits = {names: fit for names, fit in self._fits.items() if names.isdisjoint(stale)}
        return ExpertSet(experts, self._classes, fits)


def rule_for(name: str, experts: ExpertSet) -> Rule:
    method, members = METHODS[name], experts.members
    fitted = method.uses_joint_fit and experts.fit is not None
    if rule := partial.rule_for_partial_experts(name, experts, fitted, rule_for):
        return rule
    if method.choose:
        choice = method.choose(experts)
        chosen = [i for i, expert in enumerate(members) if expert.name in choice.experts]
        return _rule_for_some(choice.method, experts, chosen)
    kept = independent([expert.cameras for expert in members])
    if len(kept) < len(members) and not fitted:
        return _rule_for_some(name, experts, kept)
    if method.joint_rule:
        return _calibrated(name, method.joint_rule(experts), experts)
    assert method.card_rule is not None
    return _calibrated(name, method.card_rule(experts.statistics, experts.classes), experts)


def _rule_for_some(method: str, experts: ExpertSet, positions: Sequence[int]) -> Rule:
    rule = rule_for(method, experts.only(experts.members[i] for i in positions))
    return rule.widened(positions, len(experts.members))


def _calibrated(method: str, rule: Rule, experts: ExpertSet) -> Rule:
    """With the temperature and bias of its confidence, unless it brings its own."""
    fitted = experts.fit.confidence.get(method) if experts.fit else None
    confidence = fitted or _confidence_from_cards(method, rule, experts.statistics)
    if confidence is None or rule.confidence_bias is not None:
        return rule
    bias = np.array(confidence.bias)
    return replace(rule, temperature=confidence.temperature, confidence_bias=bias)


def _confidence_from_cards(
    method: str, rule: Rule, experts: Sequence[Statistics | None]
) -> Confidence | None:
    """Exact for one expert, and an estimate for several."""
    own = [e.confidence[method] for e in experts if e and method in e.confidence]
    if not own:
        return None
    weights = [e.information for e in experts if e and method in e.confidence]
    temperature = float(np.average([entry.temperature for entry in own], weights=weights))
    # A mean of several is flatter than any one of them, and a product is sharper.
    temperature *= pooled.damping(experts) ** (1 if rule.mixture else -1)
    bias = np.average([entry.bias for entry in own], axis=0, weights=weights)
    return Confidence.model_construct(temperature=temperature, bias=tuple(bias.tolist()))
