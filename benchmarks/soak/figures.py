"""Availability, gaps and memory growth, from what a soak recorded."""

import bisect
import statistics
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Any, NamedTuple

Life = list[tuple[float, float]]
"""One process's time and resident megabytes, once a second."""

_SETTLING_SAMPLES, _WINDOW = 60, 30
_HALF = 0.55


class Tick(NamedTuple):
    """A frame of the fastest camera."""

    stamp_ns: int
    period_s: float | None
    """Of the fastest camera with a healthy expert. None if there is none."""


def availability(
    ticks: Sequence[Tick], labels: Sequence[tuple[int, int]], in_time_s: float
) -> dict[str, Any]:
    """`labels` are (stamp, arrival). A frame is served by prompt ones within half a period."""
    prompt_ns = sorted(stamp for stamp, arrival in labels if arrival - stamp <= 1e9 * in_time_s)
    arrivals_ns = sorted(arrival for _, arrival in labels)

    def between(times_ns: list[int], start_ns: float, end_ns: float) -> list[int]:
        return times_ns[bisect.bisect_left(times_ns, start_ns) : bisect.bisect(times_ns, end_ns)]

    due = [(tick.stamp_ns, 1e9 * _HALF * tick.period_s) for tick in ticks if tick.period_s]
    served = sum(bool(between(prompt_ns, at - reach, at + reach)) for at, reach in due)
    gaps_ns = [0]
    for healthy, group in groupby(ticks, key=lambda tick: tick.period_s is not None):
        if healthy:
            start_ns, *_, end_ns = 2 * [tick.stamp_ns for tick in group]
            times_ns = [start_ns, *between(arrivals_ns, start_ns, end_ns), end_ns]
            gaps_ns += [later - earlier for earlier, later in pairwise(times_ns)]
    return {
        "frames": len(ticks),
        "frames_with_a_healthy_expert": len(due),
        "frames_without_labels": len(due) - served,
        "availability_percent": round(100 * served / max(len(due), 1), 3),
        "longest_gap_s": round(max(gaps_ns) / 1e9, 3),
    }


def growth(lives: Mapping[tuple[str, int], Life]) -> dict[str, dict[str, float]]:
    """By node, of its longest-lived process: from its second minute to its end."""
    figures = {}
    for (name, _), life in sorted(lives.items(), key=lambda entry: len(entry[1])):
        if len(sizes_mb := [size_mb for _, size_mb in life[_SETTLING_SAMPLES:]]) >= 2 * _WINDOW:
            first, last = map(statistics.median, (sizes_mb[:_WINDOW], sizes_mb[-_WINDOW:]))
            figures[name] = {
                "minutes": round((life[-1][0] - life[0][0]) / 60, 1),
                "first_mb": round(first, 1),
                "last_mb": round(last, 1),
                "growth_percent": round(100 * (last / first - 1), 2),
            }
    return figures
