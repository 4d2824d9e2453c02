"""The timing of a stream of messages: its period, when it is late, and its clock's offset."""

import bisect
import math
import statistics
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise

from seg_fusion_ros.sensors.camera import Camera

ASSUMED_PERIOD_S = 0.1
"""Of a stream whose period is not yet known."""
_SLACK_PERIODS = 0.75  # With the period itself, a death costs under two periods.
_MIN_WAIT_S, _MIN_SILENCE_SLACK_S = 0.01, 0.02
_PERIOD_GAPS = 8  # Even, so that messages which come in pairs have as many long gaps as short.
_RECENT_GAPS = 16
_RATE_WINDOW_S = 2.0

_BIN = 8
_LEVELS = 16  # The longest bins span over two hours at 30 Hz.
_OFFSET_SKEWS, _DRIFT_SKEWS = 1.0, 0.3
_USUAL_AGE_S = 0.03
_EVEN_STEP = 0.2  # Of the whole change. A step in load moves one bin, and a drift all of them.

Pair = tuple[float, float]
"""Of this camera, and of the other."""


def period_of(times: Iterable[float]) -> float | None:
    """The median step forward between these times, in their unit."""
    steps = [later - earlier for earlier, later in pairwise(times) if later > earlier]
    return statistics.median_high(steps) if steps else None


def wait_s(period_s: float, longest_s: float) -> float:
    """How long past its usual time a frame waits for a message of a stream with this period."""
    return min(max(_SLACK_PERIODS * period_s, _MIN_WAIT_S), longest_s)


def longest_silence_s(period_s: float, slack_periods: float = _SLACK_PERIODS) -> float:
    """A stream with this period has stopped once it has sent nothing for this long."""
    return period_s + max(slack_periods * period_s, _MIN_SILENCE_SLACK_S)


class Arrivals:
    """When the recent messages of one stream came."""

    def __init__(self) -> None:
        self._times_s: deque[float] = deque(maxlen=512)
        """The newest first."""
        self.last_s = -math.inf
        self.period_s: float | None = None

    def add(self, now_s: float) -> None:
        self._times_s.appendleft(now_s)
        self.last_s, self.period_s = now_s, period_of(self._recent_s(_PERIOD_GAPS))

    def long_gap_s(self, outage_s: float) -> float:
        """The second longest recent gap under `outage_s`. A single long one is an outage too."""
        gaps_s = (later - earlier for earlier, later in pairwise(self._recent_s(_RECENT_GAPS)))
        return sorted([0.0, 0.0, *(gap_s for gap_s in gaps_s if gap_s < outage_s)])[-2]

    def rate_hz(self, now_s: float) -> float:
        """As measured lately, so lost messages lower it."""
        recent_s = [at_s for at_s in self._times_s if now_s - at_s <= _RATE_WINDOW_S]
        span_s = recent_s[0] - recent_s[-1] if recent_s else 0.0
        return (len(recent_s) - 1) / span_s if span_s else 0.0

    def _recent_s(self, gaps: int) -> list[float]:
        return list(islice(self._times_s, gaps + 1))[::-1]


class ClockComparison:
    """How far one camera's clock is from another's, as far as arrival times can show it.

    A frame's lag is its arrival less its stamp. Two cameras' lags differ by their clocks' offset
    plus the difference in their real delays, and nothing in the times alone tells these apart.
    It keeps the last four bins at each of many lengths, so that fast and slow drift both show.
    """

    def __init__(self) -> None:
        self._recent_s: deque[float] = deque(maxlen=2 * _BIN)
        self._levels: list[deque[float]] = [deque(maxlen=4) for _ in range(_LEVELS)]
        self._count = 0
        self._queueing_s: Pair = (0, 0)
        self.blames_other = False
        """Whether the other camera's stamps are the further from the host's clock."""

    def add(self, lag_s: float, ages_s: Pair = (0, 0), queueing_s: Pair = (0, 0)) -> None:
        """By how much one frame's lag exceeds the other camera's, and how old both stamps were.

        `queueing_s` is how long each frame may have waited for a busy network.
        """
        self._queueing_s = queueing_s
        self.blames_other = abs(ages_s[1] - _USUAL_AGE_S) > abs(ages_s[0] - _USUAL_AGE_S)
        self._recent_s.append(lag_s)
        self._count += 1
        for level, bins in enumerate(self._levels):
            if self._count % (_BIN << level):
                break
            if level:
                bins.append(statistics.mean(list(self._levels[level - 1])[-2:]))
            else:
                bins.append(statistics.median(list(self._recent_s)[-_BIN:]))

    @property
    def offset_s(self) -> float | None:
        """What to add to its stamps, if the real delays are equal."""
        return statistics.median(self._recent_s) if len(self._recent_s) >= _BIN // 2 else None

    @property
    def drift_s(self) -> float:
        """The largest steady change in the offset."""
        steady = [0.0]
        for bins in self._levels:
            change_s = bins[-1] - bins[0] if len(bins) == bins.maxlen else 0.0
            if change_s and all((b - a) / change_s >= _EVEN_STEP for a, b in pairwise(bins)):
                steady.append(change_s)
        return max(steady, key=abs)

    def warning(self, own: Camera, other: Camera, max_skew_s: float) -> str:
        """Empty while all is well."""
        if abs(self.drift_s) >= _DRIFT_SKEWS * max_skew_s + sum(self._queueing_s):
            return (
                f"its clock has drifted {-1000 * self.drift_s:+.0f} ms from {other.name}'s, and "
                f"{1000 * max_skew_s:.0f} ms count as one moment; make both drivers stamp by the "
                "host's clock, or give both cameras stamps: arrival"
            )
        offset_s = self.offset_s or 0.0
        if abs(offset_s) - self._queueing_s[int(offset_s < 0)] < _OFFSET_SKEWS * max_skew_s:
            return ""
        blamed, fix_s = (other, -offset_s) if self.blames_other else (own, offset_s)
        return (
            f"its stamps are {-1000 * offset_s:+.0f} ms from {other.name}'s for frames that arrive "
            f"together; if that is a clock, set cameras.{blamed.name}.time_offset_s: "
            f"{blamed.time_offset_s + fix_s:.3f}, or stamps: arrival if it changes with each "
            f"start; if it is a real delay, add it to "
            f"cameras.{(own if offset_s > 0 else other).name}.delay_s"
        )


def compare_clocks(
    frames: Sequence[tuple[int, int]], others: Sequence[tuple[int, int]], delay_s: float
) -> ClockComparison:
    """Of two cameras' (arrival, stamp) in nanoseconds and in order of arrival."""
    comparison = ClockComparison()
    for arrival_ns, stamp_ns in frames:
        other = others[max(bisect.bisect_left(others, (arrival_ns + 1,)) - 1, 0)]
        own_ns, other_ns = arrival_ns - stamp_ns, other[0] - other[1]
        comparison.add((own_ns - other_ns) / 1e9 - delay_s, (own_ns / 1e9, other_ns / 1e9))
    return comparison
