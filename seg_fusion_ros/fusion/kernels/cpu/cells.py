"""From stacked tensors to fused cells, a register of cells at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import DOUBLINGS_PER_STEP
from seg_fusion_ros.fusion.kernels.tables import DENSE, UNUSED
from seg_fusion_ros.fusion.methods.rule import Feature
from seg_fusion_ros.jit import inlined
from seg_fusion_ros.lanes import (
    LANES,
    Lanes,
    anywhere,
    exp2,
    load,
    load_one,
    log,
    maximum,
    minimum,
    pick,
    spread,
    store,
    where,
)
from seg_fusion_ros.metrics import UNKNOWN

_VOTE, _PROBABILITY = int(Feature.VOTE), int(Feature.PROBABILITY)


class Book(NamedTuple):
    """The `Tables` of all the subsets in a frame, joined."""

    subsets: NDArray[np.int64]
    """(n, 2) in order: the subset, and the place of its first member in the next two."""
    forms: NDArray[np.int64]
    weights: NDArray[np.float32]
    vectors: NDArray[np.float32]


@inlined
def fuse_row(
    stack: NDArray[Any],
    subsets: NDArray[Any],
    factors: NDArray[Any],
    book: Book,
    y: int,
    kept: int,
    work: NDArray[Any],
    scores: NDArray[Any],
    p: NDArray[Any],
    best: NDArray[Any],
) -> None:
    """Row `y` into row `kept` of the last three. Scores are in bits below the cell's best.

    `work` has three registers for each padded class. `factors` may be empty.
    """
    pages, forms, weights, vectors = book
    (_, classes, pitch), padded = scores.shape, weights.shape[1]
    total, mixed, read = 0 * padded, padded * LANES, 2 * padded * LANES
    page = 0
    for x in range(0, pitch, LANES):
        cell, at = y * pitch + x, kept * classes * pitch + x
        waiting, labels = load(subsets, cell), spread(UNKNOWN)
        for lane in range(LANES):
            if not anywhere(waiting > 0):
                break
            subset = int(subsets[np.uintp(y), np.uintp(x + lane)])
            if not subset or not anywhere(waiting == subset):
                continue
            chosen, waiting = waiting == subset, where(waiting == subset, 0, waiting)
            while pages[page, 0] != subset:
                page += 1 if pages[page, 0] < subset else -1

            own = 3 * classes * page
            for k in range(classes):
                store(work, total + k * LANES, load_one(vectors, own + k))
            member, expert, mixture = pages[page, 1] - 1, -1, False
            while subset >> expert + 1:
                expert += 1
                if not subset >> expert & 1:
                    continue
                member += 1
                feature, form = forms[np.uintp(member), 0], forms[np.uintp(member), 1]
                place, table = expert * subsets.size + cell, member * padded * padded
                codes = place * classes
                if form == UNUSED:
                    continue
                if feature == _VOTE:
                    _add_votes(stack, codes, weights, table, classes, work, total)
                elif feature == _PROBABILITY:
                    for k in range(0 if mixture else classes):
                        store(work, mixed + k * LANES, 0)
                    factor, mixture = load(factors, place) if factors.size else spread(1), True
                    for j in range(classes):
                        chance = exp2(load(stack, codes + j * LANES) * DOUBLINGS_PER_STEP)
                        store(work, read + j * LANES, factor * chance)
                    _add_products(work, read, form, weights, table, classes, work, mixed)
                else:
                    _add_products(stack, codes, form, weights, table, classes, work, total)

            top, label = spread(-np.inf), spread(0)
            for k in range(classes):
                score = load(work, total + k * LANES)
                if mixture:
                    score = score + log(maximum(load(work, mixed + k * LANES), 1e-37))
                    store(work, total + k * LANES, score)
                top, label = maximum(score, top), where(score > top, k, label)
            labels, mass = where(chosen, label, labels), spread(0)
            sharpness = load_one(vectors, own + 2 * classes) * (1 / math.log(2))
            for k in range(classes):
                score = (load(work, total + k * LANES) - top) * sharpness
                _store_chosen(scores, at + k * pitch, chosen, score)
                odds = exp2(maximum(score, -60)) * load_one(vectors, own + classes + k)
                store(work, total + k * LANES, odds)
                mass = mass + odds
            share = 1 / mass
            for k in range(classes):
                _store_chosen(p, at + k * pitch, chosen, load(work, total + k * LANES) * share)
        store(best, kept * pitch + x, labels)


@inlined
def _store_chosen(array: NDArray[Any], index: int, chosen: Lanes, values: Lanes) -> None:
    store(array, index, where(chosen, values, load(array, index)))


@inlined
def _add_votes(
    stack: NDArray[Any],
    codes: int,
    weights: NDArray[Any],
    table: int,
    classes: int,
    work: NDArray[Any],
    into: int,
) -> None:
    lowest, vote = spread(256), spread(0)
    for j in range(classes):
        code = load(stack, codes + j * LANES)
        lowest, vote = minimum(code, lowest), where(code < lowest, j, vote)
    for first in range(0, classes, LANES):
        place = vote - first
        among = where(place >= 0, place, LANES) < LANES
        if anywhere(among):
            for k in range(classes):
                term = pick(load(weights, table + k * weights.shape[1] + first), place)
                store(work, into + k * LANES, load(work, into + k * LANES) + where(among, term, 0))


@inlined
def _add_products(
    values: NDArray[Any],
    first: int,
    form: int,
    weights: NDArray[Any],
    table: int,
    classes: int,
    work: NDArray[Any],
    into: int,
) -> None:
    padded = weights.shape[1]
    if form != DENSE:
        for k in range(classes):
            term = load(values, first + k * LANES) * load_one(weights, table + k * padded + k)
            store(work, into + k * LANES, load(work, into + k * LANES) + term)
        return
    # Four sums at a time, so that none waits for its last addition.
    for k in range(0, classes, 4):
        at, row = into + k * LANES, table + k * padded
        a, b = load(work, at), load(work, at + LANES)
        c, d = load(work, at + 2 * LANES), load(work, at + 3 * LANES)
        for j in range(classes):
            value = load(values, first + j * LANES)
            a = a + value * load_one(weights, row + j)
            b = b + value * load_one(weights, row + padded + j)
            c = c + value * load_one(weights, row + 2 * padded + j)
            d = d + value * load_one(weights, row + 3 * padded + j)
        store(work, at, a)
        store(work, at + LANES, b)
        store(work, at + 2 * LANES, c)
        store(work, at + 3 * LANES, d)
