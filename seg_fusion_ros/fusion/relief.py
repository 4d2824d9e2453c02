"""When an expert yields its cameras to those that stand by, and when it gets them back."""

import math
from collections.abc import Iterable, Mapping
from enum import IntEnum

from seg_fusion_ros.fusion.record import Record

_ASSUMED_INTERVAL_S, _SLACK, _MIN_SLACK_S = 0.1, 0.75, 0.02
_STEADY_AFTER_S = 0.5


class Rhythm(IntEnum):
    """The lower, the better an expert's claim to a shared camera."""

    STEADY = 0
    RETURNING = 1
    """So that a camera which loses frames does not make the labels flap between networks."""
    LAPSED = 2


class Relief:
    """How each expert's tensors flow, at one instant."""

    def __init__(
        self,
        records: Mapping[str, Record],
        work_s: Mapping[str, float],
        max_age_s: float,
        now_s: float,
    ) -> None:
        """`work_s` is each expert's time per inference."""
        self.rhythms: dict[str, Rhythm] = {}
        self.wake_s = math.inf
        """When the next expert will lapse."""
        self._records, self._now_s = records, now_s
        intervals_s = {name: records[name].interval_s for name in work_s}
        fastest_s = min(filter(None, intervals_s.values()), default=math.inf)
        for name, usual_s in intervals_s.items():
            record = records[name]
            # A slow network is the user's choice. A camera that slows to a crawl is failing.
            longest_s = max(max_age_s, 2 * work_s[name], 2 * fastest_s)
            interval_s = min(usual_s or _ASSUMED_INTERVAL_S + work_s[name], longest_s)
            last_s = record.arrivals_s[-1] if record.arrivals_s else -math.inf
            lapse_s = last_s + interval_s + max(_SLACK * interval_s, _MIN_SLACK_S)
            if lapse_s <= now_s:
                self.rhythms[name] = Rhythm.LAPSED
                continue
            self.wake_s = min(self.wake_s, lapse_s)
            if now_s - record.relieved_s < max(_STEADY_AFTER_S, 2 * interval_s):
                self.rhythms[name] = Rhythm.RETURNING
            else:
                self.rhythms[name] = Rhythm.STEADY

    def remember(self, passed_over: Iterable[str]) -> None:
        """Those of them that have lapsed must prove steady before they serve again."""
        for name in passed_over:
            if self.rhythms[name] == Rhythm.LAPSED:
                self._records[name].relieved_s = self._now_s
