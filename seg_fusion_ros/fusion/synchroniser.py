"""Groups the experts' tensors into frames, and never waits for a dead expert.

One stream leads: its tensors give the frames their stamps. Stamps decide what belongs together.
Arrival times, on a monotonic clock, decide how long to wait for the other streams, the followers.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, takewhile
from typing import Protocol

from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor, Stream

_OTHER_CLOCK_S = 0.5


@dataclass(frozen=True)
class Match:
    lead: StampedTensor
    """The tensor that gives the frame its stamp."""
    inputs: tuple[StampedTensor, ...]


class Synchroniser(Protocol):
    wake_s: float
    """After a poll without a frame: when to poll again if nothing arrives. It may be infinite."""

    def poll(self, live: Mapping[str, Stream], now_s: float) -> Match | None:
        """The next frame. `live` has the experts to fuse, in the order in which they may lead."""


class DeadlineSynchroniser:
    def __init__(self, settings: FusionSettings) -> None:
        self.wake_s = math.inf
        self._settings = settings
        self._leader = ""
        self._last: StampedTensor | None = None
        self._sent_s = -math.inf
        self._awaited: StampedTensor | None = None
        """The oldest frame that waited for a follower while there was nothing else to fuse."""

    def poll(self, live: Mapping[str, Stream], now_s: float) -> Match | None:
        self.wake_s = math.inf
        if not live:
            return None
        self._leader = self._elect(live, now_s)
        leader = live[self._leader]
        followers = [stream for stream in live.values() if stream is not leader]
        unsent = list(takewhile(lambda one: self._is_unsent(one, now_s), reversed(leader.tensors)))
        due_s = self._due_times(unsent, leader, followers)
        if (lead := self._next_lead(due_s, leader, now_s)) is None:
            self._awaited = unsent[-1] if unsent else None
            later_s = (at_s for at_s in (leader.late_at_s, *due_s.values()) if at_s > now_s)
            self.wake_s = min(later_s, default=math.inf)
            return None
        for follower in followers:
            if due_s[lead] <= now_s and self._deadline_s(follower, leader, lead):
                follower.missed_deadline = True
        self._last, self._sent_s = lead, now_s
        partners = (self._partner(follower, leader, lead) for follower in followers)
        return Match(lead, (lead, *filter(None, partners)))

    def _elect(self, live: Mapping[str, Stream], now_s: float) -> str:
        """The first stream that is not late, and preferably not stale, slow or delayed."""
        fresh = [stream for stream in live.values() if not stream.stale] or live.values()
        fastest_s = min(stream.interval_s or math.inf for stream in fresh)

        def faults(name: str) -> tuple[bool, ...]:
            too_slow = live[name].is_too_slow_to_lead(fastest_s, name == self._leader)
            return live[name].stale, too_slow, live[name].delayed

        on_time = [name for name, stream in live.items() if now_s < stream.late_at_s]
        otherwise = self._leader if self._leader in live else next(iter(live))
        return min(on_time, key=faults, default=otherwise)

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

    def _due_times(
        self, unsent: Sequence[StampedTensor], leader: Stream, followers: Sequence[Stream]
    ) -> dict[StampedTensor, float]:
        """When each unsent frame waits no longer, the newest first."""
        holds_s = [self._hold_s(one, leader, lead) for one in followers for lead in unsent]
        due_s = {}
        for lead in unsent:
            deadlines_s = filter(None, (self._deadline_s(one, leader, lead) for one in followers))
            due_s[lead] = max([*deadlines_s, *holds_s], default=-math.inf)
        return due_s

    def _next_lead(
        self, due_s: Mapping[StampedTensor, float], leader: Stream, now_s: float
    ) -> StampedTensor | None:
        """The newest that is due, since older ones would only add delay.

        A frame that we held back ourselves, for a follower or after a jump, is not skipped.
        """
        rest = list(dropwhile(lambda lead: due_s[lead] > now_s, due_s))
        held_back = [lead for lead in rest if lead in (leader.first_after_jump, self._awaited)]
        return held_back[-1] if held_back else next(iter(rest), None)

    def _deadline_s(self, follower: Stream, leader: Stream, lead: StampedTensor) -> float | None:
        """Until when to wait for the follower's tensor of this frame; None if none is expected."""
        if follower.missed_deadline:
            return None
        max_wait_s, lead_period_s = self._settings.max_wait_s, leader.assumed_period_s
        if lead is leader.first_after_jump and abs(follower.newest.lag_s - lead.lag_s) > max_wait_s:
            return lead.arrival_s + leader.slack_s  # It may be about to jump too.
        period_s = follower.period_s or lead_period_s
        next_s = (follower.newest.stamp_ns - lead.stamp_ns) / 1e9 + period_s
        if next_s > min(period_s, lead_period_s) / 2:
            return None
        if follower.is_slower_than(leader):
            max_wait_s = min(max_wait_s, lead_period_s)  # Its last tensor can serve instead.
        lateness_s = follower.lateness_s(leader)
        if max(statistics.median_low(lateness_s), lateness_s[-1]) > max_wait_s:
            return None
        # The second worst, so that a single delay does not slow the reaction to a death.
        usual_s = max(sorted(lateness_s)[-2:][0], 0.0) + max(next_s, 0.0)
        return lead.arrival_s + min(usual_s + leader.slack_s, max_wait_s)

    def _hold_s(self, follower: Stream, leader: Stream, lead: StampedTensor) -> float:
        """Until when this frame, and those after it, wait for a slow follower's next tensor.

        That may be too old to serve by the time that it comes. So the last frame that it can
        serve waits for it, if that takes no longer than `max_wait_s`.
        """
        if not follower.is_slower_than(leader):
            return -math.inf
        next_s = (follower.newest.stamp_ns - lead.stamp_ns) / 1e9 + follower.assumed_period_s
        if not 0 <= next_s + self._settings.max_age_s < leader.assumed_period_s:
            return -math.inf
        wait_s = statistics.median_low(follower.lateness_s(leader)) + next_s
        if not 0 < wait_s <= self._settings.max_wait_s:
            return -math.inf
        return lead.arrival_s + min(wait_s + leader.slack_s, self._settings.max_wait_s)

    def _partner(
        self, follower: Stream, leader: Stream, lead: StampedTensor
    ) -> StampedTensor | None:
        """The follower's tensor nearest to the frame, if it is near enough to serve."""
        # A leader that seems this late may have an early clock, and then shows another moment.
        excused_s = self._settings.max_wait_s + 2 * lead.work_s + lead.delay_s
        if statistics.median_low(leader.lateness_s(follower)) > excused_s:
            return None
        nearest = follower.nearest(lead.stamp_ns)
        tolerance_s = max(self._settings.max_skew_s, (follower.period_s or 0.0) / 2)
        if follower.is_slower_than(leader):
            tolerance_s = math.inf
        skew_s = abs(nearest.stamp_ns - lead.stamp_ns) / 1e9
        return nearest if skew_s <= min(tolerance_s, self._settings.max_age_s) else None
