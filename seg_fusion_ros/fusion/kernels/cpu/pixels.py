"""From fused cells to labels and confidence, a register of pixels at a time.

A tile is one register wide, and as high as the rows that lie between two rows of cells.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.sampling import taps
from seg_fusion_ros.jit import compiled, inlined
from seg_fusion_ros.lanes import (
    LANES,
    Lanes,
    anywhere,
    load,
    load_one,
    maximum,
    minimum,
    pick,
    registers,
    spread,
    store,
    where,
)
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.picture import Size


class Tiling(NamedTuple):
    bands: NDArray[np.int64]
    """(n, 4): the first and the end row, and the first cell of the rows above and below."""
    downs: NDArray[np.float32]
    """(H, 2): the weight of the row below, and 1 if that row holds the pixel."""
    strips: NDArray[np.int64]
    """(n, 2): the first column, and the first column of cells that it reads."""
    places: NDArray[np.float32]
    """(n, 4, LANES): each pixel's `Taps`, counted from that column of cells."""


@lru_cache(16)
def tiling(grid: Size, size: Size) -> Tiling:
    rows, columns = taps(grid[1], size[1]), taps(grid[0], size[0])
    firsts = np.flatnonzero(np.diff(rows.before, prepend=-1))
    cells = grid[0] * rows.before[firsts], grid[0] * rows.after[firsts]
    bands = np.stack([firsts, [*firsts[1:], size[1]], *cells], axis=1)
    downs = np.stack([rows.after_weight, rows.nearest != rows.before], axis=1)
    strips, places, first = [], [], 0
    while first < size[0]:
        # The cells that a strip reads must fit a register too. Its spare lanes are overwritten.
        cell = columns.before[first]
        end = min(first + LANES, int(np.searchsorted(columns.after, cell + LANES)))
        lanes = np.minimum(np.arange(first, first + LANES), end - 1)
        strips.append((first, cell))
        places.append(np.array(columns)[:, lanes] - [[cell], [cell], [0], [cell]])
        first = end
    return Tiling(bands, downs, np.array(strips), np.array(places, np.float32))


@compiled
def upsample(
    scores: NDArray[Any],
    p: NDArray[Any],
    best: NDArray[Any],
    bands: NDArray[Any],
    downs: NDArray[Any],
    strips: NDArray[Any],
    places: NDArray[Any],
    labels: NDArray[Any],
    confidence: NDArray[Any],
) -> None:
    """The images' rows must hold the last strip whole. Cells without evidence may hold anything."""
    classes, stride = scores.shape
    width = labels.shape[1]
    # For each class, its score and its probability along the tile's upper and lower edge.
    edges, rivals = registers(4 * classes), np.empty(classes, np.int64)
    for band in range(len(bands)):
        first_row, end_row = bands[band, 0], bands[band, 1]
        for strip in range(len(strips)):
            column, at = strips[strip, 0], 4 * LANES * strip
            above, below = bands[band, 2] + strips[strip, 1], bands[band, 3] + strips[strip, 1]
            left, right = load(places, at), load(places, at + LANES)
            across = load(places, at + 2 * LANES)
            best_above, best_below = load(best, above), load(best, below)
            a, b = pick(best_above, left), pick(best_above, right)
            c, d = pick(best_below, left), pick(best_below, right)
            low = minimum(minimum(a, b), minimum(c, d))
            high = maximum(maximum(a, b), maximum(c, d))

            # Where all the cells agree, any blend of them agrees too: most of a picture.
            label = best[above]
            if not anywhere(maximum(high - label, label - low) > 0):
                upper = lower = spread(0)
                if label != UNKNOWN:
                    weights = 255 * (1 - across), 255 * across
                    upper = blend(p, label * stride + above, left, right, weights)
                    lower = blend(p, label * stride + below, left, right, weights)
                for row in range(first_row, end_row):
                    store(labels, row * width + column, a)
                    sure = upper + 0.5 + (lower - upper) * load_one(downs, 2 * row)
                    store(confidence, row * width + column, sure)
                continue

            over, under = weights_of(a, b, across), weights_of(c, d, across)
            floor = spread(-np.inf)
            for k in range(classes):
                upper = blend(scores, k * stride + above, left, right, over)
                lower = blend(scores, k * stride + below, left, right, under)
                store(edges, 4 * k * LANES, upper)
                store(edges, (4 * k + 1) * LANES, lower)
                floor = maximum(minimum(upper, lower), floor)
            # Some class scores `floor` all the way down, so one that never reaches it cannot win.
            count = 0
            for k in range(classes):
                peak = maximum(load(edges, 4 * k * LANES), load(edges, (4 * k + 1) * LANES))
                rivals[count] = k
                count += anywhere(peak >= floor)
            for rival in range(count):
                k = rivals[rival]
                store(edges, (4 * k + 2) * LANES, blend(p, k * stride + above, left, right, over))
                store(edges, (4 * k + 3) * LANES, blend(p, k * stride + below, left, right, under))

            own = load(places, at + 3 * LANES)
            for row in range(first_row, end_row):
                down = load_one(downs, 2 * row)
                up = 1 - down
                top, winner, sure = spread(-np.inf), spread(0), spread(0)
                for rival in range(count):
                    k = rivals[rival]
                    edge = 4 * k * LANES
                    score = up * load(edges, edge) + down * load(edges, edge + LANES)
                    chance = up * load(edges, edge + 2 * LANES)
                    chance = chance + down * load(edges, edge + 3 * LANES)
                    winner, sure = where(score > top, k, winner), where(score > top, chance, sure)
                    top = maximum(score, top)
                support = up * (over[0] + over[1]) + down * (under[0] + under[1])
                unknown = pick(best_below if downs[row, 1] else best_above, own) == UNKNOWN
                store(labels, row * width + column, where(unknown, UNKNOWN, winner))
                sure = where(unknown, 0, 255 * sure / support + 0.5)
                store(confidence, row * width + column, sure)


@inlined
def weights_of(best_left: Lanes, best_right: Lanes, across: Lanes) -> tuple[Lanes, Lanes]:
    """A cell without evidence weighs nothing."""
    return where(best_left == UNKNOWN, 0, 1 - across), where(best_right == UNKNOWN, 0, across)


@inlined
def blend(
    planes: NDArray[Any], index: int, left: Lanes, right: Lanes, weights: tuple[Lanes, Lanes]
) -> Lanes:
    cells = load(planes, index)
    return weights[0] * pick(cells, left) + weights[1] * pick(cells, right)
