"""Finds the rule for a method and a set of experts: from the joint fit, or else from the cards."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from seg_fusion_ros.experts.card import Card, Confidence
from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.fusion.joint import Choice, JointCalibration, SubsetFit
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, METHODS, POOLED, VARIANCE, partial, pooled
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, Rules, Statistics


@dataclass(frozen=True, eq=False)
class ExpertParams:
    """An expert as the methods see it."""

    name: str
    weights_sha256: str
    statistics: Statistics | None
    cameras: tuple[str, ...] = ()
    limits: ClassMapping | None = None
    """If it knows only some classes. Its statistics are then over its own."""
    student: bool = False
    """Whether a model made its training labels."""

    @staticmethod
    def of(
        name: str, card: Card, mapping: ClassMapping, cameras: tuple[str, ...]
    ) -> "ExpertParams":
        calibration, limits = card.valid_calibration, mapping if mapping.partial else None
        order = range(mapping.own_classes) if limits else mapping.columns
        statistics = Statistics.of(calibration, order) if calibration else None
        return ExpertParams(
            name, card.digest, statistics, cameras, limits, bool(card.provenance.labels)
        )

    def among(self, classes: ClassMapping) -> "ExpertParams":
        """In a rig that listed only the own classes of `classes`."""
        assert self.limits is not None
        if (mapping := self.limits.among(classes)).partial:
            return replace(self, limits=mapping)
        statistics = self.statistics and self.statistics.in_order(mapping.columns)
        return replace(self, limits=None, statistics=statistics)

    def covers(self, other: "ExpertParams") -> bool:
        """Whether it names every class that the other does."""
        return not self.limits or bool(other.limits and other.limits.named <= self.limits.named)

    def repeats(self, other: "ExpertParams") -> bool:
        """Whether it reads a camera of the other's for much the same classes, and no new one."""
        if set(self.cameras).isdisjoint(other.cameras) or not other.covers(self):
            return False
        if not self.limits:
            return True
        theirs = other.limits.named if other.limits else self.limits.columns
        return 2 * len(self.limits.named) > len(theirs)

    def yields(self, others: Iterable["ExpertParams"], trusted: Collection[str]) -> bool:
        """Nothing tells what an uncalibrated expert is worth, but a student is seldom its teacher's
        match. It never gives way to one that lacks a class of its own."""
        if self.statistics or self.name in trusted:
            return False
        peers = (other for other in others if other.covers(self))
        return any(peer.statistics or (self.student and not peer.student) for peer in peers)


def by_breadth(voter: ExpertParams) -> tuple[int, ...]:
    """A key that puts those with the most classes first. It is equal for the same classes."""
    return (1, -voter.limits.own_classes, *voter.limits.groups) if voter.limits else (0,)


def leaders_of(voters: Sequence[ExpertParams]) -> list[ExpertParams]:
    """Those that know the most classes, and all the same ones. The others are specialists."""
    broadest = min(map(by_breadth, voters), default=None)
    return [voter for voter in voters if by_breadth(voter) == broadest]


def independent(cameras: Sequence[Collection[str]]) -> list[int]:
    """The places of experts that share no camera. One with more cameras goes before the others."""
    kept: list[int] = []
    for place in sorted(range(len(cameras)), key=lambda place: -len(cameras[place])):
        if all(set(cameras[place]).isdisjoint(cameras[other]) for other in kept):
            kept.append(place)
    return sorted(kept)


@dataclass(frozen=True)
class RuleSet:
    method: str
    """As it was asked for."""
    title: str
    """What runs where every voter has evidence."""
    basis: str
    """Where its numbers come from: joint or cards."""
    rules: Rules
    limits: tuple[ClassMapping | None, ...] = ()
    """Each voter's."""


class RuleCache:
    def __init__(self, classes: Sequence[str], joint: JointCalibration | None) -> None:
        """`joint` is in the order of `classes`."""
        self._names, self._classes, self._joint = classes, len(classes), joint
        self._hashes = joint.weights_sha256 if joint else {}
        self._fits = {frozenset(fit.experts): fit for fit in joint.subsets} if joint else {}
        self._cached_rule = lru_cache(64)(self._rule)

    def is_stale(self, voter: ExpertParams) -> bool:
        return self._hashes.get(voter.name, voter.weights_sha256) != voter.weights_sha256

    def is_fitted(self, voters: Sequence[ExpertParams]) -> bool:
        """Specialists that were calibrated with the leaders need no fit of their own."""
        if not all(v.name in self._hashes and not self.is_stale(v) for v in voters):
            return False
        return bool(self._fit_of(voters) or self._fit_of(leaders_of(voters)))

    def recipe(self, method: str, voters: tuple[ExpertParams, ...]) -> RuleSet:
        def rules(members: Sequence[int]) -> Rule:
            return self._cached_rule(method, tuple(voters[i] for i in members))

        title = self._choice(voters).title(len(voters)) if method == AUTO else method
        basis = "joint" if self.is_fitted(voters) else "cards"
        return RuleSet(method, title, basis, rules, tuple(voter.limits for voter in voters))

    def _fit_of(self, voters: Sequence[ExpertParams]) -> SubsetFit | None:
        if any(map(self.is_stale, voters)):
            return None
        return self._fits.get(frozenset(voter.name for voter in voters))

    def _choice(self, voters: Sequence[ExpertParams]) -> Choice:
        if fit := self._fit_of(voters):
            return fit.auto
        unequal = len(leaders_of(voters)) < len(voters)
        poolable = unequal or (len(voters) > 1 and any(voter.statistics for voter in voters))
        names = tuple(voter.name for voter in voters)
        return Choice(method=POOLED if poolable else AVERAGE, experts=names)

    def _rule(self, method: str, voters: tuple[ExpertParams, ...]) -> Rule:
        if method == VARIANCE:
            return self._rule(AVERAGE, voters)
        fit, mappings = self._fit_of(voters), tuple(map(self._mapping_of, voters))
        if (classes := joined(mappings)).partial:
            return partial.closed(self._in_own_classes(method, voters, classes), classes)
        if any(voter.limits for voter in voters) and not (fit and method in (AUTO, POOLED)):
            return self._with_specialists(method, voters)
        if method == AUTO:
            choice = self._choice(voters)
            chosen = [i for i, voter in enumerate(voters) if voter.name in choice.experts]
            rule = self._rule(choice.method, tuple(voters[i] for i in chosen))
            return _widened(rule, chosen, len(voters))
        experts = [voter.statistics for voter in voters]
        kept = independent([voter.cameras for voter in voters])
        if len(kept) < len(voters) and not (fit and method == POOLED):
            # Only a pool that was fitted on them together knows how much their evidence overlaps.
            return _widened(self._rule(method, tuple(voters[i] for i in kept)), kept, len(voters))
        if method != POOLED:
            rule = METHODS[method].rule(experts, self._classes)
        elif fit:
            rows = [fit.pool.weights[fit.experts.index(voter.name)] for voter in voters]
            rule = pooled.rule(np.array(rows), np.array(fit.pool.bias))
            rule = replace(rule, weights=np.array([s.levelling() for s in mappings]) @ rule.weights)
        else:
            return self._pool_without_fit(voters)
        confidence = fit.confidence.get(method) if fit else None
        if confidence := confidence or _confidence_from_cards(method, rule, experts):
            bias = np.array(confidence.bias)
            return replace(rule, temperature=confidence.temperature, confidence_bias=bias)
        return rule

    def _mapping_of(self, voter: ExpertParams) -> ClassMapping:
        return voter.limits or ClassMapping.whole(self._classes)

    def _in_own_classes(
        self, method: str, voters: Sequence[ExpertParams], classes: ClassMapping
    ) -> Rule:
        """Their rule in a rig that listed only what they tell apart, lifted to this one."""
        names = [self._names[k] for k in classes.places]
        book = RuleCache(names, self._joint and self._joint.of_classes(names, classes.places))
        rule = book._rule(method, tuple(voter.among(classes) for voter in voters))
        return partial.lifted(rule, classes, list(map(self._mapping_of, voters)))

    def _with_specialists(self, method: str, voters: tuple[ExpertParams, ...]) -> Rule:
        """The leaders' rule stays as it is."""
        leaders = leaders_of(voters)
        fused = list(leaders)
        for voter in sorted(voters, key=by_breadth)[len(leaders) :]:
            if not any(map(voter.repeats, fused)):
                fused.append(voter)
        if len(fused) == len(leaders) or not (mapping := leaders[0].limits):
            rule = self._rule(method, tuple(leaders))
        else:
            chosen = self._choice(leaders).method if method == AUTO else method
            # A class that they lack is scored as a log-probability, which likelihoods are not.
            usable = mapping.seen.all() or chosen in (AVERAGE, POOLED)
            rule = self._in_own_classes(method if usable else POOLED, leaders, joined((mapping,)))
        known = [partial.Knowledge(self._mapping_of(voter), voter.statistics) for voter in fused]
        if specialists := known[len(leaders) :]:
            rule = partial.added_to(rule, known[: len(leaders)], specialists)
        return _widened(rule, list(map(voters.index, fused)), len(voters))

    def _pool_without_fit(self, voters: tuple[ExpertParams, ...]) -> Rule:
        """A newcomer adds to the largest fitted group, so that it cannot undo that fit."""
        experts = [voter.statistics for voter in voters]
        position = {voter.name: i for i, voter in enumerate(voters) if not self.is_stale(voter)}
        fits = [fit for names, fit in self._fits.items() if names <= position.keys()]
        groups = []
        if fit := max(fits, key=lambda fit: len(fit.experts), default=None):
            fitted = [position[name] for name in fit.experts]
            groups.append(pooled.Group(fitted, fit.pool, fit.confidence.get(POOLED)))
        for i, expert in enumerate(experts):
            if not groups or i not in groups[0].positions:
                own = (expert.pool, expert.confidence.get(POOLED)) if expert else (None, None)
                groups.append(pooled.Group([i], *own))
        return pooled.of_groups(groups, experts, self._classes)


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


def _widened(rule: Rule, positions: list[int], count: int) -> Rule:
    """The same rule among `count` experts, of which the others weigh nothing."""
    weights = np.zeros((count, *rule.weights.shape[1:]))
    weights[positions] = rule.weights
    features = dict(zip(positions, rule.features, strict=True))
    every = tuple(features.get(position, Feature.VOTE) for position in range(count))
    return replace(rule, features=every, weights=weights)
