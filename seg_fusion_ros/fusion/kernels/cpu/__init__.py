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
from seg_fusion_ros.fusion.kernels.cpu.cells import Book, fuse_row
from seg_fusion_ros.fusion.kernels.cpu.pixels import Tiling, tiling, upsample_band
from seg_fusion_ros.fusion.kernels.tables import Tables
from seg_fusion_ros.fusion.methods.rule import Factors, Rule, Rules, members_of
from seg_fusion_ros.fusion.stacking import SPARE, pitch_of, stack_tensors
from seg_fusion_ros.jit import compiled, needs_caching
from seg_fusion_ros.lanes import LANES, registers
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size, size_of

_tables: WeakKeyDictionary[Rule, Tables] = WeakKeyDictionary()
_own = threading.local()


class CpuKernel:
    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        tiles = tiling(size_of(tensors[0]), size)
        images = np.empty((2, size[1], tiles.strips[-1, 0] + LANES), np.uint8)
        sweep(*_arguments(tensors, rules, factors, 2), *tiles, images)
        images = np.ascontiguousarray(images[:, :, : size[0]])
        return images[0], images[1]


def fused_cells(
    tensors: Sequence[Tensor], rules: Rules, factors: Factors | None = None
) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """(h, K, pitch) calibrated probabilities, and (h, pitch) labels, which may be UNKNOWN.

    A register can be read at any cell.
    """
    grid = size_of(tensors[0])
    tiles, no_images = tiling(grid, grid), np.empty((2, 0, 0), np.uint8)
    tiles = tiles._replace(strips=tiles.strips[:0])
    return sweep(*_arguments(tensors, rules, factors, grid[1]), *tiles, no_images)


def fill_cache() -> None:
    """On the very first start, compile in a child: the compiler keeps 25 MB for good.

    Should the child fail, this process compiles on first use and shows the error itself.
    """
    if needs_caching(sweep):
        script = "from seg_fusion_ros.fusion.kernels import cpu, warm_up; warm_up(cpu.CpuKernel())"
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)


def _arguments(
    tensors: Sequence[Tensor], rules: Rules, factors: Factors | None, rows_kept: int
) -> tuple[Any, Any, Any, Any, Any, Any, Any, int]:
    height, width, classes = tensors[0].shape
    subsets = np.empty((height, pitch_of(width)), np.float32)
    # Kept for this thread's next frame: fresh memory would cost more than filling it.
    needed = len(tensors) * subsets.size * classes + SPARE
    if len(getattr(_own, "stack", ())) < needed:
        _own.stack = np.empty(needed, np.uint8)
    present = stack_tensors(tensors, _own.stack, subsets) or [1]
    scale = np.empty((0 if factors is None else len(tensors), *subsets.shape), np.float32)
    if factors is not None:
        scale[:, :, :width], scale[:, :, width:] = factors, 1
    pages, tables, first = [], [], 0
    for subset in present:
        rule = rules(members_of(subset))
        assert rule.weights.shape == (subset.bit_count(), classes, classes)
        tables.append(_tables.get(rule) or _tables.setdefault(rule, Tables.of(rule)))
        pages.append((subset, first))
        first += len(rule.features)
    forms, weights, vectors = map(np.concatenate, zip(*tables, strict=True))
    return _own.stack, subsets, scale, np.array(pages), forms, weights, vectors, rows_kept


@compiled
def sweep(
    stack: NDArray[Any],
    subsets: NDArray[Any],
    factors: NDArray[Any],
    pages: NDArray[Any],
    forms: NDArray[Any],
    weights: NDArray[Any],
    vectors: NDArray[Any],
    rows_kept: int,
    bands: NDArray[Any],
    downs: NDArray[Any],
    strips: NDArray[Any],
    places: NDArray[Any],
    images: NDArray[Any],
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Fuses each row of cells just before its pixels need it. Two rows stay in the CPU's cache."""
    book, tiles = Book(pages, forms, weights, vectors), Tiling(bands, downs, strips, places)
    classes, pitch = vectors.shape[1], subsets.shape[1]
    shape, count = (rows_kept, classes, pitch), rows_kept * classes * pitch
    scores = registers(count // LANES + 1)[:count].reshape(shape)
    p = registers(count // LANES + 1)[:count].reshape(shape)
    best = np.full((rows_kept + 1, pitch), UNKNOWN, np.uint8)
    work, edges = registers(3 * weights.shape[1]), registers(2 * classes)
    rivals, fused = np.empty(classes, np.int64), -1
    for band in range(len(bands)):
        above, below = bands[band, 2], bands[band, 3]
        for y in range(max(above, fused + 1), below + 1):
            fuse_row(stack, subsets, factors, book, y, y % rows_kept, work, scores, p, best)
        fused, kept = below, (above % rows_kept, below % rows_kept)
        rows = bands[band, 0], bands[band, 1]
        upsample_band(scores, p, best, kept, rows, tiles, edges, rivals, images)
    return p, best
