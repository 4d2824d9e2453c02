"""The joint calibration: what was fitted for each of a rig's experts, and for each subset."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated

from pydantic import Field, ValidationError, model_validator

from seg_fusion_ros.experts.card import (
    Calibration,
    Card,
    Fingerprints,
    Sha256,
    check_tables,
    fingerprint_sample,
)
from seg_fusion_ros.experts.class_mapping import UNSEEN
from seg_fusion_ros.experts.classes import ClassNames, is_catch_all, some_of
from seg_fusion_ros.fusion.methods import FITTED_METHODS
from seg_fusion_ros.fusion.methods.params import Choice, SubsetFit
from seg_fusion_ros.names import Name
from seg_fusion_ros.schema import Schema, Version2, explain

_ALL_SUBSETS_UP_TO = 4


class JointCalibration(Schema):
    version: Version2
    source: str
    frames: Annotated[int, Field(ge=1)]
    classes: ClassNames
    weights_sha256: dict[Name, Sha256]
    subsets: Annotated[tuple[SubsetFit, ...], Field(max_length=256)]
    fingerprints: Fingerprints = ()
    experts: dict[Name, Calibration | None] = Field(default_factory=dict)
    """Each in place of the one in that expert's card. None leaves it uncalibrated."""

    @model_validator(mode="after")
    def _subsets_are_whole(self) -> "JointCalibration":
        for number, fit in enumerate(self.subsets):
            check_tables(fit.pool, fit.confidence, len(fit.experts), len(self.classes))
            if not set(fit.auto.experts) <= set(fit.experts) <= self.weights_sha256.keys():
                raise ValueError(f"subsets.{number}: names an expert that it was not fitted for")
            if len(set(fit.experts)) < len(fit.experts):
                raise ValueError(f"subsets.{number}.experts: lists an expert twice")
            if fit.auto.method not in FITTED_METHODS:
                raise ValueError(f"subsets.{number}.auto: {fit.auto.method!r:.60} is not a method")
        return self

    def calibrates(self, name: str, card: Card) -> bool:
        return name in self.experts and self.weights_sha256.get(name) == card.digest

    def applied_to(self, name: str, card: Card) -> Card:
        """The card with this rig's calibration of it, if there is one. Raises ValueError."""
        if not self.calibrates(name, card):
            return card
        try:
            return Card.model_validate({**dict(card), "calibration": self.experts[name]})
        except ValidationError as error:
            raise ValueError(f"experts.{name}: {explain(error)}") from error

    def in_order(self, classes: Sequence[str]) -> "JointCalibration":
        """Raises ValueError unless these include its own. A new one is part of its catch-all."""
        wanted = [name.casefold() for name in classes]
        if extra := [name for name in self.classes if name.casefold() not in wanted]:
            raise ValueError(f"adds {some_of(extra)}")
        position = {name.casefold(): k for k, name in enumerate(self.classes)}
        rest = next((k for name, k in position.items() if is_catch_all(name)), UNSEEN)
        return self.of_classes(classes, [position.get(name, rest) for name in wanted])

    def of_classes(self, classes: Sequence[str], order: Sequence[int]) -> "JointCalibration":
        """With its class order[k] as classes[k]."""
        subsets = tuple(fit.in_order(order) for fit in self.subsets)
        return self.model_copy(update={"classes": tuple(classes), "subsets": subsets})

    def renamed(self, names: Mapping[str, str]) -> "JointCalibration":
        """For just the experts in `names`, under their new names."""
        subsets = tuple(
            fit.model_copy(
                update={
                    "experts": tuple(names[name] for name in fit.experts),
                    "auto": Choice(
                        method=fit.auto.method, experts=tuple(names[n] for n in fit.auto.experts)
                    ),
                }
            )
            for fit in self.subsets
            if set(fit.experts) <= names.keys()
        )
        hashes = {names[old]: digest for old, digest in self.weights_sha256.items() if old in names}
        experts = {names[old]: own for old, own in self.experts.items() if old in names}
        changes = {"weights_sha256": hashes, "subsets": subsets, "experts": experts}
        return self.model_copy(update=changes)

    def added_to(self, older: "JointCalibration") -> "JointCalibration":
        """With the older fits that involve none of our experts. Both have one class order."""
        others = {name: name for name in older.weights_sha256 if name not in self.weights_sha256}
        if not (kept := older.renamed(others)).subsets and not kept.experts:
            return self
        merged = {
            "weights_sha256": kept.weights_sha256 | self.weights_sha256,
            "subsets": kept.subsets + self.subsets,
            "experts": kept.experts | self.experts,
            "fingerprints": fingerprint_sample(kept.fingerprints + self.fingerprints),
        }
        return self.model_copy(update=merged)


def subsets_of(count: int) -> list[tuple[int, ...]]:
    """The subsets that are fitted and scored, smallest first. A large rig has too many for all."""
    sizes = range(1, count + 1) if count <= _ALL_SUBSETS_UP_TO else (1, count - 1, count)
    return [subset for size in sizes for subset in combinations(range(count), size)]
