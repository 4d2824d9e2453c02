"""What a method is given: each expert's parameters, and what was fitted for them together."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from seg_fusion_ros.experts.card import Card, Confidence, Pool
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.fusion.methods.rule import MAX_EXPERTS, Statistics
from seg_fusion_ros.metrics import mean_iou
from seg_fusion_ros.names import Name
from seg_fusion_ros.schema import AnyCase, Schema

AUTO, POOLED, AVERAGE, VARIANCE = "auto", "pooled", "average", "variance"

Names = Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_EXPERTS)]
MethodName = Annotated[str, AnyCase]


class Choice(Schema):
    """A method over some of a subset's experts. The average of one expert is that expert alone."""

    method: MethodName
    experts: Names

    def title(self, live: int) -> str:
        if self.method == AVERAGE and len(self.experts) == 1:
            return f"{self.experts[0]} alone"
        if len(self.experts) == live:
            return self.method
        return f"{self.method} of {'+'.join(self.experts)}"


class SubsetFit(Schema):
    experts: Names
    pool: Pool
    """One row of weights per expert, in their order here."""
    confidence: dict[MethodName, Confidence]
    auto: Choice
    cross_validated_miou: dict[str, float] = Field(default_factory=dict)
    """For people: what `auto` was chosen on."""

    def in_order(self, order: Sequence[int]) -> "SubsetFit":
        """With its class order[k] as class k."""
        confidence = {method: entry.in_order(order) for method, entry in self.confidence.items()}
        return self.model_copy(update={"pool": self.pool.in_order(order), "confidence": confidence})


@dataclass(frozen=True, eq=False)
class ExpertParams:
    """An expert as fusion sees it."""

    name: str
    card: Card
    mapping: ClassMapping
    statistics: Statistics | None
    """In the rig's class order, or in its own if it knows only some classes."""
    cameras: tuple[str, ...] = ()
    """Their topics."""

    @staticmethod
    def of(name: str, card: Card, classes: Sequence[str], cameras: Iterable[str]) -> "ExpertParams":
        """`classes` are the rig's. Raises ValueError if the card has others."""
        mapping, calibration = ClassMapping.of(card.class_names, classes), card.valid_calibration
        order = range(mapping.own_classes) if mapping.partial else mapping.columns
        statistics = Statistics.of(calibration, order) if calibration else None
        return ExpertParams(name, card, mapping, statistics, tuple(cameras))

    @cached_property
    def miou(self) -> float:
        """On its calibration frames."""
        calibration = self.card.valid_calibration
        return mean_iou(np.array(calibration.confusion)) if calibration else math.nan

    def covers(self, other: "ExpertParams") -> bool:
        """Whether it names every class that the other does."""
        return other.mapping.named <= self.mapping.named

    def repeats(self, other: "ExpertParams") -> bool:
        """Whether it reads a camera of the other's for much the same classes, and no new one."""
        if set(self.cameras).isdisjoint(other.cameras) or not other.covers(self):
            return False
        return 2 * len(self.mapping.named) > len(other.mapping.named)


@dataclass(frozen=True, eq=False)
class ExpertSet:
    """Experts that are fused together, in the order of their tensors."""

    members: tuple[ExpertParams, ...]
    classes: int
    fits: Mapping[frozenset[str], SubsetFit]
    """The rig's joint fits that were made with these members' weights."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(expert.name for expert in self.members)

    @property
    def statistics(self) -> list[Statistics | None]:
        return [expert.statistics for expert in self.members]

    @property
    def fit(self) -> SubsetFit | None:
        """Of exactly these."""
        return self.fits.get(frozenset(self.names))

    def only(self, members: Iterable[ExpertParams]) -> "ExpertSet":
        return replace(self, members=tuple(members))


def by_breadth(expert: ExpertParams) -> tuple[int, ...]:
    """A key that puts those with the most classes first. It is equal for the same classes."""
    return -expert.mapping.own_classes, *expert.mapping.groups


def broadest(experts: Sequence[ExpertParams]) -> list[ExpertParams]:
    """Those that know the most classes, and all the same ones. The others are specialists."""
    most = min(map(by_breadth, experts), default=None)
    return [expert for expert in experts if by_breadth(expert) == most]


def independent(cameras: Sequence[Collection[str]]) -> list[int]:
    """The positions of experts that share no camera. One with more cameras goes first."""
    kept: list[int] = []
    for position in sorted(range(len(cameras)), key=lambda position: -len(cameras[position])):
        if all(set(cameras[position]).isdisjoint(cameras[other]) for other in kept):
            kept.append(position)
    return sorted(kept)
