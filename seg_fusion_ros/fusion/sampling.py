"""Reads a tensor between its cells: on a grid of another size, or wherever a warp looks."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import (
    LOG_PROBABILITY,
    STEPS_PER_NAT,
    Tensor,
    has_evidence,
    quantise,
)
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
    grid = finest_grid(tensors)
    return [resample(tensor, grid) for tensor in tensors]


def finest_grid(tensors: Sequence[Tensor]) -> Size:
    return size_of(max(tensors, key=lambda tensor: tensor.size))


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
    resampled = _blended(stretch(LOG_PROBABILITY.take(tensor)), support)
    resampled[~valid[np.ix_(rows.nearest, columns.nearest)]] = 0
    return resampled


def sample_at(tensor: Tensor, places: NDArray[np.float32]) -> Tensor:
    """As `resample`, at (2, h, w) fractions of its width and height. NaN gives no evidence."""
    height, width, classes = tensor.shape
    seen = ~np.isnan(places[0])
    x, y = (
        np.clip(plane[seen] * np.float32(side) - np.float32(0.5), 0, side - 1)
        for plane, side in zip(places, (width, height), strict=True)
    )
    cells, valid = tensor.reshape(-1, classes), has_evidence(tensor).ravel()
    total, support = np.zeros((len(x), classes), np.float32), np.zeros(len(x), np.float32)
    for row, column in product((np.floor(y), np.floor(y) + 1), (np.floor(x), np.floor(x) + 1)):
        weight = (1 - np.abs(row - y)) * (1 - np.abs(column - x))
        at = row.astype(np.intp) * width + column.astype(np.intp)  # Past the edge, it weighs 0.
        total += weight[:, None] * cells.take(at, axis=0, mode="clip")
        support += weight * valid.take(at, mode="clip")
    blend = _blended(total / np.float32(-STEPS_PER_NAT), support[:, None])
    blend[~valid[np.rint(y).astype(np.intp) * width + np.rint(x).astype(np.intp)]] = 0
    sampled = np.zeros((*seen.shape, classes), np.uint8)
    sampled[seen] = blend
    return sampled


def _blended(weighted_log_p: NDArray[np.float32], support: NDArray[np.float32]) -> Tensor:
    log_p = weighted_log_p / np.maximum(support, np.float32(1e-6))
    total = np.exp(log_p) @ np.ones(log_p.shape[-1], np.float32)
    return quantise(log_p - np.log(total)[..., None])
