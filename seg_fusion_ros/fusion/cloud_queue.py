"""Holds frames back until their depth has come, and chooses the one for the next cloud."""

import math
from collections import deque
from typing import Generic, NamedTuple, TypeVar

from seg_fusion_ros.fusion.settings import FusionSettings

Frame = TypeVar("Frame")
Depth = TypeVar("Depth")

_KEPT = 32  # The labels may come a second after their depth.
_SAME_MOMENT_NS = 10**7
_LONGEST_GAP_S = 2.0


class _Times(NamedTuple):
    stamp_ns: int
    arrival_s: float


class CloudQueue(Generic[Frame, Depth]):
    """Depth may come later and less often than the labels, so the newest frame may have none."""

    def __init__(self, settings: FusionSettings) -> None:
        self._settings, self._skew_ns = settings, 1e9 * settings.max_skew_s
        self._frames: deque[tuple[_Times, Frame]] = deque(maxlen=_KEPT)
        self._depths: deque[tuple[int, Depth]] = deque(maxlen=_KEPT)
        self._newest_depth = _Times(0, -math.inf)
        self._gap_s = 0.0
        """Before the newest depth."""
        self._lag_ns = 0
        """How far the last frame came behind the depth. Depth is kept only for about that long."""

    def add_frame(self, frame: Frame, stamp_ns: int, now_s: float) -> None:
        self._frames.append((_Times(stamp_ns, now_s), frame))
        self._lag_ns = max(self._newest_depth.stamp_ns - stamp_ns, 0)

    def add_depth(self, depth: Depth, stamp_ns: int, now_s: float) -> None:
        self._depths.append((stamp_ns, depth))
        self._gap_s = min(now_s - self._newest_depth.arrival_s, _LONGEST_GAP_S)
        self._newest_depth = _Times(stamp_ns, now_s)
        oldest_ns = stamp_ns - self._lag_ns - 1e9 * self._settings.max_age_s
        while self._depths and self._depths[0][0] < oldest_ns:
            self._depths.popleft()

    def poll(self, now_s: float) -> tuple[Frame, list[Depth]] | float:
        """A frame and the new depth near it, or the time at which to ask again.

        Of the frames that wait no longer, it is the newest that has depth, or else the newest.
        """
        due_s = [self._due_s(times) for times, _ in self._frames]
        if not (ready := [place for place, at_s in enumerate(due_s) if at_s <= now_s]):
            return min(due_s, default=math.inf)
        chosen = max(ready, key=lambda place: (bool(self._near(self._frames[place][0])), place))
        *_, (times, frame) = [self._frames.popleft() for _ in range(chosen + 1)]
        near = self._near(times)
        ahead = (entry for entry in self._depths if entry[0] - times.stamp_ns > self._skew_ns)
        self._depths = deque(ahead, _KEPT)
        return frame, near

    def _due_s(self, frame: _Times) -> float:
        """A silent camera is not awaited."""
        depth, settings = self._newest_depth, self._settings
        if depth.stamp_ns >= frame.stamp_ns - _SAME_MOMENT_NS:
            return -math.inf
        silent_s = depth.arrival_s + max(settings.max_age_s, 1.5 * self._gap_s)
        return min(frame.arrival_s + settings.max_wait_s, silent_s)

    def _near(self, frame: _Times) -> list[Depth]:
        return [one for at_ns, one in self._depths if abs(at_ns - frame.stamp_ns) <= self._skew_ns]
