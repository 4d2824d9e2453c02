"""The experts that fusion has heard from: their heartbeats, cards, counters and failover."""

import math
import statistics
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.card import Card, card_from_json, card_hash
from seg_fusion_ros.experts.heartbeat import Heartbeat
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.selection import ExpertState, Steadiness
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.sensors.timing import (
    ASSUMED_PERIOD_S,
    Arrivals,
    ClockComparison,
    longest_silence_s,
)

MAX_KNOWN = 64
_CARDS_KEPT = 16
_FORGET_AFTER_S = 60.0
_REPORT_DROP_S = 5.0
_TRANSIT_HEARTBEATS = 6
_STEADY_AFTER_S = 0.5


@dataclass
class Drops:
    """Messages that were refused."""

    count: int = 0
    _cause: str = ""
    _at_s: float = -math.inf

    def add(self, cause: str, now_s: float) -> None:
        self.count, self._cause, self._at_s = self.count + 1, cause, now_s

    def recent_cause(self, now_s: float) -> str:
        return self._cause if now_s - self._at_s <= _REPORT_DROP_S else ""


@dataclass
class ExpertCounters:
    """What the diagnostics report of one expert."""

    drops: Drops = field(default_factory=Drops)
    received_tensors: int = 0
    lost_tensors: int = 0
    """Those that its heartbeats count as sent, and that never came."""
    missed_frames: int = 0
    """Those that went out without it, although it was live."""
    frames: deque[tuple[float, bool]] = field(default_factory=lambda: deque(maxlen=512))
    """Since it became live: when each went out, and whether it was fused in it."""
    skew_s: float | None = None
    """Its stamp less the frame's, when it was last fused."""
    clocks: dict[str, ClockComparison] = field(default_factory=dict)
    """Against each expert that has led."""
    uncompared: StampedTensor | None = None
    """Its newest tensor, until a frame has compared their clocks."""
    _in_transit: deque[int] = field(default_factory=lambda: deque(maxlen=_TRANSIT_HEARTBEATS))
    _missing: int | None = None

    def restart(self) -> None:
        """A new process counts its tensors from zero, and may have another clock."""
        self.received_tensors, self._missing = 0, None
        self._in_transit.clear()
        self.clocks.clear()

    def count_losses(self, sent_tensors: int) -> None:
        """At each heartbeat. What was sent before the first tensor came is not lost."""
        if self.received_tensors:
            self._in_transit.append(sent_tensors - self.received_tensors)
        if len(self._in_transit) == _TRANSIT_HEARTBEATS:
            missing = min(self._in_transit)
            if self._missing is not None and missing > self._missing + 1:  # One may be on its way.
                self.lost_tensors += missing - self._missing - 1
                self._missing = missing - 1
            self._missing = missing if self._missing is None else min(self._missing, missing)

    def count_frame(
        self, lead: StampedTensor, own: StampedTensor | None, live: bool, now_s: float
    ) -> None:
        """`own` is this expert's tensor in the frame that has just been matched."""
        newest, self.uncompared = self.uncompared, None
        if not live:
            self.frames.clear()
            return
        self.frames.append((now_s, own is not None))
        if own is None:
            self.missed_frames += 1
        else:
            self.skew_s = (own.stamp_ns - lead.stamp_ns) / 1e9
        if newest and newest.expert != lead.expert:
            if lead.expert not in self.clocks:
                self.clocks[lead.expert] = ClockComparison()
            lag_s = newest.camera_lag_s - lead.camera_lag_s
            ages_s = (newest.age_s - newest.work_s, lead.age_s - lead.work_s)
            self.clocks[lead.expert].add(lag_s, ages_s, (newest.work_s, lead.work_s))

    def fused_share(self, window_s: float) -> float:
        """Of the frames in the last `window_s`."""
        recent = [fused for at_s, fused in self.frames if self.frames[-1][0] - at_s < window_s]
        return statistics.fmean(recent) if recent else 0.0


@dataclass
class TrackedExpert:
    heartbeat: Heartbeat | None = None
    heard_s: float = -math.inf
    card: Card | None = None
    """As it was published. The rig's calibration of it takes the place of its own in `params`."""
    card_hashes: tuple[str, ...] = ()
    """Its card's, then those of the cards before it that differ only in their calibration."""
    card_problem: str = ""
    params: ExpertParams | None = None
    instances: list[str] = field(default_factory=list)
    """The last few processes that used this name, oldest first."""
    duplicate_heard_s: float = -math.inf
    arrivals: Arrivals = field(default_factory=Arrivals)
    """Of its tensors, whatever became of them, and across its restarts."""
    replaced_s: float = -math.inf
    """When others last served its camera while it was late."""
    counters: ExpertCounters = field(default_factory=ExpertCounters)

    def on_tensor(self, stamped: StampedTensor) -> None:
        self.arrivals.add(stamped.arrival_s)
        self.counters.uncompared = stamped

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
    def has_its_card(self) -> bool:
        """Whether the card that its heartbeat names has come."""
        return self.heartbeat is not None and self.heartbeat.card_hash in self.card_hashes


class Failover:
    """When an expert yields its cameras to those that stand by, and when it gets them back."""

    def __init__(self, experts: Mapping[str, TrackedExpert], max_age_s: float) -> None:
        self._experts, self._max_age_s = experts, max_age_s

    def steadiness(self, name: str, now_s: float) -> Steadiness:
        expert = self._experts[name]
        if self._late_at_s(expert) <= now_s:
            return Steadiness.LATE
        proven = now_s - expert.replaced_s >= max(_STEADY_AFTER_S, 2 * self._period_s(expert))
        return Steadiness.STEADY if proven else Steadiness.RETURNING

    def next_late_s(self, now_s: float) -> float:
        """When the next expert will be late, unless its tensor comes first."""
        times_s = map(self._late_at_s, self._experts.values())
        return min((at_s for at_s in times_s if at_s > now_s), default=math.inf)

    def on_passed_over(self, names: Iterable[str], now_s: float) -> None:
        """Those of them that are late must prove steady before they serve again."""
        for expert in (self._experts[name] for name in names):
            if self._late_at_s(expert) <= now_s:
                expert.replaced_s = now_s

    def _late_at_s(self, expert: TrackedExpert) -> float:
        return expert.arrivals.last_s + longest_silence_s(self._period_s(expert))

    def _period_s(self, expert: TrackedExpert) -> float:
        """A slow network is the user's choice. A camera that slows to a crawl is failing."""
        fastest_s = min(one.arrivals.period_s or math.inf for one in self._experts.values())
        longest_s = max(self._max_age_s, 2 * expert.work_s, 2 * fastest_s)
        return min(expert.arrivals.period_s or ASSUMED_PERIOD_S + expert.work_s, longest_s)


class Roster:
    def __init__(
        self, classes: Sequence[str], expected: Sequence[str], settings: FusionSettings
    ) -> None:
        """`expected` names the rig's experts, the reference first."""
        self._classes, self._expected, self._settings = classes, list(expected), settings
        self._joint: JointCalibration | None = None
        self.experts = {name: TrackedExpert() for name in expected}

    def recalibrate(self, joint: JointCalibration | None) -> None:
        """The rig's calibration of an expert counts, whichever rig or host that runs from."""
        self._joint = joint
        for name, expert in self.experts.items():
            if expert.card:
                expert.params = self._params(name, expert.card)

    def on_heartbeat(self, heartbeat: Heartbeat, now_s: float) -> bool:
        """Returns True if this is the first heartbeat of a new process."""
        if heartbeat.name not in self.experts:
            if len(self.experts) >= MAX_KNOWN:
                raise MessageError(f"heartbeats name over {MAX_KNOWN} experts; stop some of them")
            self.experts[heartbeat.name] = TrackedExpert()
        expert = self.experts[heartbeat.name]
        new = heartbeat.instance not in expert.instances
        if new:
            expert.instances = [*expert.instances[-3:], heartbeat.instance]
        if heartbeat.instance != expert.instances[-1] and self._is_heard(expert.heard_s, now_s):
            # A restarted expert's old process is silent. One that goes on is a duplicate.
            expert.duplicate_heard_s = now_s
            return new
        expert.instances.remove(heartbeat.instance)
        expert.instances.append(heartbeat.instance)
        expert.heartbeat, expert.heard_s = heartbeat, now_s
        if expert.params and expert.params.cameras != expert.cameras:
            expert.params = replace(expert.params, cameras=expert.cameras)
        return new

    def on_card(self, name: str, text: str) -> bool:
        """Returns True if more than the calibration is new. A bad card changes nothing else."""
        expert, digest = self.experts[name], card_hash(text)
        if expert.card_hashes[:1] == (digest,):
            return False
        try:
            card = card_from_json(text)
            expert.params = self._params(name, card)
        except MessageError as error:
            expert.card_problem = str(error)
            raise
        except ValueError as error:
            expert.card_problem = f"has other classes: it {error}; map them onto the rig's"
            raise MessageError(expert.card_problem) from error
        only_recalibrated = expert.card is not None and card.recalibrates(expert.card)
        former = expert.card_hashes[:_CARDS_KEPT] if only_recalibrated else ()
        expert.card, expert.card_hashes, expert.card_problem = card, (digest, *former), ""
        return not only_recalibrated

    def prune(self, now_s: float) -> list[str]:
        """Forgets, and returns, the experts outside the rig that have long been dead."""
        gone = [
            name
            for name, expert in self.experts.items()
            if name not in self._expected and now_s - expert.heard_s > _FORGET_AFTER_S
        ]
        for name in gone:
            del self.experts[name]
        return gone

    def states(self, now_s: float) -> dict[str, ExpertState]:
        """By their heartbeats and cards alone, in the order in which they may lead."""
        names = [*self._expected, *sorted(self.experts.keys() - self._expected)]
        return {name: self._state(self.experts[name], now_s) for name in names}

    def params(self) -> dict[str, ExpertParams]:
        return {name: expert.params for name, expert in self.experts.items() if expert.params}

    def _params(self, name: str, card: Card) -> ExpertParams:
        with suppress(ValueError):  # Its card lists other classes than when it was calibrated.
            card = self._joint.applied_to(name, card) if self._joint else card
        return ExpertParams.of(name, card, self._classes, self.experts[name].cameras)

    def _state(self, expert: TrackedExpert, now_s: float) -> ExpertState:
        heartbeat = expert.heartbeat
        if heartbeat is None:
            return ExpertState("absent", "no heartbeat yet; start this expert")
        if not self._is_heard(expert.heard_s, now_s):
            silent_s = now_s - expert.heard_s
            return ExpertState("dead", f"no heartbeat for {silent_s:.0f} s; restart this expert")
        if self._is_heard(expert.duplicate_heard_s, now_s):
            return ExpertState("duplicate", "two experts use this name; rename or stop one")
        if not expert.has_its_card:
            if expert.card_problem:
                return ExpertState("refused", expert.card_problem)
            return ExpertState("no card", "the card that its heartbeat names has not arrived")
        if heartbeat.state == "ok" and (mover := self._moves_without(heartbeat, now_s)):
            fix = "restart the driver, or for a still image set tolerate: [frozen] for this expert"
            return ExpertState("blind", f"frozen: no pixel changed while {mover} moved; {fix}")
        return ExpertState(heartbeat.state, heartbeat.cause)

    def _moves_without(self, still: Heartbeat, now_s: float) -> str:
        """An expert whose scene has moved since this one's image last changed."""
        if still.still_since_ns is None:
            return ""
        for name, expert in self.experts.items():
            if other := expert.heartbeat:
                live = other.state == "ok" and self._is_heard(expert.heard_s, now_s)
                moved_ns = other.last_stamp_ns if other.moved_ns is None else other.moved_ns
                since = moved_ns - still.still_since_ns > 1e9 * self._settings.max_age_s
                if since or (live and other.moved_ns is None):
                    return name
        return ""

    def _is_heard(self, heard_s: float, now_s: float) -> bool:
        return now_s - heard_s <= self._settings.heartbeat_timeout_s
