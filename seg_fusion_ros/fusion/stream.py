"""Each expert's recent tensors, and what their stamps and arrival times say of it.

This is where fusion decides that an expert is late, slow or stale, and that its clock has jumped.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from seg_fusion_ros.experts.tensor import Tensor, Variance
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.timing import ASSUMED_PERIOD_S, period_of, wait_s

HISTORY = 16
_SLOWER = 1.25  # A stream is slower than another when its period is this many times as long.
_SLOWEST_CAMERA_S, _SLOWEST_NETWORK_S = 0.26, 0.5
"""The longest periods at which a stream sets the pace for a faster one."""
_RECOVERY, _RECOVERY_FRAMES = 0.85, 4
"""A limit is this much stricter for a stream that has broken it, so that the lead cannot flap."""
_LOCK_MARGIN = 0.9  # Of what closes the locks.
_LEAP_S, _FAR_BACK_S, _REORDERED_FRAMES = 0.2, 1.0, 2


@dataclass(frozen=True, eq=False)
class StampedTensor:
    """One tensor of one expert, in the rig's class order."""

    expert: str
    stamp_ns: int
    arrival_s: float
    tensor: Tensor
    age_s: float = 0.0
    """How old its stamp was on arrival, by the fusion node's clock."""
    work_s: float = 0.0
    """How long its expert usually takes for one."""
    variance: Variance | None = None
    delay_s: float = 0.0
    """Its camera's stated delay."""

    @property
    def lag_s(self) -> float:
        """Arrival less stamp. They are on two clocks, so only differences of it mean anything."""
        return self.arrival_s - self.stamp_ns / 1e9

    @property
    def camera_lag_s(self) -> float:
        """The part of it that neither its expert's work nor a stated delay explains."""
        return self.lag_s - self.work_s - self.delay_s


class Stream:
    def __init__(self, settings: FusionSettings) -> None:
        self._settings = settings
        self.tensors: deque[StampedTensor] = deque(maxlen=HISTORY)
        """In stamp order."""
        self.period_s: float | None = None
        """Between stamps."""
        self.interval_s: float | None = None
        """Between arrivals. It differs from the period in a bag played at another speed."""
        self.missed_deadline = False
        """It has sent nothing since, so nobody waits for it."""
        self.delayed = False
        """Its camera's frames arrive later than others may wait for them."""
        self.stale = False
        """Its tensors are too old on arrival to open the locks."""
        self.held: list[StampedTensor] = []
        """Their stamps go back or leap ahead. Only what follows tells a jump from a wild stamp."""
        self.first_after_jump: StampedTensor | None = None

    @property
    def newest(self) -> StampedTensor:
        return self.tensors[-1]

    @property
    def assumed_period_s(self) -> float:
        return self.period_s or ASSUMED_PERIOD_S

    @property
    def slack_s(self) -> float:
        """How long past its usual time one of its frames is awaited."""
        return wait_s(self.assumed_period_s, self._settings.max_wait_s)

    @property
    def late_at_s(self) -> float:
        """When it is too late to lead, unless another tensor comes first."""
        interval_s = max(self.interval_s or 0.0, min(self.assumed_period_s, ASSUMED_PERIOD_S))
        return self.newest.arrival_s + interval_s + self.slack_s

    def is_slower_than(self, other: "Stream") -> bool:
        return bool(self.period_s and other.period_s and self.period_s > _SLOWER * other.period_s)

    def is_too_slow_to_lead(self, fastest_s: float, leads_now: bool) -> bool:
        """A slow network is the user's choice, so it may be slower than a camera."""
        own_pace_s = min(1.5 * self.newest.work_s, _SLOWEST_NETWORK_S)
        limit_s = min(max(_SLOWEST_CAMERA_S, own_pace_s), _LOCK_MARGIN * self._settings.silent_s)
        limit_s = max(limit_s, _SLOWER * fastest_s)
        return (self.interval_s or 0.0) > limit_s * (1 if leads_now else _RECOVERY)

    def lateness_s(self, other: "Stream") -> list[float]:
        """How much longer than `other` each of this stream's recent tensors took to arrive."""
        origin_ns = other.tensors[0].stamp_ns
        stamps_s, lags_s = other._lags_s(origin_ns)
        own_stamps_s, own_lags_s = self._lags_s(origin_ns)
        return list(map(float, own_lags_s - np.interp(own_stamps_s, stamps_s, lags_s)))

    def nearest(self, stamp_ns: int) -> StampedTensor:
        return min(self.tensors, key=lambda one: abs(one.stamp_ns - stamp_ns))

    def add(self, stamped: StampedTensor) -> bool:
        """Returns False if this shows that the held tensors were strays, which are dropped."""
        held, self.held = self.held, []
        if not self.tensors or self._follows(stamped):
            self._append([stamped])
            return not held
        goes_on = bool(held) and stamped.stamp_ns > held[-1].stamp_ns
        self.held = [*held, stamped] if goes_on else [stamped]
        first_ns, known_ns = self.held[0].stamp_ns, [old.stamp_ns for old in self.tensors]
        replayed = first_ns in known_ns or first_ns < known_ns[0]
        if len(self.held) > (1 if replayed or self.holds_a_far_stamp() else _REORDERED_FRAMES):
            self.jump()
        return goes_on or not held

    def holds_a_far_stamp(self) -> bool:
        """One that no reordering of frames explains. It must hold a tensor."""
        return not 0 <= (self.newest.stamp_ns - self.held[0].stamp_ns) / 1e9 <= _FAR_BACK_S

    def jump(self) -> None:
        """Believes the held tensors, as when a bag starts again. The history starts with them."""
        held, self.held, self.first_after_jump = self.held, [], self.held[0]
        self.tensors.clear()
        self._append(held)

    def _follows(self, stamped: StampedTensor) -> bool:
        """Whether its stamp is ahead, and by no more than the time that has passed allows."""
        allowed_s = _LEAP_S + 2 * (self.period_s or _FAR_BACK_S)
        leaps = stamped.lag_s < min(old.lag_s for old in self.tensors) - allowed_s
        return stamped.stamp_ns > self.newest.stamp_ns and not leaps

    def _append(self, tensors: Iterable[StampedTensor]) -> None:
        self.tensors.extend(tensors)
        self.missed_deadline = False
        if period_ns := period_of(one.stamp_ns for one in self.tensors):
            self.period_s = period_ns / 1e9
            self.interval_s = period_of(one.arrival_s for one in self.tensors)
        recent, settings = list(self.tensors)[-_RECOVERY_FRAMES:], self._settings
        unexplained_s = [one.age_s - 2 * one.work_s - one.delay_s for one in recent]
        self.delayed = _exceeds(unexplained_s, settings.max_wait_s, self.delayed)
        ages_s = [abs(one.age_s) for one in recent]
        self.stale = _exceeds(ages_s, _LOCK_MARGIN * settings.stale_s, self.stale)

    def _lags_s(self, origin_ns: int) -> tuple[list[float], list[float]]:
        stamps_s = [(one.stamp_ns - origin_ns) / 1e9 for one in self.tensors]
        return stamps_s, [t.arrival_s - s for t, s in zip(self.tensors, stamps_s, strict=True)]


class Streams(dict[str, Stream]):
    """By expert, of those that have sent a tensor."""

    def __init__(self, settings: FusionSettings) -> None:
        self._settings = settings

    def of(self, experts: Iterable[str]) -> dict[str, Stream]:
        return {name: self[name] for name in experts if name in self}

    def add(self, stamped: StampedTensor) -> bool:
        """Returns False if a tensor was dropped because its stamp is out of order."""
        if stamped.expert not in self:
            self[stamped.expert] = Stream(self._settings)
        in_order = self[stamped.expert].add(stamped)
        for stream in self.values():
            if self._jump_is_confirmed(stream, stamped.arrival_s):
                stream.jump()
        return in_order

    def _jump_is_confirmed(self, stream: Stream, now_s: float) -> bool:
        """Another camera can confirm a jump, which saves waiting for the next frame."""
        if not stream.held or stream.held[0].stamp_ns == stream.newest.stamp_ns:
            return False
        jumps = [other.first_after_jump for other in self._agreeing_with(stream.held[0], now_s)]
        just_jumped = any(
            one and now_s - one.arrival_s <= self._settings.overdue_s for one in jumps
        )
        return just_jumped or (bool(jumps) and stream.holds_a_far_stamp())

    def _agreeing_with(self, held: StampedTensor, now_s: float) -> Iterator[Stream]:
        """The other streams whose newest stamps are on its clock."""
        for name, stream in self.items():
            last = (stream.held or stream.tensors)[-1]
            recent = now_s - last.arrival_s <= self._settings.max_age_s
            near = abs(last.lag_s - held.lag_s) <= self._settings.max_wait_s
            if name != held.expert and recent and near:
                yield stream


def _exceeds(recent: Sequence[float], limit: float, before: bool) -> bool:
    return max(recent) > _RECOVERY * limit if before else recent[-1] > limit
