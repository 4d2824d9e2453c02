"""Finds the rule for a method and a set of experts: from the joint fit, or else from the cards."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from seg_fusion_ros.experts.calibration import Confidence
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.scope import Scope
from seg_fusion_ros.fusion.joint import Choice, JointCalibration, SubsetFit
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, METHODS, POOLED, VARIANCE, partial, pooled
from seg_fusion_ros.fusion.rule import Feature, Rule, Rules
from seg_fusion_ros.fusion.statistics import Statistics


@dataclass(frozen=True, eq=False)
class Voter:
    """An expert as the methods see it."""

    name: str
    weights_sha256: str
    statistics: Statistics | None
    cameras: tuple[str, ...] = ()
    limits: Scope | None = None
    """If it knows only some classes. Its statistics are then over its own."""
    student: bool = False
    """Whether a model made its training labels."""

    @staticmethod
    def of(name: str, card: Card, scope: Scope, cameras: tuple[str, ...]) -> "Voter":
        calibration, limits = card.valid_calibration, scope if scope.partial else None
        order = range(scope.own_classes) if limits else scope.columns
        statistics = Statistics.of(calibration, order) if calibration else None
        return Voter(name, card.digest, statistics, cameras, limits, bool(card.provenance.labels))

    def yields(self, others: Iterable["Voter"], trusted: Collection[str]) -> bool:
        """Nothing tells what an uncalibrated expert is worth, but a student is seldom its teacher's
        match. One that knows every class never gives way to one that does not."""
        if self.statistics or self.name in trusted:
            return False
        peers = (other for other in others if self.limits or not other.limits)
        return any(peer.statistics or (self.student and not peer.student) for peer in peers)


def independent(cameras: Sequence[Collection[str]]) -> list[int]:
    """The places of experts that share no camera. One with more cameras goes before the others."""
    kept: list[int] = []
    for place in sorted(range(len(cameras)), key=lambda place: -len(cameras[place])):
        if all(set(cameras[place]).isdisjoint(cameras[other]) for other in kept):
            kept.append(place)
    return sorted(kept)


@dataclass(frozen=True)
class Recipe:
    method: str
    """As it was asked for."""
    title: str
    """What runs where every voter has evidence."""
    basis: str
    """Where its numbers come from: joint or cards."""
    rules: Rules
    limits: tuple[Scope | None, ...] = ()
    """Each voter's."""


class Rulebook:
    def __init__(self, classes: Sequence[str], joint: JointCalibration | None) -> None:
        """`joint` is in the order of `classes`."""
        self._classes = len(classes)
        self._hashes = joint.weights_sha256 if joint else {}
        self._fits = {frozenset(fit.experts): fit for fit in joint.subsets} if joint else {}
        self._cached_rule = lru_cache(64)(self._rule)

    def is_stale(self, voter: Voter) -> bool:
        return self._hashes.get(voter.name, voter.weights_sha256) != voter.weights_sha256

    def is_fitted(self, voters: Sequence[Voter]) -> bool:
        return self._fit_of(voters) is not None

    def recipe(self, method: str, voters: tuple[Voter, ...]) -> Recipe:
        def rules(members: Sequence[int]) -> Rule:
            return self._cached_rule(method, tuple(voters[i] for i in members))

        title = self._choice(voters).title(len(voters)) if method == AUTO else method
        basis = "joint" if self.is_fitted(voters) else "cards"
        return Recipe(method, title, basis, rules, tuple(voter.limits for voter in voters))

    def _fit_of(self, voters: Sequence[Voter]) -> SubsetFit | None:
        if any(map(self.is_stale, voters)):
            return None
        return self._fits.get(frozenset(voter.name for voter in voters))

    def _choice(self, voters: Sequence[Voter]) -> Choice:
        if fit := self._fit_of(voters):
            return fit.auto
        poolable = len(voters) > 1 and any(v.statistics or v.limits for v in voters)
        names = tuple(voter.name for voter in voters)
        return Choice(method=POOLED if poolable else AVERAGE, experts=names)

    def _rule(self, method: str, voters: tuple[Voter, ...]) -> Rule:
        if method == VARIANCE:
            return self._rule(AVERAGE, voters)
        fit = self._fit_of(voters)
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
        else:
            return self._pool_without_fit(voters)
        confidence = fit.confidence.get(method) if fit else None
        if confidence := confidence or _confidence_from_cards(method, rule, experts):
            bias = np.array(confidence.bias)
            return replace(rule, temperature=confidence.temperature, confidence_bias=bias)
        return rule

    def _with_specialists(self, method: str, voters: tuple[Voter, ...]) -> Rule:
        """The others' rule stays as it is. A specialist that shares a camera adds nothing."""
        full = [i for i, voter in enumerate(voters) if not voter.limits]
        places, specialists = list(full), []
        for i, voter in enumerate(voters):
            taken = {topic for place in places for topic in voters[place].cameras}
            if voter.limits and taken.isdisjoint(voter.cameras):
                places.append(i)
                specialists.append(partial.Specialist(voter.limits, voter.statistics))
        if not full:
            return _widened(partial.among_themselves(specialists), places, len(voters))
        rule = self._rule(method, tuple(voters[i] for i in full))
        if specialists:
            rule = partial.added_to(rule, [voters[i].statistics for i in full], specialists)
        return _widened(rule, places, len(voters))

    def _pool_without_fit(self, voters: tuple[Voter, ...]) -> Rule:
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
