"""The compiled loops over a labelled frame's pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.kernels.cpu.pixels import blend, weights_of
from seg_fusion_ros.jit import compiled, inlined
from seg_fusion_ros.lanes import (
    LANES,
    Lanes,
    anywhere,
    load,
    load_one,
    log,
    maximum,
    pick,
    registers,
    spread,
    store,
    where,
)
from seg_fusion_ros.metrics import UNKNOWN

_MIN_PROBABILITY = 1e-7


@compiled
def count_pixels(
    truth: NDArray[Any],
    labels: NDArray[Any],
    confidence: NDArray[Any],
    counts: NDArray[Any],
    by_confidence: NDArray[Any],
    scored: NDArray[Any],
) -> None:
    """Adds flat images to a `FrameScore`'s counts. `scored` gets the truth of labelled pixels."""
    for start in range(0, len(truth), LANES):
        true, label = truth[start], labels[start]
        plain = start + LANES <= len(truth) and true != UNKNOWN and label != UNKNOWN
        if plain and _all_are(load(truth, start), true) and _all_are(load(labels, start), label):
            store(scored, start, true)
            counts[true, label] += LANES
            right = np.uintp(true == label)
            if _all_are(load(confidence, start), confidence[start]):
                by_confidence[label, confidence[start], right] += LANES
                continue
            for lane in range(LANES):
                by_confidence[label, confidence[np.uintp(start + lane)], right] += 1
            continue
        for at in range(np.uintp(start), np.uintp(min(start + LANES, len(truth)))):
            true, label = truth[at], labels[at]
            scored[at] = UNKNOWN if label == UNKNOWN else true
            if true == UNKNOWN:
                continue
            if label == UNKNOWN:
                counts[true, -1] += 1
                continue
            counts[true, label] += 1
            by_confidence[label, confidence[at], np.uintp(true == label)] += 1


@compiled
def summed_log_loss(
    scored: NDArray[Any],
    width: int,
    p: NDArray[Any],
    best: NDArray[Any],
    bands: NDArray[Any],
    downs: NDArray[Any],
    strips: NDArray[Any],
    places: NDArray[Any],
) -> float:
    """The true class's probability is upsampled as the kernels upsample confidence."""
    lanes, sums, total = np.arange(LANES).astype(np.float32), registers(1), 0.0
    _, classes, pitch = p.shape
    for band in range(len(bands)):
        gained = spread(0)
        for strip in range(len(strips)):
            column, at = strips[strip, 0], 4 * LANES * strip
            count = (strips[strip + 1, 0] if strip + 1 < len(strips) else width) - column
            cell, upper_row, lower_row = strips[strip, 1], bands[band, 2], bands[band, 3]
            above, below = upper_row * classes * pitch + cell, lower_row * classes * pitch + cell
            left, right = load(places, at), load(places, at + LANES)
            across = load(places, at + 2 * LANES)
            best_above = load(best, upper_row * pitch + cell)
            best_below = load(best, lower_row * pitch + cell)
            over = weights_of(pick(best_above, left), pick(best_above, right), across)
            under = weights_of(pick(best_below, left), pick(best_below, right), across)
            for row in range(bands[band, 0], bands[band, 1]):
                down, first = load_one(downs, 2 * row), row * width + column
                waiting = where(count > load(lanes, 0), load(scored, first), UNKNOWN)
                support = (1 - down) * (over[0] + over[1]) + down * (under[0] + under[1])
                chance, last = spread(1), UNKNOWN
                for lane in range(count):  # Mostly, the first lane's class is that of them all.
                    true = int(scored[np.uintp(first + lane)])
                    if true in (last, UNKNOWN):
                        continue
                    upper = blend(p, true * pitch + above, left, right, over)
                    lower = blend(p, true * pitch + below, left, right, under)
                    own = ((1 - down) * upper + down * lower) / support
                    chance, last = where(waiting == true, own, chance), true
                    waiting = where(waiting == true, UNKNOWN, waiting)
                    if not anywhere(waiting < UNKNOWN):
                        break
                gained = gained + log(maximum(chance, _MIN_PROBABILITY))
        store(sums, 0, gained)
        for lane in range(LANES):
            total -= sums[lane]
    return total


@inlined
def _all_are(values: Lanes, value: int) -> bool:
    return not anywhere(maximum(values - value, value - values) > 0)
