"""How an expert's classes lie on a rig's, and the tensors that follow from that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.classes import is_catch_all, some_of
from seg_fusion_ros.experts.tensor import PROBABILITY, Tensor, from_probabilities, has_evidence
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

    @property
    def own_classes(self) -> int:
        return max(self.columns) + 1

    @property
    def partial(self) -> bool:
        """Whether the expert knows only some of the classes."""
        return self.own_classes < len(self.columns)

    def spread(self, tensor: Tensor) -> Tensor:
        """(..., own) to (..., K), in proportion to the probability of each class's own cover.

        An unseen class holds 1, so that all that the expert cannot tell apart stay level.
        """
        if self.columns == tuple(range(len(self.columns))):
            return tensor
        if not self.partial:
            return tensor.take(self.columns, axis=-1)
        p = np.where(np.equal(self.columns, UNSEEN), 1, PROBABILITY[tensor.take(self.columns, -1)])
        return _normalised(p, tensor)

    def gathered(self, tensor: Tensor) -> Tensor:
        """Undoes `spread`."""
        own = tensor.take([self.columns.index(c) for c in range(self.own_classes)], axis=-1)
        return _normalised(PROBABILITY[own], tensor) if self.partial else own

    def own_labels(self, labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        table = np.full(256, UNKNOWN, np.uint8)
        table[: len(self.columns)] = [UNKNOWN if c == UNSEEN else c for c in self.columns]
        return table.take(labels)


def alike(scopes: Sequence[Scope]) -> NDArray[np.bool_]:
    """(K, K): the pairs of classes that none of these experts tells apart."""
    columns = np.array([scope.columns for scope in scopes])
    same: NDArray[np.bool_] = (columns[:, :, None] == columns[:, None, :]).all(axis=0)
    return same


def determined(scopes: Sequence[Scope]) -> NDArray[np.bool_]:
    """(K,) the classes that these experts can name between them."""
    seen = np.not_equal([scope.columns for scope in scopes], UNSEEN).any(axis=0)
    named: NDArray[np.bool_] = seen & (alike(scopes).sum(axis=1) == 1)
    return named


def _normalised(p: NDArray[np.float32], like: Tensor) -> Tensor:
    return from_probabilities(p * (has_evidence(like) / p.sum(axis=-1))[..., None])
