"""Lays a frame's tensors side by side, and finds the experts that have evidence in each cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.lanes import LANES, anywhere, byte_of, load_words, spread, store, where


def stride_for(cells: int) -> int:
    """Leaves room to read a register at any cell. An odd number of cache lines spreads the load."""
    return 16 * (cells // 16 + 2 | 1)


def stack_tensors(
    tensors: Sequence[Tensor], stack: NDArray[np.uint8], subsets: NDArray[Any]
) -> list[int]:
    """Fills (experts, stride, K), which began as zeros, and (stride,). Returns the subsets met."""
    for own, tensor in zip(stack, tensors, strict=True):
        own[: tensor.size // stack.shape[2]].reshape(tensor.shape)[:] = tensor
    return list(map(int, _mark_subsets(stack, subsets)))


@compiled
def _mark_subsets(stack: NDArray[Any], subsets: NDArray[Any]) -> NDArray[Any]:
    """Gives each cell a bit for each expert that is not all zeros there."""
    experts, stride, classes = stack.shape
    seen, everyone = np.zeros(1 << experts, np.bool_), (1 << experts) - 1
    for start in range(0, stride - LANES, LANES):
        subset = spread(0)
        for expert in range(experts):
            at = (expert * stride + start) * classes
            # At most one class has the code 0, so two decide wherever there is a distribution.
            words = load_words(stack, at, classes)
            total = byte_of(words, 0) + byte_of(words, 1)
            if anywhere(total == 0):
                for j in range(0, classes, 4):
                    words = load_words(stack, at + j, classes)
                    for place in range(4):
                        if j + place < classes:
                            total = total + byte_of(words, place)
            subset = subset + where(total > 0, 1 << expert, 0)
        store(subsets, start, subset)
        if anywhere(everyone > subset):
            for cell in range(start, start + LANES):
                seen[np.uintp(subsets[np.uintp(cell)])] = True
        else:
            seen[everyone] = True
    seen[0] = False
    return np.flatnonzero(seen)
