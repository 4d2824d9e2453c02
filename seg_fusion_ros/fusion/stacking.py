"""Lays tensors out for the kernels: for each register of cells, one run of codes per class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.jit import compiled, inlined
from seg_fusion_ros.lanes import LANES, anywhere, load, maximum, store, transpose, where

SPARE = 16 * LANES
"""The bytes that unpacking may write past its last class."""


def pitch_of(width: int) -> int:
    """Rows are padded to whole registers, with copies of the cells that follow."""
    return -(-width // LANES) * LANES


def flat(tensor: Tensor) -> NDArray[np.uint8]:
    codes = tensor.ravel()
    codes.flags.writeable = False  # Some messages are, and each kind of array is compiled anew.
    return codes


def stack_tensors(
    tensors: Sequence[Tensor], stack: NDArray[np.uint8], subsets: NDArray[np.float32]
) -> list[int]:
    """Fills the flat stack, and (h, pitch) with a bit for each expert that has evidence there.

    Returns the subsets that occur, without the empty one.
    """
    _, width, classes = shape = tensors[0].shape
    assert len(stack) >= len(tensors) * subsets.size * classes + SPARE
    for expert, tensor in enumerate(tensors):
        assert tensor.shape == shape
        _stack(flat(tensor), width, classes, expert, stack, subsets)
    return list(map(int, _distinct(subsets.ravel(), len(tensors))))


@compiled
def room_to_unpack(classes: int) -> NDArray[np.uint8]:
    return np.zeros(classes * LANES + SPARE, np.uint8)


@inlined
def unpack_register(
    tensor: NDArray[Any], cell: int, classes: int, spare: NDArray[Any], codes: NDArray[Any], at: int
) -> None:
    """Cells past the flat tensor's end are zeros."""
    start = cell * classes
    if start + LANES * classes + 16 <= len(tensor):
        transpose(tensor, start, classes, codes, at)  # Apart, since setting up the loop costs more.
        for k in range(16, classes, 16):
            transpose(tensor, start + k, classes, codes, at + k * LANES)
        return
    for place in range(LANES * classes):
        spare[place] = tensor[start + place] if start + place < len(tensor) else 0
    for k in range(0, classes, 16):
        transpose(spare, k, classes, codes, at + k * LANES)


@compiled
def _stack(
    tensor: NDArray[Any],
    width: int,
    classes: int,
    expert: int,
    stack: NDArray[Any],
    subsets: NDArray[Any],
) -> None:
    (height, pitch), spare = subsets.shape, room_to_unpack(classes)
    for y in range(height):
        for x in range(0, pitch, LANES):
            cell = y * pitch + x
            at = (expert * subsets.size + cell) * classes
            unpack_register(tensor, y * width + x, classes, spare, stack, at)
            # At most one class has the code 0, so two decide wherever there is a distribution.
            highest = maximum(load(stack, at), load(stack, at + LANES))
            if anywhere(highest == 0):
                for k in range(2, classes):
                    highest = maximum(load(stack, at + k * LANES), highest)
            bit = where(highest > 0, 1 << expert, 0)
            store(subsets, cell, load(subsets, cell) + bit if expert else bit)


@compiled
def _distinct(subsets: NDArray[Any], experts: int) -> NDArray[Any]:
    seen, everyone = np.zeros(1 << experts, np.bool_), (1 << experts) - 1
    for start in range(0, len(subsets), LANES):
        if anywhere(load(subsets, start) < everyone):
            for cell in range(start, start + LANES):
                seen[np.uint32(subsets[np.uintp(cell)])] = True
        else:
            seen[everyone] = True
    seen[0] = False
    return np.flatnonzero(seen)
