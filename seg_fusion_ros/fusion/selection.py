"""Which of the working experts are fused, and why the others are left out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from seg_fusion_ros.fusion import variance
from seg_fusion_ros.fusion.methods import METHODS, Method
from seg_fusion_ros.fusion.methods.params import ExpertParams, by_breadth
from seg_fusion_ros.fusion.methods.rule import MAX_EXPERTS
from seg_fusion_ros.fusion.rules import RuleCache

_CLEARLY_BETTER_MIOU = 1


@dataclass(frozen=True)
class ExpertState:
    state: str
    """A heartbeat's state, or: absent, dead, duplicate, no card, refused, left out."""
    cause: str = ""
    stands_by_for: str = ""
    """The expert that serves its camera, if that is why it is left out."""
    unsteady: bool = False


class Steadiness(IntEnum):
    """The lower, the better an expert's claim to a shared camera."""

    STEADY = 0
    RETURNING = 1
    """So that a camera which loses frames does not make the labels flap between networks."""
    LATE = 2


def select_experts(
    working: Sequence[ExpertParams],
    method: str,
    rule_cache: RuleCache,
    trusted: Collection[str],
    steadiness: Mapping[str, Steadiness] | None = None,
) -> dict[str, ExpertState]:
    """Those in state ok are to be fused. `trusted` are fused even without a calibration.

    Experts that share a camera are not independent, so they need a joint fit to be fused.
    Without one, the camera goes to the expert with the most cameras, unless another scored
    better. One whose tensors are late yields it at once, long before its heartbeat tells why.
    """
    states = {one.name: _suitability(one, working, METHODS[method], trusted) for one in working}
    suitable = [one for one in working if states[one.name].state == "ok"]
    may_share = METHODS[method].uses_joint_fit and rule_cache.is_fitted(suitable)
    steadiness = steadiness or dict.fromkeys(states, Steadiness.STEADY)

    def claim(expert: ExpertParams) -> tuple[object, ...]:
        beaten = any(_outscores(other, expert) for other in suitable)
        return steadiness[expert.name], by_breadth(expert), beaten, -len(expert.cameras)

    fused: list[ExpertParams] = []
    for expert in sorted(suitable, key=claim):
        if not may_share and (serving := next(filter(expert.repeats, fused), None)):
            states[expert.name] = _standing_by(expert, serving, steadiness[expert.name])
        elif len(fused) == MAX_EXPERTS:
            states[expert.name] = ExpertState(
                "left out", f"at most {MAX_EXPERTS} experts are fused"
            )
        else:
            fused.append(expert)
    return states


def _suitability(
    expert: ExpertParams, working: Sequence[ExpertParams], method: Method, trusted: Collection[str]
) -> ExpertState:
    """An expert that lacks what the method needs serves only while all the others do too."""
    if method.needs_variance and (cause := variance.exclusion(expert, working)):
        return ExpertState("left out", cause)
    if expert.statistics or not method.needs_calibration or expert.name in trusted:
        return ExpertState("ok")
    stale = expert.card.calibration is not None
    problem = "calibrated for other weights or classes" if stale else "uncalibrated"
    problem += "; run seg-fusion calibrate"
    if any(_replaces_uncalibrated(other, expert) for other in working):
        return ExpertState("left out", f"{problem}, or list it under fusion.trust_uncalibrated")
    return ExpertState("ok", problem)


def _replaces_uncalibrated(other: ExpertParams, expert: ExpertParams) -> bool:
    """Nothing tells what it is worth, but a student of a model is seldom its teacher's match."""
    student, other_student = (bool(one.card.provenance.labels) for one in (expert, other))
    return other.covers(expert) and (bool(other.statistics) or (student and not other_student))


def _outscores(one: ExpertParams, other: ExpertParams) -> bool:
    """Whether it did the other's job on a shared camera clearly better, on the same frames."""
    if one is other or one.mapping.groups != other.mapping.groups or not one.repeats(other):
        return False
    ours, theirs = one.card.valid_calibration, other.card.valid_calibration
    same_frames = ours and theirs and (ours.source, ours.frames) == (theirs.source, theirs.frames)
    return bool(same_frames) and one.miou > other.miou + _CLEARLY_BETTER_MIOU


def _standing_by(
    expert: ExpertParams, serving: ExpertParams, steadiness: Steadiness
) -> ExpertState:
    topic = next(topic for topic in expert.cameras if topic in serving.cameras)
    cause = f"shares {topic} with {serving.name}, and stands by for it"
    if unsteady := steadiness != Steadiness.STEADY:
        cause += "; its own tensors come late or seldom, so check its cameras"
    return ExpertState("left out", cause, serving.name, unsteady)
