"""From tensors to fused cells, a register of cells at a time.

A subset is the set of experts that have evidence in a cell, as a bit mask. Each has its own rule.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import DOUBLINGS_PER_STEP
from seg_fusion_ros.fusion.kernels.cpu.simd import (
    LANES,
    Vector,
    any_lane,
    broadcast,
    exp2,
    load,
    load_broadcast,
    log,
    maximum,
    minimum,
    permute,
    store,
    transpose,
    where,
)
from seg_fusion_ros.fusion.kernels.tables import DENSE, UNUSED
from seg_fusion_ros.fusion.methods.rule import Feature
from seg_fusion_ros.jit import compiled, inlined
from seg_fusion_ros.metrics import UNKNOWN

SPARE_CODES = 16 * LANES
"""The bytes that stacking may write past its last class."""
_VOTE, _PROBABILITY = int(Feature.VOTE), int(Feature.PROBABILITY)


class Stack(NamedTuple):
    """A frame's tensors. The pitch is their width, padded to whole registers."""

    codes: NDArray[np.uint8]
    """Flat. For each expert and each register of cells, it holds one run of LANES per class."""
    subsets: NDArray[np.float32]
    """(h, pitch)"""
    factors: NDArray[np.float32]
    """(experts, h, pitch), or empty."""


class SubsetTables(NamedTuple):
    """The `Tables` of all the subsets in a frame, joined."""

    entries: NDArray[np.int64]
    """(n, 2) in ascending order: a subset, and its first member's row in the next two."""
    forms: NDArray[np.int64]
    weights: NDArray[np.float32]
    vectors: NDArray[np.float32]


class Sums(NamedTuple):
    """Working memory for one register of cells: (padded K, LANES) each."""

    total: NDArray[np.float32]
    mixed: NDArray[np.float32]
    """The sum of the terms that are probabilities, whose logarithm joins the total."""
    probabilities: NDArray[np.float32]
    """Of one expert."""


class FusedRows(NamedTuple):
    """Rows of fused cells. Scores and probabilities mean nothing where the label is UNKNOWN."""

    scores: NDArray[np.float32]
    """(rows, K, pitch) in bits, relative to the cell's best."""
    p: NDArray[np.float32]
    """(rows, K, pitch) calibrated probabilities."""
    labels: NDArray[np.uint8]
    """(rows + 1, pitch). The spare row lets a register be read at any cell."""


@compiled
def stack_tensor(
    tensor: NDArray[Any], expert: int, codes: NDArray[Any], subsets: NDArray[Any]
) -> None:
    """Put one expert's (h, w, K) tensor into a `Stack`. The experts must come in their order."""
    height, width, classes = tensor.shape
    pitch, tail = subsets.shape[1], np.zeros(classes * LANES + SPARE_CODES, np.uint8)
    for y in range(height):
        for x in range(0, pitch, LANES):
            cell = y * pitch + x
            start, at = (y * width + x) * classes, (expert * subsets.size + cell) * classes
            if start + LANES * classes + 16 <= tensor.size:
                # The first 16 classes are apart, since setting up the loop costs more than they do.
                transpose(tensor, start, classes, codes, at)
                for k in range(16, classes, 16):
                    transpose(tensor, start + k, classes, codes, at + k * LANES)
            else:  # Reading 16 bytes of each cell would run past the tensor's end.
                for i in range(LANES * classes):
                    tail[i] = tensor.flat[start + i] if start + i < tensor.size else 0
                for k in range(0, classes, 16):
                    transpose(tail, k, classes, codes, at + k * LANES)
            # At most one class has the code 0, so two decide wherever there is a distribution.
            highest = maximum(load(codes, at), load(codes, at + LANES))
            if any_lane(highest == 0):
                for k in range(2, classes):
                    highest = maximum(load(codes, at + k * LANES), highest)
            bit = where(highest > 0, 1 << expert, 0)
            store(subsets, cell, load(subsets, cell) + bit if expert else bit)


@compiled
def distinct_subsets(subsets: NDArray[Any], experts: int) -> NDArray[Any]:
    """Those that occur in a flat array, in ascending order and without the empty one."""
    seen, everyone = np.zeros(1 << experts, np.bool_), (1 << experts) - 1
    for start in range(0, len(subsets), LANES):
        if any_lane(load(subsets, start) < everyone):
            for cell in range(start, start + LANES):
                seen[np.uint32(subsets[np.uintp(cell)])] = True
        else:
            seen[everyone] = True
    seen[0] = False
    return np.flatnonzero(seen)


@inlined
def fuse_row(
    stack: Stack, tables: SubsetTables, y: int, sums: Sums, fused: FusedRows, row: int
) -> None:
    """Fuse row `y` of the stack into `row` of `fused`."""
    _, classes, pitch = fused.scores.shape
    entry = 0
    for x in range(0, pitch, LANES):
        cell = y * pitch + x
        waiting, labels = load(stack.subsets, cell), broadcast(UNKNOWN)
        later_pass = False  # Each subset in the register takes one pass. Mostly there is only one.
        for lane in range(LANES):
            if not any_lane(waiting > 0):
                break
            # An unsigned index spares numba's test for a negative one.
            subset = int(stack.subsets[np.uintp(y), np.uintp(x + lane)])
            chosen = waiting == subset
            if not subset or not any_lane(chosen):
                continue
            waiting = where(chosen, 0, waiting)
            while tables.entries[entry, 0] != subset:
                entry += 1 if tables.entries[entry, 0] < subset else -1

            mixture = _add_terms(stack, tables, entry, subset, cell, classes, sums)
            top, label = _best_class(sums, mixture, classes)
            labels = where(chosen, label, labels)
            at = row * classes * pitch + x
            _normalise(sums, top, tables, entry, chosen, later_pass, fused, at)
            later_pass = True
        store(fused.labels, row * pitch + x, labels)


@inlined
def _add_terms(
    stack: Stack, tables: SubsetTables, entry: int, subset: int, cell: int, classes: int, sums: Sums
) -> bool:
    """Sum the bias and each member's term. Returns whether any term is a probability."""
    for k in range(classes):
        store(sums.total, k * LANES, load_broadcast(tables.vectors, 3 * classes * entry + k))
    member, expert, mixture = tables.entries[entry, 1] - 1, -1, False
    while subset >> (expert + 1):
        expert += 1
        if not (subset >> expert) & 1:
            continue
        member += 1
        feature, form = tables.forms[np.uintp(member), 0], tables.forms[np.uintp(member), 1]
        own_cell = expert * stack.subsets.size + cell
        start = own_cell * classes
        if form == UNUSED:
            continue
        if feature == _VOTE:
            _add_votes(stack.codes, start, tables.weights, member, classes, sums.total)
        elif feature == _PROBABILITY:
            if not mixture:
                for k in range(classes):
                    store(sums.mixed, k * LANES, 0)
            mixture = True
            factor = load(stack.factors, own_cell) if stack.factors.size else broadcast(1)
            for k in range(classes):
                p = exp2(load(stack.codes, start + k * LANES) * DOUBLINGS_PER_STEP)
                store(sums.probabilities, k * LANES, factor * p)
            _add_products(sums.probabilities, 0, form, tables.weights, member, classes, sums.mixed)
        else:
            _add_products(stack.codes, start, form, tables.weights, member, classes, sums.total)
    return mixture


@inlined
def _add_votes(
    codes: NDArray[Any],
    start: int,
    weights: NDArray[Any],
    member: int,
    classes: int,
    total: NDArray[Any],
) -> None:
    """Add the column of weights that belongs to the expert's most probable class."""
    side = weights.shape[1]
    lowest, vote = broadcast(256), broadcast(0)
    for j in range(classes):
        code = load(codes, start + j * LANES)
        lowest, vote = minimum(code, lowest), where(code < lowest, j, vote)
    for first in range(0, classes, LANES):
        column = vote - first
        in_range = where(column >= 0, column, LANES) < LANES
        if any_lane(in_range):
            for k in range(classes):
                term = permute(load(weights, (member * side + k) * side + first), column)
                store(total, k * LANES, load(total, k * LANES) + where(in_range, term, 0))


@inlined
def _add_products(
    values: NDArray[Any],
    start: int,
    form: int,
    weights: NDArray[Any],
    member: int,
    classes: int,
    total: NDArray[Any],
) -> None:
    """Add the product of the member's weights and the values."""
    side = weights.shape[1]
    table = member * side * side
    if form != DENSE:
        for k in range(classes):
            term = load(values, start + k * LANES) * load_broadcast(weights, table + k * side + k)
            store(total, k * LANES, load(total, k * LANES) + term)
        return
    # Four sums at a time, so that none waits for its last addition.
    for k in range(0, classes, 4):
        at, row = k * LANES, table + k * side
        a, b = load(total, at), load(total, at + LANES)
        c, d = load(total, at + 2 * LANES), load(total, at + 3 * LANES)
        for j in range(classes):
            value = load(values, start + j * LANES)
            a = a + value * load_broadcast(weights, row + j)
            b = b + value * load_broadcast(weights, row + side + j)
            c = c + value * load_broadcast(weights, row + 2 * side + j)
            d = d + value * load_broadcast(weights, row + 3 * side + j)
        store(total, at, a)
        store(total, at + LANES, b)
        store(total, at + 2 * LANES, c)
        store(total, at + 3 * LANES, d)


@inlined
def _best_class(sums: Sums, mixture: bool, classes: int) -> tuple[Vector, Vector]:
    """Complete the total, and return its highest score and that score's class."""
    top, label = broadcast(-np.inf), broadcast(0)
    for k in range(classes):
        score = load(sums.total, k * LANES)
        if mixture:
            score = score + log(maximum(load(sums.mixed, k * LANES), 1e-37))
            store(sums.total, k * LANES, score)
        top, label = maximum(score, top), where(score > top, k, label)
    return top, label


@inlined
def _normalise(
    sums: Sums,
    top: Vector,
    tables: SubsetTables,
    entry: int,
    chosen: Vector,
    later_pass: bool,
    fused: FusedRows,
    at: int,
) -> None:
    """Store the chosen lanes' scores and calibrated probabilities."""
    _, classes, pitch = fused.scores.shape
    prior_odds = (3 * entry + 1) * classes
    bits_per_unit = load_broadcast(tables.vectors, (3 * entry + 2) * classes) * (1 / math.log(2))
    mass = broadcast(0)
    for k in range(classes):
        score = (load(sums.total, k * LANES) - top) * bits_per_unit
        _store_chosen(fused.scores, at + k * pitch, score, chosen, later_pass)
        odds = exp2(maximum(score, -60)) * load_broadcast(tables.vectors, prior_odds + k)
        store(sums.total, k * LANES, odds)
        mass = mass + odds
    share = 1 / mass
    for k in range(classes):
        p = load(sums.total, k * LANES) * share
        _store_chosen(fused.p, at + k * pitch, p, chosen, later_pass)


@inlined
def _store_chosen(
    array: NDArray[Any], index: int, values: Vector, chosen: Vector, later_pass: bool
) -> None:
    """The first pass has nothing to keep, and storing only some lanes is slow on AMD's CPUs."""
    if later_pass:
        values = where(chosen, values, load(array, index))
    store(array, index, values)
