"""From fused cells to labels and confidence, a register of pixels at a time.

A band is the rows of pixels between two rows of cells, and a strip is one register of columns.
They cross in a tile.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.kernels.cpu.cells import FusedRows
from seg_fusion_ros.fusion.kernels.cpu.simd import (
    LANES,
    Vector,
    any_lane,
    broadcast,
    load,
    load_broadcast,
    maximum,
    minimum,
    permute,
    store,
    where,
)
from seg_fusion_ros.fusion.sampling import taps
from seg_fusion_ros.jit import inlined
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size

Leader = tuple[Vector, Vector, Vector]
"""The best score so far, its class and its probability."""


class Tiling(NamedTuple):
    bands: NDArray[np.int64]
    """(n, 4): the first and the end row, and the rows of cells above and below."""
    row_taps: NDArray[np.float32]
    """(H + 3, 2): the weight of the cells below, and 1 if those hold the pixel."""
    strips: NDArray[np.int64]
    """(n, 2): the first column, and the first column of cells that it reads."""
    column_taps: NDArray[np.float32]
    """(n, 4, LANES): each pixel's `Taps`, counted from that column of cells."""


class _Edge(NamedTuple):
    """The row of cells above or below a tile, and how its pixels interpolate along that row."""

    start: int
    """The flat index of the first cell's first class."""
    left: Vector
    right: Vector
    left_weight: Vector
    right_weight: Vector


@lru_cache(16)
def tiling(grid: Size, size: Size) -> Tiling:
    rows, columns = taps(grid[1], size[1]), taps(grid[0], size[0])
    firsts = np.flatnonzero(np.diff(rows.before, prepend=-1))
    ends = [*firsts[1:], size[1]]
    bands = np.stack([firsts, ends, rows.before[firsts], rows.after[firsts]], axis=1)
    row_taps = np.stack([rows.after_weight, rows.nearest != rows.before], axis=1)
    row_taps = np.pad(row_taps, ((0, 3), (0, 0)))  # Rows are read four at a time.
    strips, column_taps, first = [], [], 0
    while first < size[0]:
        # The cells that a strip reads must fit a register too. Its spare lanes are overwritten.
        cell = columns.before[first]
        end = min(first + LANES, int(np.searchsorted(columns.after, cell + LANES)))
        lanes = np.minimum(np.arange(first, first + LANES), end - 1)
        strips.append((first, cell))
        column_taps.append(np.array(columns)[:, lanes] - [[cell], [cell], [0], [cell]])
        first = end
    return Tiling(bands, row_taps, np.array(strips), np.array(column_taps, np.float32))


@inlined
def upsample_band(
    fused: FusedRows,
    tiles: Tiling,
    band: int,
    edge_scores: NDArray[Any],
    rivals: NDArray[Any],
    images: NDArray[Any],
) -> None:
    """Write one band of the (2, H, W) labels and confidence, whose rows hold the last strip whole.

    `edge_scores` (K, 2, LANES) and `rivals` (K,) are working memory.
    """
    kept, classes, pitch = fused.scores.shape
    first_row, end_row = tiles.bands[band, 0], tiles.bands[band, 1]
    above, below = tiles.bands[band, 2] % kept, tiles.bands[band, 3] % kept
    row_taps, width, confidence = tiles.row_taps, images.shape[2], images.size // 2
    for strip in range(len(tiles.strips)):
        column, cell, at = tiles.strips[strip, 0], tiles.strips[strip, 1], 4 * LANES * strip
        left, right = load(tiles.column_taps, at), load(tiles.column_taps, at + LANES)
        across = load(tiles.column_taps, at + 2 * LANES)
        start_above, start_below = above * classes * pitch + cell, below * classes * pitch + cell
        labels_above = load(fused.labels, above * pitch + cell)
        labels_below = load(fused.labels, below * pitch + cell)
        a, b = permute(labels_above, left), permute(labels_above, right)
        c, d = permute(labels_below, left), permute(labels_below, right)
        low = minimum(minimum(a, b), minimum(c, d))
        high = maximum(maximum(a, b), maximum(c, d))

        # Where all the cells agree, any blend of them agrees too. That is most of an image.
        label = fused.labels[np.uintp(above), np.uintp(cell)]
        if not any_lane(maximum(high - label, label - low) > 0):
            top = bottom = broadcast(0)
            if label != UNKNOWN:
                taps_255 = left, right, 255 * (1 - across), 255 * across
                top = _along(_Edge(start_above, *taps_255), fused.p, label * pitch)
                bottom = _along(_Edge(start_below, *taps_255), fused.p, label * pitch)
            for row in range(first_row, end_row):
                store(images, row * width + column, a)
                level = top + 0.5 + (bottom - top) * load_broadcast(row_taps, 2 * row)
                store(images, confidence + row * width + column, level)
            continue

        upper = _Edge(start_above, left, right, _if_known(a, 1 - across), _if_known(b, across))
        lower = _Edge(start_below, left, right, _if_known(c, 1 - across), _if_known(d, across))
        count = _find_rivals(fused.scores, upper, lower, edge_scores, rivals)
        for first in range(first_row, end_row, 4):
            one, two, three, four = _best_of_four_rows(
                fused.p, upper, lower, edge_scores, rivals, count, row_taps, first
            )
            for row in range(first, min(first + 4, end_row)):
                _, winner, p = one
                one, two, three = two, three, four
                if any_lane(high == UNKNOWN):
                    p = p / _known_weight(upper, lower, load_broadcast(row_taps, 2 * row))
                    own_labels = labels_below if row_taps[row, 1] else labels_above
                    nearest = load(tiles.column_taps, at + 3 * LANES)
                    unknown = permute(own_labels, nearest) == UNKNOWN
                    winner, p = where(unknown, UNKNOWN, winner), where(unknown, 0, p)
                store(images, row * width + column, winner)
                store(images, confidence + row * width + column, 255 * p + 0.5)


@inlined
def _find_rivals(
    scores: NDArray[Any],
    upper: _Edge,
    lower: _Edge,
    edge_scores: NDArray[Any],
    rivals: NDArray[Any],
) -> int:
    """List the classes that may win somewhere in a tile, and return how many they are."""
    _, classes, pitch = scores.shape
    floor = broadcast(-np.inf)
    for k in range(classes):
        top, bottom = _along(upper, scores, k * pitch), _along(lower, scores, k * pitch)
        store(edge_scores, 2 * k * LANES, top)
        store(edge_scores, (2 * k + 1) * LANES, bottom)
        floor = maximum(minimum(top, bottom), floor)
    # Some class scores `floor` all the way down, so one that never reaches it cannot win.
    count = 0
    for k in range(classes):
        peak = maximum(load(edge_scores, 2 * k * LANES), load(edge_scores, (2 * k + 1) * LANES))
        rivals[np.uintp(count)] = k
        count += any_lane(peak >= floor)
    return count


@inlined
def _best_of_four_rows(
    p: NDArray[Any],
    upper: _Edge,
    lower: _Edge,
    edge_scores: NDArray[Any],
    rivals: NDArray[Any],
    count: int,
    row_taps: NDArray[Any],
    first: int,
) -> tuple[Leader, Leader, Leader, Leader]:
    """Four rows share one loop over the rivals, since the CPU cannot predict its length."""
    one = two = three = four = (broadcast(-np.inf), broadcast(0), broadcast(0))
    for rival in range(count):
        k = rivals[rival]
        top, bottom = load(edge_scores, 2 * k * LANES), load(edge_scores, (2 * k + 1) * LANES)
        p_top, p_bottom = _along(upper, p, k * p.shape[2]), _along(lower, p, k * p.shape[2])
        line = (broadcast(k), top, bottom - top, p_top, p_bottom - p_top)
        one = _better(one, line, load_broadcast(row_taps, 2 * first))
        two = _better(two, line, load_broadcast(row_taps, 2 * first + 2))
        three = _better(three, line, load_broadcast(row_taps, 2 * first + 4))
        four = _better(four, line, load_broadcast(row_taps, 2 * first + 6))
    return one, two, three, four


@inlined
def _better(leader: Leader, line: tuple[Vector, ...], down: Vector) -> Leader:
    """`line` is a class, then its score and its probability, each at the top and as a slope."""
    label, score, score_slope, p, p_slope = line
    score, p = score + score_slope * down, p + p_slope * down
    wins = score > leader[0]
    return maximum(score, leader[0]), where(wins, label, leader[1]), where(wins, p, leader[2])


@inlined
def _along(edge: _Edge, planes: NDArray[Any], offset: int) -> Vector:
    """One class's values, interpolated along the edge."""
    cells = load(planes, edge.start + offset)
    left, right = permute(cells, edge.left), permute(cells, edge.right)
    return edge.left_weight * left + edge.right_weight * right


@inlined
def _if_known(labels: Vector, weight: Vector) -> Vector:
    return where(labels == UNKNOWN, 0, weight)


@inlined
def _known_weight(upper: _Edge, lower: _Edge, down: Vector) -> Vector:
    """How much of each pixel's interpolation falls on cells with evidence."""
    top, bottom = upper.left_weight + upper.right_weight, lower.left_weight + lower.right_weight
    return (1 - down) * top + down * bottom
