"""A bounded sample of tensor cells with their true classes, drawn class by class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.fusion.sampling import nearest_cells, on_one_grid
from seg_fusion_ros.metrics import UNKNOWN

_CELLS, _VALUES, _MIN_PER_CLASS = 120_000, 3_000_000, 300
_SCARCE_CELLS = 10


@dataclass(frozen=True)
class Cells:
    outputs: NDArray[np.uint8]
    """(experts, N, K), all zero where an expert has no evidence."""
    truth: NDArray[np.uint8]
    frame: NDArray[np.int32]
    weight: NDArray[np.float32]
    """How many cells each one stands for."""

    @property
    def classes(self) -> int:
        return int(self.outputs.shape[2])

    @property
    def scarce(self) -> NDArray[np.bool_]:
        """(K,) the classes with too few cells to learn anything of."""
        return np.bincount(self.truth, minlength=self.classes) < _SCARCE_CELLS

    def where(self, mask: NDArray[np.bool_]) -> "Cells":
        return Cells(self.outputs[:, mask], self.truth[mask], self.frame[mask], self.weight[mask])

    def seen_by(self, experts: Sequence[int]) -> NDArray[np.bool_]:
        seen: NDArray[np.bool_] = np.all([has_evidence(self.outputs[i]) for i in experts], axis=0)
        return seen

    def of(self, experts: Sequence[int]) -> "Cells":
        """Just these experts' outputs, where they all have evidence."""
        theirs = Cells(self.outputs[list(experts)], self.truth, self.frame, self.weight)
        return theirs.where(self.seen_by(experts))

    def in_own_classes(self, classes: ClassMapping, experts: Sequence[ClassMapping]) -> "Cells":
        """As a rig would see them that listed only the own classes of `classes`."""
        if not any(mapping.partial for mapping in experts):
            return self
        pairs = zip(experts, self.outputs, strict=True)
        outputs = np.array(
            [classes.to_own_classes(mapping.levelled(own)) for mapping, own in pairs]
        )
        own = Cells(outputs, classes.own_labels(self.truth), self.frame, self.weight)
        return own.where(own.truth != UNKNOWN)

    def confusion(self, predicted: NDArray[np.uint8]) -> NDArray[np.float64]:
        """(K true, K predicted)"""
        pairs = self.truth.astype(np.intp) * self.classes + predicted
        counts = np.bincount(pairs, self.weight, self.classes**2).astype(np.float64)
        return counts.reshape(self.classes, self.classes)


class CellSample:
    """A reservoir sample. Each cell draws a random key, and each class keeps the smallest keys."""

    def __init__(self, experts: int, classes: int) -> None:
        room = max(min(_CELLS, _VALUES // classes) // classes, _MIN_PER_CLASS)
        self._random = np.random.default_rng(0)
        self._offered = np.zeros(classes, np.int64)
        self._keys = np.full((classes, room), np.inf)
        self._frames = np.zeros((classes, room), np.int32)
        self._outputs = np.zeros((classes, room, experts, classes), np.uint8)

    def add(self, frame: int, tensors: Sequence[Tensor | None], labels: NDArray[np.uint8]) -> None:
        """A cell takes the label at its centre, where upsampling leaves it unmixed."""
        if not (present := [tensor for tensor in tensors if tensor is not None]):
            return
        aligned = on_one_grid(present)
        height, width, classes = aligned[0].shape
        blank = np.zeros_like(aligned[0])
        stack = np.stack([blank if t is None else aligned.pop(0) for t in tensors], axis=2)
        outputs = stack.reshape(height * width, len(tensors), classes)
        centres = nearest_cells(labels.shape[0], height), nearest_cells(labels.shape[1], width)
        truth = np.where(outputs.any(axis=(1, 2)), labels[np.ix_(*centres)].ravel(), UNKNOWN)
        for label in np.unique(truth[truth != UNKNOWN]):
            self._offer(int(label), frame, outputs[truth == label])

    def cells(self) -> Cells:
        kept = np.isfinite(self._keys)
        truth = np.nonzero(kept)[0]
        weight = (self._offered / np.maximum(kept.sum(axis=1), 1))[truth].astype(np.float32)
        outputs = np.ascontiguousarray(self._outputs[kept].transpose(1, 0, 2))
        return Cells(outputs, truth.astype(np.uint8), self._frames[kept], weight)

    def _offer(self, label: int, frame: int, outputs: NDArray[np.uint8]) -> None:
        self._offered[label] += len(outputs)
        held, keys = self._keys[label], self._random.random(len(outputs))
        new = keys <= np.partition(np.concatenate([held, keys]), len(held) - 1)[len(held) - 1]
        slots = np.argsort(-held, kind="stable")[: np.count_nonzero(new)]
        held[slots], self._frames[label, slots] = keys[new], frame
        self._outputs[label, slots] = outputs[new]
