"""How the cells of a tensor map onto a grid of another size. Both grids span the same view."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import LOG_PROBABILITY, Tensor, has_evidence, quantise
from seg_fusion_ros.sensors.picture import Size, size_of


class Taps(NamedTuple):
    """Along one axis, for each pixel: the two cells around it, and the one that holds it."""

    before: NDArray[np.intp]
    after: NDArray[np.intp]
    after_weight: NDArray[np.float32]
    nearest: NDArray[np.intp]


def nearest_cells(cells: int, pixels: int) -> NDArray[np.intp]:
    return (2 * np.arange(pixels, dtype=np.intp) + 1) * cells // (2 * pixels)


@lru_cache(64)
def taps(cells: int, pixels: int) -> Taps:
    position = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
    before = position.astype(np.intp)
    after = np.minimum(before + 1, cells - 1)
    return Taps(before, after, (position - before).astype(np.float32), nearest_cells(cells, pixels))


def on_one_grid(tensors: Sequence[Tensor]) -> list[Tensor]:
    """The tensors, all at the size of the finest."""
    grid = size_of(max(tensors, key=lambda tensor: tensor.size))
    return [resample(tensor, grid) for tensor in tensors]


def resample(tensor: Tensor, size: Size) -> Tensor:
    """The tensor on another grid. Log-probabilities are interpolated among valid cells only."""
    if size_of(tensor) == size:
        return tensor
    rows, columns = taps(tensor.shape[0], size[1]), taps(tensor.shape[1], size[0])

    def stretch(values: NDArray[np.float32]) -> NDArray[np.float32]:
        for axis, tap in enumerate((rows, columns)):
            weight = tap.after_weight.reshape(-1, *[1] * (2 - axis))
            before = values.take(tap.before, axis)
            values = before + weight * (values.take(tap.after, axis) - before)
        return values

    valid = has_evidence(tensor)
    support = stretch(valid[:, :, None].astype(np.float32))
    # A cell without evidence holds zeros, so it adds nothing to the numerator.
    log_p = stretch(LOG_PROBABILITY.take(tensor)) / np.maximum(support, np.float32(1e-6))
    total = np.exp(log_p) @ np.ones(tensor.shape[2], np.float32)
    resampled = quantise(log_p - np.log(total)[:, :, None])
    resampled[~valid[np.ix_(rows.nearest, columns.nearest)]] = 0
    return resampled
