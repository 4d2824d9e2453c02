"""How an expert's classes lie on a rig's, and the tensors that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.classes import is_catch_all, some_of
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.metrics import UNKNOWN

UNSEEN = -1


@dataclass(frozen=True)
class Scope:
    columns: tuple[int, ...]
    """For each of the rig's classes, the expert's class that covers it, or UNSEEN."""

    @staticmethod
    def of(own: Sequence[str], rig: Sequence[str]) -> "Scope":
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
        return Scope(tuple(column.get(name, otherwise) for name in wanted))

    @staticmethod
    def whole(classes: int) -> "Scope":
        return Scope(tuple(range(classes)))

    @property
    def own_classes(self) -> int:
        return max(self.columns) + 1

    @property
    def partial(self) -> bool:
        """Whether the expert knows only some of the classes."""
        return self.own_classes < len(self.columns)

    @cached_property
    def places(self) -> list[int]:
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
        return frozenset(k for k in self.places if self.columns.count(self.columns[k]) == 1)

    @cached_property
    def groups(self) -> tuple[int, ...]:
        """Equal for experts that tell the same classes apart, in whatever order."""
        return tuple(UNSEEN if own == UNSEEN else self.places[own] for own in self.columns)

    def among(self, classes: "Scope") -> "Scope":
        """In a rig that listed only the own classes of `classes`."""
        return Scope(tuple(self.columns[k] for k in classes.places))

    def spread(self, tensor: Tensor) -> Tensor:
        """(..., own) to (..., K). Each class goes to its place, and the others get nothing."""
        if self.columns == tuple(range(len(self.columns))):
            return tensor
        if not self.partial:
            return tensor.take(self.columns, axis=-1)
        spread = np.zeros((*tensor.shape[:-1], len(self.columns)), np.uint8)
        spread[has_evidence(tensor)] = 255
        spread[..., self.places] = tensor
        return spread

    def gathered(self, tensor: Tensor) -> Tensor:
        """Undoes `spread`."""
        return tensor.take(self.places, axis=-1)

    def levelled(self, tensor: Tensor) -> Tensor:
        """Of a spread tensor: each class has the probability of its cover, and an unseen one 1."""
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
def joined(scopes: tuple[Scope, ...]) -> Scope:
    """The classes that these experts tell apart between them, as if they were one expert.

    A class is unseen if one of them lacks it and none names it, unless that would leave an
    expert's catch-all with nothing to cover.
    """
    columns = np.array([scope.columns for scope in scopes])
    known = (columns != UNSEEN).all(axis=0)
    known[[k for scope in scopes for k in scope.named]] = True
    for scope, own in zip(scopes, columns, strict=True):
        known |= scope.seen & ~np.isin(own, own[known])
    numbers: dict[bytes, int] = {}
    return Scope(
        tuple(
            numbers.setdefault(covers.tobytes(), len(numbers)) if is_known else UNSEEN
            for covers, is_known in zip(columns.T, known, strict=True)
        )
    )
