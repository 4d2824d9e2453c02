"""Joins each tensor with its variance, which travels on another topic and may come second."""

import math
from collections import defaultdict, deque
from dataclasses import replace

from seg_fusion_ros.experts.tensor import Variance
from seg_fusion_ros.fusion.stream import StampedTensor


class VarianceMatcher:
    """Each method returns the answers that may now go on, in order."""

    def __init__(self, patience_s: float) -> None:
        """After `patience_s`, or when its successor comes, a tensor goes on alone."""
        self._patience_s = patience_s
        self._held: dict[str, StampedTensor] = {}
        self._early: defaultdict[str, deque[tuple[int, Variance]]] = defaultdict(
            lambda: deque(maxlen=4)
        )

    @property
    def wake_s(self) -> float:
        return min((a.arrival_s + self._patience_s for a in self._held.values()), default=math.inf)

    def add_tensor(self, answer: StampedTensor) -> list[StampedTensor]:
        ready = [self._held.pop(answer.expert)] if answer.expert in self._held else []
        for stamp_ns, variance in reversed(self._early[answer.expert]):
            if stamp_ns == answer.stamp_ns:
                return [*ready, replace(answer, variance=variance)]
        self._held[answer.expert] = answer
        return ready

    def add_variance(self, expert: str, stamp_ns: int, variance: Variance) -> list[StampedTensor]:
        if (held := self._held.get(expert)) and held.stamp_ns == stamp_ns:
            return [replace(self._held.pop(expert), variance=variance)]
        self._early[expert].append((stamp_ns, variance))
        return []

    def overdue(self, now_s: float) -> list[StampedTensor]:
        late = [
            name for name, held in self._held.items() if held.arrival_s + self._patience_s <= now_s
        ]
        return [self._held.pop(name) for name in late]

    def forget(self, expert: str) -> None:
        self._held.pop(expert, None)
        self._early.pop(expert, None)
