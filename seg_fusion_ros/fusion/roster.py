"""Who the experts are, and which of them may be fused now."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.card import Card, card_from_json, card_hash
from seg_fusion_ros.experts.classes import class_order
from seg_fusion_ros.experts.heartbeat import Heartbeat
from seg_fusion_ros.fusion.rule import MAX_EXPERTS
from seg_fusion_ros.fusion.rulebook import Voter
from seg_fusion_ros.fusion.settings import FusionSettings

MAX_KNOWN = 64
_FORGET_AFTER_S = 60.0
_CALIBRATE = "run seg-fusion calibrate"


@dataclass(frozen=True, eq=False)
class Profile:
    """An accepted card, translated into the rig's class order."""

    card: Card
    card_hash: str
    order: list[int]
    voter: Voter


@dataclass
class Member:
    heartbeat: Heartbeat | None = None
    heard_s: float = -math.inf
    profile: Profile | None = None
    card_problem: str = ""
    instances: list[str] = field(default_factory=list)
    """The last few that spoke under this name, oldest first."""
    twin_heard_s: float = -math.inf


@dataclass(frozen=True)
class Standing:
    state: str
    """A heartbeat's state, or: absent, dead, duplicate, no card, refused, left out."""
    cause: str = ""


class Roster:
    def __init__(
        self, classes: Sequence[str], expected: Sequence[str], settings: FusionSettings
    ) -> None:
        """`expected` names the rig's experts, the reference first."""
        self._classes = classes
        self._expected = list(expected)
        self._settings = settings
        self.members = {name: Member() for name in expected}

    def hear(self, heartbeat: Heartbeat, now_s: float) -> bool:
        """Returns True if this is the first heartbeat of a new process."""
        if heartbeat.name not in self.members and len(self.members) >= MAX_KNOWN:
            raise MessageError(f"heartbeats name over {MAX_KNOWN} experts; stop some of them")
        member = self.members.setdefault(heartbeat.name, Member())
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
        return new

    def read_card(self, name: str, text: str) -> bool:
        """Returns True if the card differs from the one held. A bad one changes nothing else."""
        member, digest = self.members[name], card_hash(text)
        if member.profile and member.profile.card_hash == digest:
            return False
        try:
            card = card_from_json(text)
            order = class_order(card.class_names, self._classes)
        except MessageError as error:
            member.card_problem = str(error)
            raise
        except ValueError as error:
            member.card_problem = f"has other classes: it {error}; use a model with the rig's"
            raise MessageError(member.card_problem) from error
        member.profile = Profile(card, digest, order, Voter.of(name, card, order))
        member.card_problem = ""
        return True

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
        self, calibrated_method: bool, jointly_fitted: Callable[[list[Voter]], bool], now_s: float
    ) -> dict[str, Standing]:
        """Every expert, in the order in which they may lead. Those in state ok are to be fused.

        Experts that share a camera are not independent, so they need a joint fit to be fused.
        """
        names = [*self._expected, *sorted(self.members.keys() - self._expected)]
        standings = {name: self._own_standing(self.members[name], now_s) for name in names}
        healthy = {
            name: (member.heartbeat, member.profile)
            for name in names
            if standings[name].state == "ok"
            and (member := self.members[name]).heartbeat
            and member.profile
        }
        voters = [profile.voter for _, profile in healthy.values()]
        any_calibrated = any(voter.statistics for voter in voters)
        camera_users: dict[str, str] = {}
        fused = 0
        for name, (heartbeat, profile) in healthy.items():
            doubt = _calibration_problem(profile) if calibrated_method else ""
            trusted = name in self._settings.trust_uncalibrated
            shared = [topic for topic in heartbeat.cameras if topic in camera_users]
            if doubt and any_calibrated and not trusted:
                cure = "or list it under fusion.trust_uncalibrated"
                standings[name] = Standing("left out", f"{doubt}, {cure}")
            elif shared and not jointly_fitted(voters):
                cause = f"shares {shared[0]} with {camera_users[shared[0]]}, and stands by for it"
                standings[name] = Standing("left out", cause)
            elif fused == MAX_EXPERTS:
                standings[name] = Standing("left out", f"at most {MAX_EXPERTS} experts are fused")
            else:
                standings[name] = Standing("ok", "" if trusted else doubt)
                camera_users.update(dict.fromkeys(heartbeat.cameras, name))
                fused += 1
        return standings

    def _own_standing(self, member: Member, now_s: float) -> Standing:
        heartbeat = member.heartbeat
        if heartbeat is None:
            return Standing("absent", "no heartbeat yet; start this expert")
        if not self._is_heard(member.heard_s, now_s):
            silent_s = now_s - member.heard_s
            return Standing("dead", f"no heartbeat for {silent_s:.0f} s; restart this expert")
        if self._is_heard(member.twin_heard_s, now_s):
            return Standing("duplicate", "two experts use this name; rename or stop one")
        if member.profile is None or member.profile.card_hash != heartbeat.card_hash:
            if member.card_problem:
                return Standing("refused", member.card_problem)
            return Standing("no card", "the card that its heartbeat names has not arrived")
        return Standing(heartbeat.state, heartbeat.cause)

    def _is_heard(self, heard_s: float, now_s: float) -> bool:
        return now_s - heard_s <= self._settings.heartbeat_timeout_s


def _calibration_problem(profile: Profile) -> str:
    if profile.voter.statistics:
        return ""
    if profile.card.calibration:
        return f"calibrated for other weights; {_CALIBRATE}"
    return f"uncalibrated; {_CALIBRATE}"
