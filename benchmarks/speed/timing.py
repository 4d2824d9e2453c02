"""Times several pieces of work against each other."""

import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

Key = TypeVar("Key", bound=Hashable)
Work = Callable[[int], object]
"""Takes the number of its run, to choose an input by."""

_TURN_S = 0.04


class Timing(NamedTuple):
    median_ms: float
    p95_ms: float

    @staticmethod
    def of(samples_s: Sequence[float]) -> "Timing":
        return Timing(*(round(1000 * float(s), 3) for s in np.percentile(samples_s, (50, 95))))

    def speedup_over(self, baseline: "Timing") -> dict[str, float]:
        return {
            "median": round(baseline.median_ms / self.median_ms, 2),
            "p95": round(baseline.p95_ms / self.p95_ms, 2),
        }


def take_turns(works: Mapping[Key, Work], rounds: int) -> dict[Key, Timing]:
    """In turns, so that a busy spell of the machine touches all alike."""
    samples_s: dict[Key, list[float]] = {key: [] for key in works}
    for work in works.values():
        work(0)
    for _ in range(rounds):
        for key, work in works.items():
            own, turn_s = samples_s[key], time.perf_counter()
            while (start_s := time.perf_counter()) < turn_s + _TURN_S:
                work(len(own))
                own.append(time.perf_counter() - start_s)
    return {key: Timing.of(own) for key, own in samples_s.items()}
