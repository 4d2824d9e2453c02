"""How an expert's classes map onto a rig's."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from seg_fusion_ros.experts.card import EVENLY, Card
from seg_fusion_ros.experts.classes import (
    MAX_CLASSES,
    OTHER,
    ClassName,
    SemanticClass,
    is_catch_all,
    some_of,
)
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.metrics import UNKNOWN

UNSEEN = -1

_Sources = Annotated[
    tuple[ClassName, ...],
    Field(min_length=1, max_length=MAX_CLASSES),
    BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
]
ClassMap = Annotated[dict[ClassName, _Sources], Field(max_length=MAX_CLASSES)]
"""By the rig's class, those of the expert that count as it."""


def mapped(card: Card, classes: Sequence[SemanticClass], given: ClassMap | None) -> Card:
    """The card as this rig's expert publishes it. Raises ValueError with the cause and fix."""
    ours = {entry.name.casefold(): entry for entry in classes}
    targets = {name.casefold(): ours.get(name.casefold()) for name in card.class_names}
    spare = [name for name in card.class_names if targets[name.casefold()] is None]
    if given is None and not spare:
        return card
    if given is None and not all(map(is_catch_all, spare)):
        raise ValueError(
            f"the model has other classes than the rig: it adds {some_of(spare)}; map them, as "
            f"in classes: {{{classes[-1].name}: [{spare[0]}]}}, or give classes: {{}} to merge "
            "them into the rest"
        )
    targets |= _explicit(given or {}, card.class_names, ours)
    if not any(target and not is_catch_all(target.name) for target in targets.values()):
        raise ValueError("none of the model's classes is one of the rig's; map some")
    rest = next((entry for entry in classes if is_catch_all(entry.name)), None)
    if rest is None and set(classes) - set(targets.values()):
        rest = SemanticClass(name=OTHER, color=(0, 0, 0))
    return _merged(card, [target or rest for target in targets.values()])


def _explicit(
    given: ClassMap, own: Sequence[str], ours: Mapping[str, SemanticClass]
) -> dict[str, SemanticClass]:
    known, targets = [name.casefold() for name in own], {}
    for target, sources in given.items():
        if target.casefold() not in ours:
            raise ValueError(
                f"the rig has no class '{target}'; {_hint(target, list(ours))}. "
                "Write RIG_CLASS: [MODEL_CLASS, ...]"
            )
        for source in sources:
            if source.casefold() not in known:
                raise ValueError(f"the model has no class '{source}'; {_hint(source, known)}")
            if source.casefold() in targets:
                raise ValueError(f"the model's class '{source}' is mapped twice; remove one")
            targets[source.casefold()] = ours[target.casefold()]
    return targets


def _merged(card: Card, targets: Sequence[SemanticClass | None]) -> Card:
    """Classes keep the network's order, so that reordering the rig's keeps a calibration."""
    classes = tuple(dict.fromkeys(filter(None, targets)))
    if len(classes) < 2:
        raise ValueError("all of the model's classes become one; leave some out of it")
    positions = [classes.index(target) if target else EVENLY for target in targets]
    outputs = card.weights.channels or range(len(positions))
    channels = tuple(EVENLY if output == EVENLY else positions[output] for output in outputs)
    meanings = [[_meaning(entry.name) for entry in own] for own in (classes, card.classes)]
    card = card.model_copy(update={"classes": classes})
    if meanings[0] == meanings[1] and positions == list(range(len(positions))):
        return card
    card = card.model_copy(
        update={"weights": card.weights.model_copy(update={"channels": channels})}
    )
    return card.model_copy(update={"calibration": card.valid_calibration})


def _meaning(name: str) -> str:
    return OTHER if is_catch_all(name) else name.casefold()


def _hint(typed: str, names: list[str]) -> str:
    near = difflib.get_close_matches(typed.casefold(), names, n=1)
    return f"did you mean '{near[0]}'?" if near else f"it has {some_of(names)}"


@dataclass(frozen=True)
class ClassMapping:
    """How the channels of an expert's tensor lie on the rig's classes."""

    columns: tuple[int, ...]
    """For each of the rig's classes, the expert's class that covers it, or UNSEEN."""

    @staticmethod
    def of(own: Sequence[str], rig: Sequence[str]) -> "ClassMapping":
        """By name. The expert's catch-all covers what it does not name. Raises ValueError."""
        column = {name.casefold(): index for index, name in enumerate(own)}
        wanted = [name.casefold() for name in rig]
        lacking = [name for name in rig if name.casefold() not in column]
        extra = [name for name in own if name.casefold() not in wanted]
        rest = next((name for name in (*extra, *own) if is_catch_all(name)), None)
        if extra and not (lacking and extra == [rest]):
            lacks = f"lacks {some_of(lacking)} and " if lacking else ""
            raise ValueError(f"{lacks}adds {some_of(extra)}")
        otherwise = UNSEEN if rest is None else column[rest.casefold()]
        return ClassMapping(tuple(column.get(name, otherwise) for name in wanted))

    @staticmethod
    def whole(classes: int) -> "ClassMapping":
        return ClassMapping(tuple(range(classes)))

    @property
    def own_classes(self) -> int:
        return max(self.columns) + 1

    @property
    def partial(self) -> bool:
        """Whether the expert knows only some of the classes."""
        return self.own_classes < len(self.columns)

    @cached_property
    def rig_ids(self) -> list[int]:
        """For each of the expert's classes, the first of the rig's that it covers."""
        return [self.columns.index(own) for own in range(self.own_classes)]

    @cached_property
    def seen(self) -> NDArray[np.bool_]:
        """(K,) the classes that one of the expert's covers."""
        seen: NDArray[np.bool_] = np.not_equal(self.columns, UNSEEN)
        return seen

    @cached_property
    def named(self) -> frozenset[int]:
        """The rig's classes that the expert tells from all others."""
        return frozenset(k for k in self.rig_ids if self.columns.count(self.columns[k]) == 1)

    @cached_property
    def groups(self) -> tuple[int, ...]:
        """Equal for experts that tell the same classes apart, in whatever order."""
        return tuple(UNSEEN if own == UNSEEN else self.rig_ids[own] for own in self.columns)

    def among(self, classes: "ClassMapping") -> "ClassMapping":
        """In a rig that listed only the own classes of `classes`."""
        return ClassMapping(tuple(self.columns[k] for k in classes.rig_ids))

    def to_rig_classes(self, tensor: Tensor) -> Tensor:
        """(..., own) to (..., K). Each class goes to its id in the rig. The others get nothing."""
        if self.columns == tuple(range(len(self.columns))):
            return tensor
        if not self.partial:
            return tensor.take(self.columns, axis=-1)
        wide = np.zeros((*tensor.shape[:-1], len(self.columns)), np.uint8)
        wide[has_evidence(tensor)] = 255
        wide[..., self.rig_ids] = tensor
        return wide

    def to_own_classes(self, tensor: Tensor) -> Tensor:
        """Undoes `to_rig_classes`."""
        return tensor.take(self.rig_ids, axis=-1)

    def levelled(self, tensor: Tensor) -> Tensor:
        """In the rig's classes: each gets the probability of the class that covers it, or 1."""
        return tensor.take(self.groups, axis=-1) * self.seen

    def levelling(self) -> NDArray[np.float64]:
        """(K read, K scored) weights that do to log-probabilities what `levelled` does."""
        weights: NDArray[np.float64] = np.eye(len(self.columns))[:, self.groups] * self.seen
        return weights

    def own_labels(self, labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        table = np.full(256, UNKNOWN, np.uint8)
        table[: len(self.columns)] = [UNKNOWN if c == UNSEEN else c for c in self.columns]
        return table.take(labels)


@lru_cache(256)
def joined(mappings: tuple[ClassMapping, ...]) -> ClassMapping:
    """The classes that these experts tell apart between them, as if they were one expert.

    A class is unseen if one of them lacks it and none names it, unless that would leave an
    expert's catch-all with nothing to cover.
    """
    columns = np.array([mapping.columns for mapping in mappings])
    known = (columns != UNSEEN).all(axis=0)
    known[[k for mapping in mappings for k in mapping.named]] = True
    for mapping, own in zip(mappings, columns, strict=True):
        known |= mapping.seen & ~np.isin(own, own[known])
    numbers: dict[bytes, int] = {}
    return ClassMapping(
        tuple(
            numbers.setdefault(covers.tobytes(), len(numbers)) if is_known else UNSEEN
            for covers, is_known in zip(columns.T, known, strict=True)
        )
    )
