"""Who the experts are, and which of them may be fused now."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.card import Card, card_from_json, card_hash
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.heartbeat import Heartbeat
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.methods import AUTO, METHODS, POOLED, VARIANCE
from seg_fusion_ros.fusion.methods.rule import MAX_EXPERTS
from seg_fusion_ros.fusion.relief import Rhythm
from seg_fusion_ros.fusion.rules import ExpertParams, by_breadth
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.metrics import mean_iou

MAX_KNOWN = 64
_CARDS_KEPT = 16
_FORGET_AFTER_S = 60.0
_CALIBRATE = "run seg-fusion calibrate"


@dataclass(frozen=True, eq=False)
class Profile:
    """An accepted card, and how its classes lie on the rig's."""

    card: Card
    card_hashes: tuple[str, ...]
    """Its own, then those of the cards before it that differ only in their calibration."""
    mapping: ClassMapping
    voter: ExpertParams
    published: Card
    """Before the rig's calibration of it took the place of its own."""

    @cached_property
    def score(self) -> tuple[tuple[str, int], float] | None:
        """The frames that it was calibrated on, and its mIoU there."""
        if (made := self.card.valid_calibration) is None:
            return None
        return ((made.source, made.frames), mean_iou(np.array(made.confusion)))

    def outscores(self, other: "Profile") -> bool:
        """Whether it did the other's job on a shared camera clearly better, on the same frames."""
        if not (self.score and other.score and self.score[0] == other.score[0]):
            return False
        rivals = self.mapping.groups == other.mapping.groups and self.voter.repeats(other.voter)
        return rivals and self.score[1] > other.score[1] + 1


@dataclass
class TrackedExpert:
    heartbeat: Heartbeat | None = None
    heard_s: float = -math.inf
    profile: Profile | None = None
    card_problem: str = ""
    instances: list[str] = field(default_factory=list)
    """The last few that spoke under this name, oldest first."""
    twin_heard_s: float = -math.inf

    @property
    def cameras(self) -> tuple[str, ...]:
        return self.heartbeat.cameras if self.heartbeat else ()

    @property
    def topic(self) -> str:
        """Of the camera whose view its tensors span."""
        return self.cameras[0] if self.cameras else ""

    @property
    def work_s(self) -> float:
        return self.heartbeat.inference_ms / 1000 if self.heartbeat else 0.0

    @property
    def samples_dropout(self) -> bool:
        return bool(self.profile and self.profile.card.dropout)


@dataclass(frozen=True)
class ExpertState:
    state: str
    """A heartbeat's state, or: absent, dead, duplicate, no card, refused, left out."""
    cause: str = ""
    stands_by: str = ""
    """The expert that serves its camera, if that is why it is left out."""
    unsteady: bool = False


class Roster:
    def __init__(
        self, classes: Sequence[str], expected: Sequence[str], settings: FusionSettings
    ) -> None:
        """`expected` names the rig's experts, the reference first."""
        self._classes = classes
        self._expected = list(expected)
        self._settings = settings
        self._joint: JointCalibration | None = None
        self.members = {name: TrackedExpert() for name in expected}

    def recalibrate(self, joint: JointCalibration | None) -> None:
        """The rig's calibration of an expert counts, whichever rig or host that runs from."""
        self._joint = joint
        for name, member in self.members.items():
            if held := member.profile:
                member.profile = self._profile(name, held.published, held.card_hashes, held.mapping)

    def hear(self, heartbeat: Heartbeat, now_s: float) -> bool:
        """Returns True if this is the first heartbeat of a new process."""
        if heartbeat.name not in self.members and len(self.members) >= MAX_KNOWN:
            raise MessageError(f"heartbeats name over {MAX_KNOWN} experts; stop some of them")
        member = self.members.setdefault(heartbeat.name, TrackedExpert())
        new = heartbeat.instance not in member.instances
        if new:
            member.instances = [*member.instances[-3:], heartbeat.instance]
        if heartbeat.instance != member.instances[-1] and self._is_heard(member.heard_s, now_s):
            # A restarted expert's old process is silent. One that speaks on is a twin.
            member.twin_heard_s = now_s
        else:
            member.instances.remove(heartbeat.instance)
            member.instances.append(heartbeat.instance)
            member.heartbeat, member.heard_s = heartbeat, now_s
            if (profile := member.profile) and profile.voter.cameras != member.cameras:
                voter = replace(profile.voter, cameras=member.cameras)
                member.profile = replace(profile, voter=voter)
        return new

    def read_card(self, name: str, text: str) -> bool:
        """Returns True if more than the calibration is new. A bad card changes nothing else."""
        member, digest = self.members[name], card_hash(text)
        if (held := member.profile) and held.card_hashes[0] == digest:
            return False
        try:
            card = card_from_json(text)
            mapping = ClassMapping.of(card.class_names, self._classes)
        except MessageError as error:
            member.card_problem = str(error)
            raise
        except ValueError as error:
            member.card_problem = f"has other classes: it {error}; map them onto the rig's"
            raise MessageError(member.card_problem) from error
        former = held.card_hashes[:_CARDS_KEPT] if held and card.recalibrates(held.card) else ()
        member.profile = self._profile(name, card, (digest, *former), mapping)
        member.card_problem = ""
        return not former

    def _profile(
        self, name: str, published: Card, hashes: tuple[str, ...], mapping: ClassMapping
    ) -> Profile:
        card = published
        with suppress(ValueError):  # Its card lists other classes than when it was calibrated.
            card = self._joint.applied_to(name, card) if self._joint else card
        voter = ExpertParams.of(name, card, mapping, self.members[name].cameras)
        return Profile(card, hashes, mapping, voter, published)

    def prune(self, now_s: float) -> list[str]:
        """Forget, and return, the experts outside the rig that have long been dead."""
        gone = [
            name
            for name, member in self.members.items()
            if name not in self._expected and now_s - member.heard_s > _FORGET_AFTER_S
        ]
        for name in gone:
            del self.members[name]
        return gone

    def standings(
        self,
        method: str,
        jointly_fitted: Callable[[list[ExpertParams]], bool],
        rhythms: Mapping[str, Rhythm],
        obstacles: Callable[[Sequence[str]], Mapping[str, str]],
        now_s: float,
    ) -> dict[str, ExpertState]:
        """Every expert, in the order in which they may lead. Those in state ok are to be fused.

        Experts that share a camera are not independent, so they need a joint fit to be fused.
        Without one, the camera goes to the expert with the most cameras, unless another
        scored better. One whose tensors have lapsed yields it at once, long before its heartbeat
        tells why.
        """
        names = [*self._expected, *sorted(self.members.keys() - self._expected)]
        standings = {name: self._own_standing(self.members[name], now_s) for name in names}
        healthy = {
            name: profile
            for name in names
            if standings[name].state == "ok" and (profile := self.members[name].profile)
        }
        for name, obstacle in obstacles(list(healthy)).items():
            standings[name] = ExpertState("left out", f"cannot be registered: {obstacle}")
            del healthy[name]
        return standings | self.standings_among(healthy, method, jointly_fitted, rhythms)

    def standings_among(
        self,
        healthy: Mapping[str, Profile],
        method: str,
        jointly_fitted: Callable[[list[ExpertParams]], bool],
        rhythms: Mapping[str, Rhythm],
    ) -> dict[str, ExpertState]:
        """Which of these working experts are fused, and why the others are not."""
        standings = {n: self._suitability(p, healthy.values(), method) for n, p in healthy.items()}
        voters = [p.voter for name, p in healthy.items() if standings[name].state == "ok"]
        may_share = method in (AUTO, POOLED) and jointly_fitted(voters)
        fused: list[ExpertParams] = []

        def claim(voter: ExpertParams) -> tuple[object, ...]:
            beaten = any(healthy[v.name].outscores(healthy[voter.name]) for v in voters)
            return rhythms[voter.name], by_breadth(voter), beaten, -len(voter.cameras)

        for voter in sorted(voters, key=claim):
            if not may_share and (serving := next(filter(voter.repeats, fused), None)):
                topic = next(topic for topic in voter.cameras if topic in serving.cameras)
                cause = f"shares {topic} with {serving.name}, and stands by for it"
                if unsteady := rhythms[voter.name] != Rhythm.STEADY:
                    cause += "; its own tensors come late or seldom, so check its cameras"
                standings[voter.name] = ExpertState("left out", cause, serving.name, unsteady)
            elif len(fused) == MAX_EXPERTS:
                cause = f"at most {MAX_EXPERTS} experts are fused"
                standings[voter.name] = ExpertState("left out", cause)
            else:
                fused.append(voter)
        return standings

    def _suitability(
        self, profile: Profile, healthy: Collection[Profile], method: str
    ) -> ExpertState:
        """An expert that lacks what the method needs serves only while all the others do too."""
        if method == VARIANCE:
            peers = (other for other in healthy if other.voter.covers(profile.voter))
            if not profile.card.dropout and any(other.card.dropout for other in peers):
                return ExpertState(
                    "left out", "it samples no dropout, so variance cannot weight it"
                )
            return ExpertState("ok")
        needs_none = method in METHODS and not METHODS[method].calibrated
        if needs_none or profile.voter.name in (trusted := self._settings.trust_uncalibrated):
            return ExpertState("ok")
        doubt = _calibration_problem(profile)
        if profile.voter.yields((other.voter for other in healthy), trusted):
            return ExpertState("left out", f"{doubt}, or list it under fusion.trust_uncalibrated")
        return ExpertState("ok", doubt)

    def _own_standing(self, member: TrackedExpert, now_s: float) -> ExpertState:
        heartbeat = member.heartbeat
        if heartbeat is None:
            return ExpertState("absent", "no heartbeat yet; start this expert")
        if not self._is_heard(member.heard_s, now_s):
            silent_s = now_s - member.heard_s
            return ExpertState("dead", f"no heartbeat for {silent_s:.0f} s; restart this expert")
        if self._is_heard(member.twin_heard_s, now_s):
            return ExpertState("duplicate", "two experts use this name; rename or stop one")
        if member.profile is None or heartbeat.card_hash not in member.profile.card_hashes:
            if member.card_problem:
                return ExpertState("refused", member.card_problem)
            return ExpertState("no card", "the card that its heartbeat names has not arrived")
        if heartbeat.state == "ok" and (mover := self._moves_without(heartbeat, now_s)):
            fix = "restart the driver, or for a still image set tolerate: [frozen] for this expert"
            return ExpertState("blind", f"frozen: no pixel changed while {mover} moved; {fix}")
        return ExpertState(heartbeat.state, heartbeat.cause)

    def _moves_without(self, still: Heartbeat, now_s: float) -> str:
        """An expert whose scene has moved since this one's image last changed."""
        if still.still_since_ns is None:
            return ""
        for name, member in self.members.items():
            if other := member.heartbeat:
                live = other.state == "ok" and self._is_heard(member.heard_s, now_s)
                moved_ns = other.last_stamp_ns if other.moved_ns is None else other.moved_ns
                since = moved_ns - still.still_since_ns > 1e9 * self._settings.max_age_s
                if since or (live and other.moved_ns is None):
                    return name
        return ""

    def _is_heard(self, heard_s: float, now_s: float) -> bool:
        return now_s - heard_s <= self._settings.heartbeat_timeout_s


def _calibration_problem(profile: Profile) -> str:
    if profile.voter.statistics:
        return ""
    if profile.card.calibration:
        return f"calibrated for other weights or classes; {_CALIBRATE}"
    return f"uncalibrated; {_CALIBRATE}"
