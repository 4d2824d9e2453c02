"""From tensors to fused cells, a register of cells at a time."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT
from seg_fusion_ros.fusion.kernels.tables import DENSE, UNUSED
from seg_fusion_ros.fusion.rule import Feature
from seg_fusion_ros.jit import compiled, inlined
from seg_fusion_ros.lanes import (
    LANES,
    Lanes,
    anywhere,
    byte_of,
    exp,
    load,
    load_one,
    load_words,
    log,
    maximum,
    minimum,
    pick,
    registers,
    spread,
    store,
    where,
)

_VOTE, _PROBABILITY = int(Feature.VOTE), int(Feature.PROBABILITY)


@compiled
def fuse_cells(
    stack: NDArray[Any],
    factors: NDArray[Any],
    subsets: NDArray[Any],
    subset: int,
    forms: NDArray[Any],
    weights: NDArray[Any],
    vectors: NDArray[Any],
    sharpness: float,
    scores: NDArray[Any],
    p: NDArray[Any],
    best: NDArray[Any],
) -> None:
    """Writes the cells of this subset. Their best score is 0. `factors` may be empty."""
    classes, padded = len(scores), weights.shape[1]
    stride = scores.shape[1]
    # One register for each class: of what was read, of the total, and of the mixture.
    work = registers(3 * padded)
    read, total, mixed = 0 * padded, padded * LANES, 2 * padded * LANES
    members = np.flatnonzero(subset >> np.arange(len(stack)) & 1)
    mixture = (forms[:, 0] == _PROBABILITY).any()

    for start in range(0, stride - LANES, LANES):
        chosen = load(subsets, start) == subset
        if not anywhere(chosen):
            continue
        for k in range(classes):
            store(work, total + k * LANES, load_one(vectors, k))
            store(work, mixed + k * LANES, 0)
        for i in range(len(forms)):
            feature, form, expert = forms[i, 0], forms[i, 1], members[i]
            if form == UNUSED:
                continue
            for j in range(0, classes, 4):
                words = load_words(stack, (expert * stride + start) * classes + j, classes)
                for place in range(4):
                    store(work, read + (j + place) * LANES, byte_of(words, place))
            if feature == _VOTE:
                _add_votes(work, read, total, weights, i, classes)
                continue
            into = total
            if feature == _PROBABILITY:
                into = mixed
                factor = load(factors, expert * stride + start) if factors.size else spread(1)
                for at in range(read, read + classes * LANES, LANES):
                    store(work, at, factor * exp(load(work, at) * (-1 / STEPS_PER_NAT)))
            if form == DENSE:
                _add_products(work, read, into, weights, i, classes)
                continue
            for k in range(classes):
                term = load(work, read + k * LANES) * load_one(
                    weights, (i * padded + k) * padded + k
                )
                store(work, into + k * LANES, load(work, into + k * LANES) + term)

        top, label = spread(-np.inf), spread(0)
        for k in range(classes):
            score = load(work, total + k * LANES)
            if mixture:
                score = score + log(maximum(load(work, mixed + k * LANES), 1e-37))
                store(work, total + k * LANES, score)
            top, label = maximum(score, top), where(score > top, k, label)
        mass = spread(0)
        for k in range(classes):
            score = maximum((load(work, total + k * LANES) - top) * sharpness, -1e9)
            _store_chosen(scores, k * stride + start, chosen, score)
            odds = exp(score) * load_one(vectors, classes + k)
            store(work, total + k * LANES, odds)
            mass = mass + odds
        share = 1 / mass
        for k in range(classes):
            _store_chosen(p, k * stride + start, chosen, load(work, total + k * LANES) * share)
        _store_chosen(best, start, chosen, label)


@inlined
def _store_chosen(array: NDArray[Any], index: int, chosen: Lanes, values: Lanes) -> None:
    store(array, index, where(chosen, values, load(array, index)))


@inlined
def _add_votes(
    work: NDArray[Any], read: int, into: int, weights: NDArray[Any], i: int, classes: int
) -> None:
    lowest, vote = spread(256), spread(0)
    for j in range(classes):
        code = load(work, read + j * LANES)
        lowest, vote = minimum(code, lowest), where(lowest > code, j, vote)
    padded = weights.shape[1]
    for k in range(classes):
        row = (i * padded + k) * padded
        term = pick(load(weights, row), vote)
        for first in range(LANES, classes, LANES):
            term = where(vote >= first, pick(load(weights, row + first), vote), term)
        store(work, into + k * LANES, load(work, into + k * LANES) + term)


@inlined
def _add_products(
    work: NDArray[Any], read: int, into: int, weights: NDArray[Any], i: int, classes: int
) -> None:
    """Four sums at a time, so that none waits for its last addition."""
    padded = weights.shape[1]
    for k in range(0, classes, 4):
        at, row = into + k * LANES, (i * padded + k) * padded
        a, b = load(work, at), load(work, at + LANES)
        c, d = load(work, at + 2 * LANES), load(work, at + 3 * LANES)
        for j in range(classes):
            value = load(work, read + j * LANES)
            a = a + value * load_one(weights, row + j)
            b = b + value * load_one(weights, row + padded + j)
            c = c + value * load_one(weights, row + 2 * padded + j)
            d = d + value * load_one(weights, row + 3 * padded + j)
        store(work, at, a)
        store(work, at + LANES, b)
        store(work, at + 2 * LANES, c)
        store(work, at + 3 * LANES, d)
