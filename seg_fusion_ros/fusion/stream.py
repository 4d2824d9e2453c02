"""The recent tensors of one expert, and what their stamps and arrival times say of it."""

import statistics
from collections import deque
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seg_fusion_ros.experts.tensor import Tensor, Variance

HISTORY = 16


@dataclass(frozen=True, eq=False)
class Answer:
    """One tensor of one expert, in the rig's class order."""

    expert: str
    stamp_ns: int
    frame_id: str
    arrival_s: float
    tensor: Tensor
    age_s: float = 0.0
    """How old its stamp was on arrival, by the fusion node's clock."""
    work_s: float = 0.0
    """How long its expert usually takes for one."""
    variance: Variance | None = None


class Stream:
    """Holds answers in stamp order. `period_s` and `interval_s` are None until it has two."""

    def __init__(self) -> None:
        self.answers: deque[Answer] = deque(maxlen=HISTORY)
        self.period_s: float | None = None
        """The usual step between stamps."""
        self.interval_s: float | None = None
        """The usual time between arrivals. It differs in a bag played at another speed."""
        self.overdue = False
        """It missed a deadline and has sent nothing since, so nobody waits for it."""
        self.delayed = False
        """Its answers are too old when they arrive, so it leads only if no other can."""
        self._behind: Answer | None = None

    def add(self, answer: Answer) -> bool:
        """Returns False for an answer whose stamp does not advance, which is not kept.

        One such stamp is a late frame. Two that advance in step mean that the clock went back, as
        in a looping bag, or that the stamp before them was wild: the history starts again.
        """
        if self.answers and answer.stamp_ns <= self.answers[-1].stamp_ns:
            behind, self._behind = self._behind, answer
            if behind is None or answer.stamp_ns <= behind.stamp_ns:
                return False
            self.answers.clear()
            self.answers.append(behind)
        self.answers.append(answer)
        self._behind, self.overdue = None, False
        if steps := list(pairwise(self.answers)):
            self.period_s = statistics.median_low(b.stamp_ns - a.stamp_ns for a, b in steps) / 1e9
            self.interval_s = statistics.median_high(b.arrival_s - a.arrival_s for a, b in steps)
        return True

    def nearest(self, stamp_ns: int) -> Answer:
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
