"""The fusion node's bookkeeping about one expert, for the diagnostics and for relief."""

import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from itertools import islice, pairwise

from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.sensors.clocks import ClockWatch

_RATE_WINDOW_S = 2.0
_SHORTEST_WINDOW_S, _LONGEST_WINDOW_S = 1.0, 10.0
_REPORT_FAULT_S = 5.0
_TRANSIT_HEARTBEATS = 6


@dataclass
class Record:
    arrivals_s: deque[float] = field(default_factory=lambda: deque(maxlen=512))
    stamp_ns: int = 0
    untimed: StampedTensor | None = None
    """Its newest tensor, until a frame has compared their clocks."""
    clocks: dict[str, ClockWatch] = field(default_factory=dict)
    """Against each expert that has led."""
    received_tensors: int = 0
    lost_tensors: int = 0
    """That its heartbeats count as sent, and that never came."""
    skew_s: float | None = None
    """Its stamp less the frame's, when it was last fused."""
    frames: deque[tuple[float, bool]] = field(default_factory=lambda: deque(maxlen=512))
    """Since it became live: when each went out, and whether it was fused in it."""
    missed_frames: int = 0
    """Frames that went out without it, although it was live."""
    dropped_messages: int = 0
    relieved_s: float = -math.inf
    """When others last served while its own tensor was overdue."""
    _in_transit: deque[int] = field(default_factory=lambda: deque(maxlen=_TRANSIT_HEARTBEATS))
    _missing: int | None = None
    _fault: str = ""
    _fault_s: float = -math.inf

    def drop(self, cause: str, now_s: float) -> None:
        self.dropped_messages += 1
        self._fault, self._fault_s = cause, now_s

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

    def recent_fault(self, now_s: float) -> str:
        return self._fault if now_s - self._fault_s <= _REPORT_FAULT_S else ""

    @property
    def interval_s(self) -> float | None:
        """The usual time between its tensors."""
        gaps_s = [a - b for a, b in pairwise(islice(reversed(self.arrivals_s), 9))]
        return statistics.median_high(gaps_s) if gaps_s else None

    @property
    def window_s(self) -> float:
        """Long enough to hold a tensor of its."""
        return min(max(_SHORTEST_WINDOW_S, 2 * (self.interval_s or 0)), _LONGEST_WINDOW_S)

    def fused_share(self) -> float:
        """Of the recent frames."""
        window_s = self.window_s
        recent = [fused for at_s, fused in self.frames if self.frames[-1][0] - at_s < window_s]
        return statistics.fmean(recent) if recent else 0.0

    def rate_hz(self, now_s: float) -> float:
        recent_s = [at_s for at_s in self.arrivals_s if now_s - at_s <= _RATE_WINDOW_S]
        span_s = recent_s[-1] - recent_s[0] if recent_s else 0.0
        return (len(recent_s) - 1) / span_s if span_s else 0.0
