"""Groups the experts' answers into frames, and never waits for a dead expert.

Stamps decide what belongs together. Arrival times, on a monotonic clock, decide how long to wait.
"""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Protocol

from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor, Stream

_SLACK_PERIODS = 0.75  # With the period itself, a death costs under two periods plus the lateness.
_MIN_SLACK_S = 0.01
_ASSUMED_PERIOD_S = 0.1
_SLOWER = 1.25  # A stream is a slow one when its period is this many times the leader's.
_OTHER_CLOCK_S = 0.5
_RECOVERY, _RECOVERY_FRAMES = 0.85, 4
"""A limit is this much stricter for a stream that has broken it, so that the lead cannot flap."""
_SLOWEST_CAMERA_S, _SLOWEST_NETWORK_S = 0.26, 0.5
"""The longest intervals at which a stream sets the pace for a faster one."""
_MARGIN = 0.9  # Of what closes the locks.


@dataclass(frozen=True)
class Match:
    lead: StampedTensor
    """The answer that gives the frame its stamp."""
    answers: tuple[StampedTensor, ...]


class Synchroniser(Protocol):
    """`live` lists the experts to fuse, in the order in which they may lead."""

    def add(self, answer: StampedTensor) -> bool:
        """Returns False if an answer was dropped because its stamp is out of order."""

    def forget(self, expert: str) -> None: ...

    def poll(self, live: Sequence[str], now_s: float) -> Match | float:
        """A frame, or the time at which to ask again if nothing arrives (it may be infinite)."""


class DeadlineSynchroniser:
    def __init__(self, settings: FusionSettings) -> None:
        self._settings = settings
        self._streams: dict[str, Stream] = {}
        self._leader = ""
        self._last: StampedTensor | None = None
        self._sent_s = -math.inf
        self._awaited: StampedTensor | None = None
        """The oldest frame that waited for a partner while there was nothing else to fuse."""

    def add(self, answer: StampedTensor) -> bool:
        stream = self._streams.setdefault(answer.expert, Stream())
        in_order = stream.add(answer)
        self._jump_together(answer)
        if stream.held:
            return in_order
        recent = list(stream.answers)[-_RECOVERY_FRAMES:]
        unexplained_s = [one.age_s - 2 * one.work_s - one.delay_s for one in recent]
        stream.late = _exceeds(unexplained_s, self._settings.max_wait_s, stream.late)
        ages_s = [abs(one.age_s) for one in recent]
        stream.stale = _exceeds(ages_s, _MARGIN * self._settings.stale_s, stream.stale)
        return in_order

    def forget(self, expert: str) -> None:
        self._streams.pop(expert, None)

    def poll(self, live: Sequence[str], now_s: float) -> Match | float:
        streams = {name: self._streams[name] for name in live if name in self._streams}
        if not streams:
            return math.inf
        wake_s = self._elect(streams, now_s)
        leader = streams[self._leader]
        followers = [stream for stream in streams.values() if stream is not leader]

        unsent = list(takewhile(lambda a: self._is_unsent(a, now_s), reversed(leader.answers)))
        due_s = {
            lead: {f: due for f in followers if (due := self._deadline_s(f, leader, lead))}
            for lead in unsent
        }
        holds_s = [self._hold_s(f, leader, lead) for f in followers for lead in unsent]
        deadlines_s = {
            lead: max([max(own.values(), default=now_s), *holds_s]) for lead, own in due_s.items()
        }
        if (lead := next((a for a in unsent if deadlines_s[a] <= now_s), None)) is None:
            self._awaited = unsent[-1] if unsent else None
            return min([wake_s, *deadlines_s.values()])
        # The newest that is ready goes, since older ones would only add delay. A frame that we
        # held back ourselves, for a partner or after a jump, is not skipped for that.
        held_back = [
            a for a in unsent[unsent.index(lead) :] if a in (leader.opening, self._awaited)
        ]
        lead = held_back[-1] if held_back else lead
        for follower in due_s[lead]:
            follower.overdue |= deadlines_s[lead] <= now_s
        self._last, self._sent_s = lead, now_s
        partners = (self._partner(follower, leader, lead) for follower in followers)
        return Match(lead, (lead, *filter(None, partners)))

    def _jump_together(self, answer: StampedTensor) -> None:
        """A jump is believed without waiting for the next frame if another camera bears it out."""

        def witnesses(held: StampedTensor) -> Iterator[Stream]:
            for name, stream in self._streams.items():
                newest = (stream.held or stream.answers)[-1]
                recent = answer.arrival_s - newest.arrival_s <= self._settings.max_age_s
                near = abs(newest.lag_s - held.lag_s) <= self._settings.max_wait_s
                if name != held.expert and recent and near:
                    yield stream

        def has_just_jumped(stream: Stream) -> bool:
            since_s = answer.arrival_s - stream.opening.arrival_s if stream.opening else math.inf
            return since_s <= self._settings.overdue_s

        for stream in self._streams.values():
            if stream.held and stream.held[0].stamp_ns != stream.answers[-1].stamp_ns:
                others = list(witnesses(stream.held[0]))
                if others and (stream.holds_a_far_stamp() or any(map(has_just_jumped, others))):
                    stream.jump()

    def _elect(self, streams: dict[str, Stream], now_s: float) -> float:
        """The first stream that is fresh and keeps its rhythm leads. Returns when it will lapse."""
        fresh = [one for one in streams.values() if not one.stale] or streams.values()
        fastest_s = min(one.interval_s or math.inf for one in fresh)

        def faults(name: str) -> tuple[bool, ...]:
            stream = streams[name]
            return stream.stale, self._is_too_slow(name, fastest_s), stream.late

        for name in sorted(streams, key=faults):
            stream = streams[name]
            interval_s = max(stream.interval_s or 0.0, min(_period_s(stream), _ASSUMED_PERIOD_S))
            lapse_s = stream.answers[-1].arrival_s + interval_s + self._slack_s(stream)
            if now_s < lapse_s:
                self._leader = name
                return lapse_s
        if self._leader not in streams:
            self._leader = next(iter(streams))
        return math.inf

    def _is_too_slow(self, name: str, fastest_s: float) -> bool:
        """A slow network is the user's choice, so it may be slower than a camera."""
        stream = self._streams[name]
        own_pace_s = min(1.5 * stream.answers[-1].work_s, _SLOWEST_NETWORK_S)
        limit_s = min(max(_SLOWEST_CAMERA_S, own_pace_s), _MARGIN * self._settings.silent_s)
        limit_s = max(limit_s, _SLOWER * fastest_s)
        return (stream.interval_s or 0.0) > limit_s * (1 if name == self._leader else _RECOVERY)

    def _is_unsent(self, lead: StampedTensor, now_s: float) -> bool:
        if now_s - lead.arrival_s > self._settings.overdue_s:
            return False
        if self._last is None:
            return True
        if lead.expert == self._last.expert:
            return lead is not self._last and lead.arrival_s >= self._last.arrival_s
        # A new leader must not go back in time, but a clock that is far off must not silence it.
        behind_s = (self._last.stamp_ns - lead.stamp_ns) / 1e9
        other_clock = behind_s > _OTHER_CLOCK_S + 2 * lead.work_s
        return behind_s < 0 or (other_clock and lead.arrival_s > self._sent_s)

    def _deadline_s(self, follower: Stream, leader: Stream, lead: StampedTensor) -> float | None:
        """Until when to wait for the follower's answer to this frame; None if none is expected."""
        if lead is leader.opening and not follower.overdue:
            # It may be about to jump too, and its old stamps say nothing of that.
            off_s = abs(follower.answers[-1].lag_s - lead.lag_s)
            if off_s > self._settings.max_wait_s:
                return lead.arrival_s + self._slack_s(leader)
        period_s = follower.period_s or _period_s(leader)
        newest_s = (follower.answers[-1].stamp_ns - lead.stamp_ns) / 1e9
        next_s = newest_s + period_s
        if follower.overdue or next_s > min(period_s, _period_s(leader)) / 2:
            return None
        patience_s = self._settings.max_wait_s
        if _is_slower(follower, leader):
            patience_s = min(patience_s, _period_s(leader))  # Its last tensor can serve instead.
        lateness_s = sorted(recent_s := follower.lateness_s(leader))
        if max(lateness_s[(len(lateness_s) - 1) // 2], recent_s[-1]) > patience_s:
            return None
        # The second worst, so that a single hiccup does not slow the reaction to a death.
        usual_s = max(lateness_s[-2:][0], 0.0) + max(next_s, 0.0)
        return lead.arrival_s + min(usual_s + self._slack_s(leader), patience_s)

    def _hold_s(self, follower: Stream, leader: Stream, lead: StampedTensor) -> float:
        """Until when this frame, and those after it, wait for a slow follower's next answer.

        That may be too old to serve by the time that it comes. So the last frame that it can
        serve waits for it, if that takes no longer than `max_wait_s`.
        """
        if not _is_slower(follower, leader):
            return -math.inf
        next_s = (follower.answers[-1].stamp_ns - lead.stamp_ns) / 1e9 + _period_s(follower)
        if not 0 <= next_s + self._settings.max_age_s < _period_s(leader):
            return -math.inf
        wait_s = statistics.median_low(follower.lateness_s(leader)) + next_s
        if not 0 < wait_s <= self._settings.max_wait_s:
            return -math.inf
        return lead.arrival_s + min(wait_s + self._slack_s(leader), self._settings.max_wait_s)

    def _partner(
        self, follower: Stream, leader: Stream, lead: StampedTensor
    ) -> StampedTensor | None:
        """The follower's answer nearest to the frame, if it is near enough to serve."""
        # A leader that seems this late may have an early clock, and then shows another moment.
        excused_s = self._settings.max_wait_s + 2 * lead.work_s + lead.delay_s
        if statistics.median_low(leader.lateness_s(follower)) > excused_s:
            return None
        answer = follower.nearest(lead.stamp_ns)
        tolerance_s = max(self._settings.max_skew_s, (follower.period_s or 0.0) / 2)
        if _is_slower(follower, leader):
            tolerance_s = math.inf
        skew_s = abs(answer.stamp_ns - lead.stamp_ns) / 1e9
        return answer if skew_s <= min(tolerance_s, self._settings.max_age_s) else None

    def _slack_s(self, stream: Stream) -> float:
        return min(max(_SLACK_PERIODS * _period_s(stream), _MIN_SLACK_S), self._settings.max_wait_s)


def _exceeds(recent: Sequence[float], limit: float, before: bool) -> bool:
    return max(recent) > _RECOVERY * limit if before else recent[-1] > limit


def _period_s(stream: Stream) -> float:
    return stream.period_s or _ASSUMED_PERIOD_S


def _is_slower(follower: Stream, leader: Stream) -> bool:
    if follower.period_s is None or leader.period_s is None:
        return False
    return follower.period_s > _SLOWER * leader.period_s
