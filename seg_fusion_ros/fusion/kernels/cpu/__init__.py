"""Fusion on one CPU core, compiled by numba. It never imports torch."""

import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.kernels.cpu.cells import (
    SPARE_CODES,
    FusedRows,
    Stack,
    SubsetTables,
    Sums,
    distinct_subsets,
    fuse_row,
    stack_tensor,
)
from seg_fusion_ros.fusion.kernels.cpu.pixels import Tiling, tiling, upsample_band
from seg_fusion_ros.fusion.kernels.cpu.simd import LANES, aligned_zeros, borrow, padded
from seg_fusion_ros.fusion.kernels.tables import Tables
from seg_fusion_ros.fusion.methods.rule import Factors, Rule, Rules, members_of
from seg_fusion_ros.jit import compiled, needs_caching, read_only
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size, size_of

_tables: WeakKeyDictionary[Rule, Tables] = WeakKeyDictionary()
_per_thread = threading.local()


class CpuKernel:
    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        tiles = tiling(size_of(tensors[0]), size)
        images = np.empty((2, size[1], tiles.strips[-1, 0] + LANES), np.uint8)
        # Only two rows of fused cells are kept, so that they stay in the CPU's cache.
        _fuse(tensors, rules, factors, tiles, 2, images)
        labels, confidence = np.ascontiguousarray(images[:, :, : size[0]])
        return labels, confidence


def fused_cells(
    tensors: Sequence[Tensor], rules: Rules, factors: Factors | None = None
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """(h, w, K) calibrated probabilities, and the (h, w) cells where they are valid."""
    width, height = grid = size_of(tensors[0])
    tiles = tiling(grid, grid)
    no_strips, no_images = tiles._replace(strips=tiles.strips[:0]), np.empty((2, 0, 0), np.uint8)
    fused = _fuse(tensors, rules, factors, no_strips, height, no_images)
    return fused.p.transpose(0, 2, 1)[:, :width], fused.labels[:height, :width] != UNKNOWN


def fill_cache() -> None:
    """On the very first start, compile in a child process: the compiler keeps 25 MB for good.

    Should the child fail, this process compiles on first use and shows the error itself.
    """
    if needs_caching(sweep):
        script = "from seg_fusion_ros.fusion.kernels import cpu, warm_up; warm_up(cpu.CpuKernel())"
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)


@compiled
def sweep(
    stack: Stack,
    tables: SubsetTables,
    tiles: Tiling,
    sums: Sums,
    fused: FusedRows,
    edge_scores: NDArray[Any],
    rivals: NDArray[Any],
    images: NDArray[Any],
) -> None:
    """Fuse each row of cells just before its pixels need it."""
    stack = Stack(borrow(stack.codes), borrow(stack.subsets), borrow(stack.factors))
    tables = SubsetTables(
        borrow(tables.entries), borrow(tables.forms), borrow(tables.weights), borrow(tables.vectors)
    )
    tiles = Tiling(
        borrow(tiles.bands), borrow(tiles.row_taps), borrow(tiles.strips), borrow(tiles.column_taps)
    )
    sums = Sums(borrow(sums.total), borrow(sums.mixed), borrow(sums.probabilities))
    fused = FusedRows(borrow(fused.scores), borrow(fused.p), borrow(fused.labels))
    edge_scores, rivals, images = borrow(edge_scores), borrow(rivals), borrow(images)
    next_row = 0
    for band in range(len(tiles.bands)):
        above, below = tiles.bands[band, 2], tiles.bands[band, 3]
        for y in range(max(above, next_row), below + 1):
            fuse_row(stack, tables, y, sums, fused, y % len(fused.scores))
        next_row = below + 1
        upsample_band(fused, tiles, band, edge_scores, rivals, images)


def _fuse(
    tensors: Sequence[Tensor],
    rules: Rules,
    factors: Factors | None,
    tiles: Tiling,
    rows_kept: int,
    images: NDArray[np.uint8],
) -> FusedRows:
    stack = _stacked(tensors, factors)
    classes, pitch = tensors[0].shape[2], stack.subsets.shape[1]
    subsets = distinct_subsets(stack.subsets.ravel(), len(tensors)).tolist()
    tables = _tables_for(subsets or [1], rules, classes)
    sums = Sums(*aligned_zeros(3, padded(classes), LANES))
    scores, p = aligned_zeros(2, rows_kept, classes, pitch)
    fused = FusedRows(scores, p, np.full((rows_kept + 1, pitch), UNKNOWN, np.uint8))
    edge_scores, rivals = aligned_zeros(classes, 2, LANES), np.empty(classes, np.int64)
    sweep(stack, tables, tiles, sums, fused, edge_scores, rivals, images)
    return fused


def _stacked(tensors: Sequence[Tensor], factors: Factors | None) -> Stack:
    height, width, classes = tensors[0].shape
    subsets = np.empty((height, padded(width)), np.float32)
    # The codes' memory is kept for this thread's next frame: fresh memory costs more than filling.
    needed = len(tensors) * subsets.size * classes + SPARE_CODES
    if len(getattr(_per_thread, "codes", ())) < needed:
        _per_thread.codes = np.empty(needed, np.uint8)
    for expert, tensor in enumerate(tensors):
        assert tensor.shape == tensors[0].shape
        stack_tensor(read_only(tensor), expert, _per_thread.codes, subsets)
    padded_factors = np.ones((0 if factors is None else len(tensors), *subsets.shape), np.float32)
    if factors is not None:
        padded_factors[:, :, :width] = factors
    return Stack(_per_thread.codes, subsets, padded_factors)


def _tables_for(subsets: Sequence[int], rules: Rules, classes: int) -> SubsetTables:
    entries, tables, first_member = [], [], 0
    for subset in subsets:
        rule = rules(members_of(subset))
        assert rule.weights.shape == (subset.bit_count(), classes, classes)
        if rule not in _tables:
            _tables[rule] = Tables.of(rule, padded(classes))
        tables.append(_tables[rule])
        entries.append((subset, first_member))
        first_member += len(rule.features)
    return SubsetTables(np.array(entries), *map(np.concatenate, zip(*tables, strict=True)))
