"""The recent tensors of one expert, and what their stamps and arrival times say of it."""

import statistics
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seg_fusion_ros.experts.tensor import Tensor, Variance

HISTORY = 16
_LEAP_S = 0.2
_FAR_BACK_S = 1.0
_LATE_FRAMES = 2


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
    """Holds answers in stamp order. `period_s` and `interval_s` are None until it has two."""

    def __init__(self) -> None:
        self.answers: deque[StampedTensor] = deque(maxlen=HISTORY)
        self.period_s: float | None = None
        """The usual step between stamps."""
        self.interval_s: float | None = None
        """The usual time between arrivals. It differs in a bag played at another speed."""
        self.overdue = False
        """It missed a deadline and has sent nothing since, so nobody waits for it."""
        self.late = False
        """Its camera's frames arrive later than others may wait for them."""
        self.stale = False
        """Its answers are too old on arrival to open the locks."""
        self.held: list[StampedTensor] = []
        """Their stamps go back or leap ahead. Only what follows tells a jump from a wild stamp."""
        self.opening: StampedTensor | None = None
        """The first answer since its clock last jumped."""

    def add(self, answer: StampedTensor) -> bool:
        """Returns False if this shows that the held answers were strays, which are dropped."""
        held, self.held = self.held, []
        if not self.answers or not (self._goes_back(answer) or self._leaps(answer)):
            self._append(answer)
            return not held
        goes_on = bool(held) and answer.stamp_ns > held[-1].stamp_ns
        self.held = [*held, answer] if goes_on else [answer]
        first_ns, known_ns = self.held[0].stamp_ns, [old.stamp_ns for old in self.answers]
        again = first_ns in known_ns or first_ns < known_ns[0]
        if len(self.held) > (1 if again or self.holds_a_far_stamp() else _LATE_FRAMES):
            self.jump()
        return goes_on or not held

    def holds_a_far_stamp(self) -> bool:
        """One that no reordering of frames explains. It must hold an answer."""
        back_s = (self.answers[-1].stamp_ns - self.held[0].stamp_ns) / 1e9
        return not 0 <= back_s <= _FAR_BACK_S

    def jump(self) -> None:
        """Believe the held answers, as when a bag starts again. The history starts with them."""
        held, self.held, self.opening = self.held, [], self.held[0]
        self.answers.clear()
        for answer in held:
            self._append(answer)

    def _goes_back(self, answer: StampedTensor) -> bool:
        return answer.stamp_ns <= self.answers[-1].stamp_ns

    def _leaps(self, answer: StampedTensor) -> bool:
        """Whether its stamp is further ahead than the time that has passed allows."""
        allowed_s = _LEAP_S + 2 * (self.period_s or _FAR_BACK_S)
        return answer.lag_s < min(old.lag_s for old in self.answers) - allowed_s

    def _append(self, answer: StampedTensor) -> None:
        self.answers.append(answer)
        self.overdue = False
        if steps := list(pairwise(self.answers)):
            self.period_s = statistics.median_low(b.stamp_ns - a.stamp_ns for a, b in steps) / 1e9
            self.interval_s = statistics.median_high(b.arrival_s - a.arrival_s for a, b in steps)

    def nearest(self, stamp_ns: int) -> StampedTensor:
        return min(self.answers, key=lambda answer: abs(answer.stamp_ns - stamp_ns))

    def lateness_s(self, other: "Stream") -> list[float]:
        """How much longer than `other` each of this stream's recent answers took to arrive."""
        origin_ns = other.answers[0].stamp_ns
        stamps_s, lags_s = other._lags_s(origin_ns)
        own_stamps_s, own_lags_s = self._lags_s(origin_ns)
        return list(map(float, own_lags_s - np.interp(own_stamps_s, stamps_s, lags_s)))

    def _lags_s(self, origin_ns: int) -> tuple[list[float], list[float]]:
        stamps_s = [(answer.stamp_ns - origin_ns) / 1e9 for answer in self.answers]
        return stamps_s, [a.arrival_s - s for a, s in zip(self.answers, stamps_s, strict=True)]
