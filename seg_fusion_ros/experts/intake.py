"""Puts the frames of an expert's cameras together, by their stamps."""

import statistics
from collections import deque
from itertools import pairwise
from typing import Generic, TypeVar

Frame = TypeVar("Frame")

_WAITING = 16
_HALF_PERIOD = 0.55  # Just over half, since stamps jitter.


class Intake(Generic[Frame]):
    """Each frame is used at most once, so the sets come at the slowest camera's rate."""

    def __init__(self, cameras: int, max_skew_s: float, max_wait_s: float) -> None:
        self._max_skew_s, self._max_wait_s = max_skew_s, max_wait_s
        self._stamps_ns: list[deque[int]] = [deque(maxlen=9) for _ in range(cameras)]
        self._waiting: list[deque[tuple[int, float, Frame]]] = [
            deque(maxlen=_WAITING) for _ in range(cameras)
        ]

    def add(self, camera: int, stamp_ns: int, frame: Frame, now_s: float) -> list[Frame] | None:
        """One frame per camera, if this one completes a set."""
        self._stamps_ns[camera].append(stamp_ns)
        self._waiting[camera].append((stamp_ns, now_s, frame))
        places, tolerance_ns = [], 1e9 * self._tolerance_s()
        for own, waiting in enumerate(self._waiting):
            # A camera that falls behind must not drag the labels along: others can take over.
            while waiting and now_s - waiting[0][1] > self._max_wait_s:
                waiting.popleft()
            skews_ns = [abs(entry[0] - stamp_ns) for entry in waiting]
            if not waiting or min(skews_ns) > tolerance_ns:
                return None
            places.append(len(waiting) - 1 if own == camera else skews_ns.index(min(skews_ns)))
        return [
            [waiting.popleft() for _ in range(place + 1)][-1][2]
            for waiting, place in zip(self._waiting, places, strict=True)
        ]

    def _tolerance_s(self) -> float:
        """Within half a period, or one lost frame would pair each later one with its neighbour."""
        steps_ns = ([b - a for a, b in pairwise(own) if b > a] for own in self._stamps_ns)
        periods_s = [statistics.median_low(steps) / 1e9 for steps in steps_ns if steps]
        return min([self._max_skew_s, *(_HALF_PERIOD * period_s for period_s in periods_s)])
