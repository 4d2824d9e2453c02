"""From fused cells to labels and confidence, a register of pixels at a time.

A tile is one register wide, and as high as the rows that lie between two rows of cells.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.sampling import taps
from seg_fusion_ros.jit import inlined
from seg_fusion_ros.lanes import (
    LANES,
    Lanes,
    anywhere,
    load,
    load_one,
    maximum,
    minimum,
    pick,
    spread,
    store,
    where,
)
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size

Leader = tuple[Lanes, Lanes, Lanes]
"""The best score so far, its class and its probability."""


class Tiling(NamedTuple):
    bands: NDArray[np.int64]
    """(n, 4): the first and the end row, and the rows of cells above and below."""
    downs: NDArray[np.float32]
    """(H + 3, 2): the weight of the row below, and 1 if that row holds the pixel."""
    strips: NDArray[np.int64]
    """(n, 2): the first column, and the first column of cells that it reads."""
    places: NDArray[np.float32]
    """(n, 4, LANES): each pixel's `Taps`, counted from that column of cells."""


@lru_cache(16)
def tiling(grid: Size, size: Size) -> Tiling:
    rows, columns = taps(grid[1], size[1]), taps(grid[0], size[0])
    firsts = np.flatnonzero(np.diff(rows.before, prepend=-1))
    cells = rows.before[firsts], rows.after[firsts]
    bands = np.stack([firsts, [*firsts[1:], size[1]], *cells], axis=1)
    downs = np.stack([rows.after_weight, rows.nearest != rows.before], axis=1)
    downs = np.pad(downs, ((0, 3), (0, 0)))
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


@inlined
def upsample_band(
    scores: NDArray[Any],
    p: NDArray[Any],
    best: NDArray[Any],
    kept: tuple[int, int],
    rows: tuple[int, int],
    tiles: Tiling,
    edges: NDArray[Any],
    rivals: NDArray[Any],
    images: NDArray[Any],
) -> None:
    """`kept` tells where the cells above and below lie. Those without evidence may hold anything.

    The images' rows must hold the last strip whole. `edges` has room for each class's score along
    a tile's upper and lower edge.
    """
    _, classes, pitch = scores.shape
    _, downs, strips, places = tiles
    (first_row, end_row), width, second = rows, images.shape[2], images.size // 2
    for strip in range(len(strips)):
        column, cell, at = strips[strip, 0], strips[strip, 1], 4 * LANES * strip
        above, below = kept[0] * classes * pitch + cell, kept[1] * classes * pitch + cell
        left, right = load(places, at), load(places, at + LANES)
        across = load(places, at + 2 * LANES)
        best_above, best_below = (
            load(best, kept[0] * pitch + cell),
            load(best, kept[1] * pitch + cell),
        )
        a, b = pick(best_above, left), pick(best_above, right)
        c, d = pick(best_below, left), pick(best_below, right)
        low = minimum(minimum(a, b), minimum(c, d))
        high = maximum(maximum(a, b), maximum(c, d))

        # Where all the cells agree, any blend of them agrees too: most of an image.
        label = best[np.uintp(kept[0]), np.uintp(cell)]
        if not anywhere(maximum(high - label, label - low) > 0):
            upper = lower = spread(0)
            if label != UNKNOWN:
                weights = 255 * (1 - across), 255 * across
                upper = blend(p, label * pitch + above, left, right, weights)
                lower = blend(p, label * pitch + below, left, right, weights)
            for row in range(first_row, end_row):
                store(images, row * width + column, a)
                sure = upper + 0.5 + (lower - upper) * load_one(downs, 2 * row)
                store(images, second + row * width + column, sure)
            continue

        over, under = weights_of(a, b, across), weights_of(c, d, across)
        floor = spread(-np.inf)
        for k in range(classes):
            upper = blend(scores, k * pitch + above, left, right, over)
            lower = blend(scores, k * pitch + below, left, right, under)
            store(edges, 2 * k * LANES, upper)
            store(edges, (2 * k + 1) * LANES, lower)
            floor = maximum(minimum(upper, lower), floor)
        # Some class scores `floor` all the way down, so one that never reaches it cannot win.
        count = 0
        for k in range(classes):
            peak = maximum(load(edges, 2 * k * LANES), load(edges, (2 * k + 1) * LANES))
            rivals[np.uintp(count)] = k
            count += anywhere(peak >= floor)

        # Four rows at a time, since the length of the loop over the rivals is hard to predict.
        for first in range(first_row, end_row, 4):
            one = two = three = four = (spread(-np.inf), spread(0), spread(0))
            for rival in range(count):
                k = rivals[rival]
                upper, lower = load(edges, 2 * k * LANES), load(edges, (2 * k + 1) * LANES)
                chance = blend(p, k * pitch + above, left, right, over)
                change = blend(p, k * pitch + below, left, right, under) - chance
                line = (spread(k), upper, lower - upper, chance, change)
                one = _better(one, line, load_one(downs, 2 * first))
                two = _better(two, line, load_one(downs, 2 * first + 2))
                three = _better(three, line, load_one(downs, 2 * first + 4))
                four = _better(four, line, load_one(downs, 2 * first + 6))
            for row in range(first, min(first + 4, end_row)):
                (_, winner, sure), one, two, three = one, two, three, four
                if anywhere(high == UNKNOWN):
                    down = load_one(downs, 2 * row)
                    sure = sure / ((1 - down) * (over[0] + over[1]) + down * (under[0] + under[1]))
                    own = best_below if downs[row, 1] else best_above
                    unknown = pick(own, load(places, at + 3 * LANES)) == UNKNOWN
                    winner, sure = where(unknown, UNKNOWN, winner), where(unknown, 0, sure)
                store(images, row * width + column, winner)
                store(images, second + row * width + column, 255 * sure + 0.5)


@inlined
def _better(leader: Leader, line: tuple[Lanes, ...], down: Lanes) -> Leader:
    """`line` is a class, then its score and its probability, each at the top and as a slope."""
    label, score, slope, chance, change = line
    score, chance = score + slope * down, chance + change * down
    wins = score > leader[0]
    return maximum(score, leader[0]), where(wins, label, leader[1]), where(wins, chance, leader[2])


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
