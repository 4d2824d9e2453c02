"""All that fusion does for partial experts, which know only some of the rig's classes.

The broadest experts form the base, and are fused in their own classes, as in a rig that listed no
others. Each other one is a specialist, and adds the log likelihood ratio of what it covers. That
term is the same for all the classes that it cannot tell apart, so their odds stay.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.experts.tensor import PROBABILITY, Tensor, from_probabilities, has_evidence
from seg_fusion_ros.fusion.methods import AVERAGE, METHODS, POOLED, average
from seg_fusion_ros.fusion.methods.params import ExpertParams, ExpertSet, broadest, by_breadth
from seg_fusion_ros.fusion.methods.rule import Feature, Rule, RuleSet, log_prior, members_of
from seg_fusion_ros.fusion.sampling import nearest_cells
from seg_fusion_ros.metrics import UNKNOWN

Floats = NDArray[np.float64]
RuleFor = Callable[[str, ExpertSet], Rule]
_NEVER = -30.0


def rule_for_partial_experts(
    method: str, experts: ExpertSet, fitted: bool, rule_for: RuleFor
) -> Rule | None:
    """None if the method's usual rule serves. `fitted` says that it has a fit of these experts."""
    classes = joined(tuple(expert.mapping for expert in experts.members))
    if classes.partial:
        return _closed(_in_own_classes(method, experts, classes, rule_for), classes)
    if not fitted and any(expert.mapping.partial for expert in experts.members):
        return _with_specialists(method, experts, rule_for)
    return None


@lru_cache(64)
def own_softmax(mapping: ClassMapping) -> RuleSet:
    """Gives one expert's own labels and probabilities, whether or not it knows every class."""
    rule = average.rule([None], mapping.own_classes)
    if mapping.partial:
        rule = _closed(_lifted(rule, mapping, [mapping]), mapping)
    return RuleSet(AVERAGE, AVERAGE, "cards", lambda _: rule, (mapping,))


def forget_guesses(
    labels: NDArray[np.uint8],
    confidence: NDArray[np.uint8],
    tensors: Sequence[Tensor],
    mappings: Sequence[ClassMapping],
) -> None:
    """Where only partial experts see a pixel, a class that none of them names becomes unknown."""
    if not any(mapping.partial for mapping in mappings):
        return
    subsets = np.sum([has_evidence(t).astype(int) << i for i, t in enumerate(tensors)], axis=0)
    rows, columns = map(nearest_cells, subsets.shape, labels.shape)
    for subset in np.flatnonzero(np.bincount(subsets.ravel())[1:]) + 1:
        present = tuple(mappings[i] for i in members_of(int(subset)))
        if all(mapping.partial for mapping in present):
            guessed = np.ones(256, bool)
            guessed[list(joined(present).named)] = False
            where = guessed.take(labels) & (subsets == subset).take(columns, 1).take(rows, 0)
            labels[where], confidence[where] = UNKNOWN, 0


def as_distribution(tensor: Tensor, mapping: ClassMapping) -> Tensor:
    """Over the rig's classes. Those that the expert cannot tell apart are equally probable."""
    if not mapping.partial:
        return tensor
    p = PROBABILITY[mapping.levelled(tensor)]
    return from_probabilities(p * (has_evidence(tensor) / p.sum(axis=-1))[..., None])


def _in_own_classes(
    method: str, experts: ExpertSet, classes: ClassMapping, rule_for: RuleFor
) -> Rule:
    """Their rule in a rig that listed only what they tell apart, lifted to this one."""
    members = []
    for expert in experts.members:
        mapping, statistics = expert.mapping.among(classes), expert.statistics
        if statistics and not mapping.partial:
            statistics = statistics.in_order(mapping.columns)
        members.append(replace(expert, mapping=mapping, statistics=statistics))
    fits = {names: fit.in_order(classes.rig_ids) for names, fit in experts.fits.items()}
    rule = rule_for(method, ExpertSet(tuple(members), classes.own_classes, fits))
    return _lifted(rule, classes, [expert.mapping for expert in experts.members])


def _with_specialists(method: str, experts: ExpertSet, rule_for: RuleFor) -> Rule:
    """The rule of the base stays as it is."""
    base = experts.only(broadest(experts.members))
    specialists: list[ExpertParams] = []
    for expert in sorted(experts.members, key=by_breadth)[len(base.members) :]:
        if not any(map(expert.repeats, [*base.members, *specialists])):
            specialists.append(expert)
    if specialists and (mapping := base.members[0].mapping).partial:
        choose = METHODS[method].choose
        runs = METHODS[choose(base).method if choose else method]
        # A class that the base lacks is scored as a log-probability, which likelihoods are not.
        usable = mapping.seen.all() or not runs.scores_likelihoods
        rule = _in_own_classes(method if usable else POOLED, base, joined((mapping,)), rule_for)
    else:
        rule = rule_for(method, base)
    if specialists:
        rule = _added_to(rule, base.members, specialists)
    positions = [experts.members.index(expert) for expert in (*base.members, *specialists)]
    return rule.widened(positions, len(experts.members))


def _lifted(rule: Rule, classes: ClassMapping, experts: Sequence[ClassMapping]) -> Rule:
    """From a rule in the own classes of `classes`, to one that reads and scores the rig's.

    Each class gets the score of its cover. An unseen one gets that of certainty.
    """
    count = len(classes.columns)
    weights = np.zeros((len(experts), count, count))
    for new, old, feature, mapping in zip(
        weights, rule.weights, rule.features, experts, strict=True
    ):
        certain = 1 / rule.features.count(feature) if feature == Feature.PROBABILITY else 0
        rows = old[mapping.among(classes).rig_ids]
        new[mapping.rig_ids] = np.where(classes.seen, rows[:, classes.columns], certain)
    shift = 0 * rule.bias if rule.confidence_bias is None else rule.confidence_bias
    bias, shift = (np.take(terms, classes.columns) * classes.seen for terms in (rule.bias, shift))
    return replace(rule, weights=weights, bias=bias, confidence_bias=shift)


def _closed(rule: Rule, classes: ClassMapping) -> Rule:
    """A lifted rule to which nothing is added.

    Classes with one cover share its probability. Scores have no common floor, so an unseen class
    takes that of a seen one, less a margin.
    """
    assert rule.confidence_bias is not None
    source = np.where(classes.seen, np.arange(len(rule.bias)), classes.rig_ids[0])
    return replace(
        rule,
        weights=rule.weights[:, :, source],
        bias=rule.bias[source] + ~classes.seen * _NEVER * rule.temperature,
        confidence_bias=(rule.confidence_bias - np.log(_alike(classes).sum(axis=1)))[source],
    )


def _added_to(
    rule: Rule, base: Sequence[ExpertParams], specialists: Sequence[ExpertParams]
) -> Rule:
    """`rule` is that of the `base`, whose tensors come first."""
    prior, known = _prior(base, specialists), base[0].mapping.named
    share = 1 / math.sqrt(1 + len(base))  # Experts tend to err together.
    new = Counter(k for one in specialists for k in one.mapping.named - known)
    weights, biases = zip(*(_terms(one, prior, share, new) for one in specialists), strict=True)
    return replace(
        rule,
        features=rule.features + (Feature.LOG_PROBABILITY,) * len(specialists),
        weights=np.concatenate([rule.weights, rule.temperature * np.array(weights)]),
        bias=rule.bias + rule.temperature * np.sum(biases, axis=0),
    )


def _terms(
    specialist: ExpertParams, prior: Floats, share: float, new: Counter[int]
) -> tuple[Floats, Floats]:
    """(K, K) weights and a (K,) bias: a share of its calibrated softmax, less its prior.

    `new` counts the specialists that name each class that the base experts do not. Such a
    class gets its whole odds against the catch-all, since they have no evidence to repeat.
    """
    mapping, statistics = specialist.mapping, specialist.statistics
    own = np.vstack([mapping.levelling(), np.zeros(len(prior))])  # The last row is the bias.
    if confidence := statistics and statistics.confidence.get(AVERAGE):
        own /= confidence.temperature
        own[-1] = np.take(confidence.bias, mapping.columns) * mapping.seen
    terms = share * own
    terms[-1] -= share * mapping.seen * np.log(_alike(mapping) @ prior / prior[mapping.seen].sum())
    rest = [k for k in mapping.rig_ids if k not in mapping.named]
    for k in mapping.named & new.keys():
        odds = own[:, k] - own[:, rest].sum(axis=1)
        terms[:, k] = terms[:, rest].sum(axis=1) + odds / math.sqrt(new[k])
    return terms[:-1], terms[-1]


def _prior(base: Sequence[ExpertParams], specialists: Sequence[ExpertParams]) -> Floats:
    """(K,) from the calibrated experts that know each class best. Without any, uniform."""
    classes = len(base[0].mapping.columns)
    full = [one.statistics for one in base if not one.mapping.partial]
    prior, narrowest = np.exp(log_prior(full, classes)), np.full(classes, classes + 1)
    for expert in (*base, *specialists):
        mapping, statistics = expert.mapping, expert.statistics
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
