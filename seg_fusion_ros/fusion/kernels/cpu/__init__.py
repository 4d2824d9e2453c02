"""Fusion on one CPU core, compiled by numba. It never imports torch."""

import subprocess
import sys
import threading
from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.kernels.cpu.cells import fuse_cells
from seg_fusion_ros.fusion.kernels.cpu.pixels import tiling, upsample
from seg_fusion_ros.fusion.kernels.stacking import stack_tensors, stride_for
from seg_fusion_ros.fusion.kernels.tables import Tables
from seg_fusion_ros.fusion.rule import Factors, Rule, Rules, members_of
from seg_fusion_ros.jit import is_cached
from seg_fusion_ros.lanes import LANES
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.picture import Size

_NO_FACTORS = np.empty((0, 0), np.float32)
_tables: WeakKeyDictionary[Rule, Tables] = WeakKeyDictionary()
_own = threading.local()


class CpuKernel:
    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        return fused_cells(tensors, rules, factors).images(size)


class Cells:
    """A plane for each class, with room to read a register at any cell."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self._count, classes = shape, shape[0] * shape[1], shape[2]
        self.stride = stride_for(self._count)
        self.scores, self.p = _aligned(classes, self.stride), _aligned(classes, self.stride)
        self.best = np.empty(self.stride, np.uint8)
        """UNKNOWN for a cell without evidence, whose scores and probabilities mean nothing."""
        self._subsets = np.zeros(self.stride, np.float32)
        self._stack = np.empty((0, self.stride, classes), np.uint8)

    def fuse(self, tensors: Sequence[Tensor], rules: Rules, factors: Factors | None) -> None:
        count, classes, subsets = self._count, self.shape[2], self._subsets
        if len(self._stack) < len(tensors):
            self._stack = np.zeros((len(tensors), self.stride, classes), np.uint8)
        stack = self._stack[: len(tensors)]
        scale = _NO_FACTORS
        if factors is not None:
            scale = np.ones((len(tensors), self.stride), np.float32)
            scale[:, :count] = factors.reshape(-1, count)
        self.best.fill(UNKNOWN)
        for subset in stack_tensors(tensors, stack, subsets):
            rule = rules(members_of(subset))
            tables = _tables.get(rule) or _tables.setdefault(rule, Tables.of(rule))
            fuse_cells(stack, scale, subsets, subset, *tables, self.scores, self.p, self.best)

    def images(self, size: Size) -> LabelsAndConfidence:
        tiles = tiling((self.shape[1], self.shape[0]), size)
        images = np.empty((2, size[1], tiles.strips[-1, 0] + LANES), np.uint8)
        upsample(self.scores, self.p, self.best, *tiles, images[0], images[1])
        images = np.ascontiguousarray(images[:, :, : size[0]])
        return images[0], images[1]


def fused_cells(tensors: Sequence[Tensor], rules: Rules, factors: Factors | None = None) -> Cells:
    """They hold until this thread fuses again: fresh memory would cost more than the fusing."""
    cells: Cells | None = getattr(_own, "cells", None)
    if cells is None or cells.shape != tensors[0].shape:
        cells = _own.cells = Cells(tensors[0].shape)
    cells.fuse(tensors, rules, factors)
    return cells


def fill_cache() -> None:
    """On the very first start, compile in a child: the compiler keeps 25 MB for good.

    Should the child fail, this process compiles on first use and shows the error itself.
    """
    if not (is_cached(fuse_cells) and is_cached(upsample)):
        script = "from seg_fusion_ros.fusion.kernels import cpu, warm_up; warm_up(cpu.CpuKernel())"
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)


def _aligned(rows: int, columns: int) -> NDArray[np.float32]:
    spare = np.zeros(rows * columns + 16, np.float32)
    first = -spare.ctypes.data // 4 % 16
    return spare[first : first + rows * columns].reshape(rows, columns)
