"""All that fusion does to weight experts by their variance (Blum et al. 2018, equation 3)."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.tensor import Variance
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.sensors.image import Size, resize_nearest, size_of

_FLOOR = np.float32(1e-20)


def supply_problem(method: str, cards: Iterable[Card]) -> str:
    """Empty unless the method needs variances that none of these gives. It follows a subject."""
    if not METHODS[method].needs_variance or any(card.dropout for card in cards):
        return ""
    return (
        "supplies variance; only a network that samples dropout does, such as one from seg-fusion "
        "train --network fcn. Add one, or choose another method"
    )


def exclusion(expert: ExpertParams, others: Iterable[ExpertParams]) -> str:
    """Why it is left out. One without dropout serves only while the others have none either."""
    if not expert.card.dropout and any(one.card.dropout and one.covers(expert) for one in others):
        return "it samples no dropout, so variance cannot weight it"
    return ""


def with_variance(
    inputs: Sequence[StampedTensor], experts: Mapping[str, ExpertParams]
) -> list[StampedTensor]:
    """The tensors that came with one. None of them, if only partial experts would be left."""
    weighted = [one for one in inputs if one.variance is not None]
    whole = {one.expert for one in inputs if not experts[one.expert].mapping.partial}
    return [] if whole and whole.isdisjoint(one.expert for one in weighted) else weighted


def certainties(variances: Sequence[Variance], grid: Size) -> NDArray[np.float32]:
    """(experts, h, w) factors for the average's rule. The kernel divides by their sum."""
    planes = [one if size_of(one) == grid else resize_nearest(one, grid) for one in variances]
    stack: NDArray[np.float32] = np.maximum(planes, _FLOOR)
    return np.reciprocal(stack, out=stack)


class VarianceMatcher:
    """Joins each tensor with its variance, which has another topic and may come second.

    Each method returns the tensors that may now go on, in order.
    """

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

    def add_tensor(self, stamped: StampedTensor) -> list[StampedTensor]:
        ready = [self._held.pop(stamped.expert)] if stamped.expert in self._held else []
        for stamp_ns, variance in reversed(self._early[stamped.expert]):
            if stamp_ns == stamped.stamp_ns:
                return [*ready, replace(stamped, variance=variance)]
        self._held[stamped.expert] = stamped
        return ready

    def add_variance(self, expert: str, stamp_ns: int, variance: Variance) -> list[StampedTensor]:
        if (held := self._held.get(expert)) and held.stamp_ns == stamp_ns:
            return [replace(self._held.pop(expert), variance=variance)]
        self._early[expert].append((stamp_ns, variance))
        return []

    def take_overdue(self, now_s: float) -> list[StampedTensor]:
        late = [
            name for name, held in self._held.items() if held.arrival_s + self._patience_s <= now_s
        ]
        return [self._held.pop(name) for name in late]

    def forget(self, expert: str) -> None:
        self._held.pop(expert, None)
        self._early.pop(expert, None)
