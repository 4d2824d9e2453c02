"""Reads a tensor between its cells: on a grid of another size, or wherever a warp looks."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import (
    STEPS_PER_NAT,
    Tensor,
    has_evidence,
)
from seg_fusion_ros.fusion.stacking import flat
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.lanes import LANES, exp2, load, log, registers, spread, store
from seg_fusion_ros.sensors.image import Size, size_of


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
    return size_of(max(tensors, key=lambda tensor: tensor[:, :, 0].size))


def resample(tensor: Tensor, size: Size) -> Tensor:
    """The tensor on another grid. Log-probabilities are interpolated among valid cells only."""
    if size_of(tensor) == size:
        return tensor
    rows, columns = taps(tensor.shape[0], size[1]), taps(tensor.shape[1], size[0])
    x, y = np.meshgrid(
        *(np.add(t.before, t.after_weight, dtype=np.float32) for t in (columns, rows))
    )
    return _sampled(tensor, x, y, rows.nearest[:, None] * tensor.shape[1] + columns.nearest)


def sample_at(tensor: Tensor, places: NDArray[np.float32]) -> Tensor:
    """As `resample`, at (2, h, w) fractions of its width and height. NaN gives no evidence."""
    seen, sides = ~np.isnan(places[0]), size_of(tensor)
    x, y = (
        np.clip(np.where(seen, plane, 0) * side - 0.5, 0, side - 1).astype(np.float32)
        for plane, side in zip(places, sides, strict=True)
    )
    own = np.rint(y).astype(np.intp) * sides[0] + np.rint(x).astype(np.intp)
    return _sampled(tensor, x, y, np.where(seen, own, -1))


def _sampled(
    tensor: Tensor, x: NDArray[np.float32], y: NDArray[np.float32], own: NDArray[np.intp]
) -> Tensor:
    """At positions counted in cells. It abstains where its `own` cell does, or is -1."""
    cells, sampled = flat(tensor), np.zeros((own.size, tensor.shape[2]), np.uint8)
    valid = has_evidence(tensor).ravel()
    _interpolate(cells, valid, tensor.shape[1], x.ravel(), y.ravel(), own.ravel(), sampled)
    return sampled.reshape(*own.shape, -1)


@compiled
def _interpolate(
    cells: NDArray[Any],
    valid: NDArray[Any],
    width: int,
    x: NDArray[Any],
    y: NDArray[Any],
    own: NDArray[Any],
    sampled: NDArray[Any],
) -> None:
    classes = sampled.shape[1]
    planes, masses = registers(classes), registers(1)
    for start in range(0, len(own), LANES):
        count = min(LANES, len(own) - start)
        for lane in range(count):
            at = start + lane
            if own[at] < 0 or not valid[own[at]]:
                continue
            left, top = int(x[at]), int(y[at])
            across, down = x[at] - np.float32(left), y[at] - np.float32(top)
            # A neighbour past the edge weighs nothing, and is not read.
            a = top * width + left
            b, c = a + (across > 0), a + width * (down > 0)
            d, one = b + c - a, np.float32(1)
            wa, wb = valid[a] * (one - across) * (one - down), valid[b] * across * (one - down)
            wc, wd = valid[c] * (one - across) * down, valid[d] * across * down
            scale = np.float32(-1 / STEPS_PER_NAT) / (wa + wb + wc + wd)
            for k in range(classes):
                code = wa * cells[np.uintp(a * classes + k)] + wb * cells[np.uintp(b * classes + k)]
                code += (
                    wc * cells[np.uintp(c * classes + k)] + wd * cells[np.uintp(d * classes + k)]
                )
                planes[np.uintp(k * LANES + lane)] = scale * code
        mass = spread(0)
        for k in range(classes):
            mass = mass + exp2(load(planes, k * LANES) * (1 / math.log(2)))
        store(masses, 0, log(mass))
        for lane in range(count):
            if own[start + lane] >= 0 and valid[own[start + lane]]:
                for k in range(classes):
                    nats = masses[lane] - planes[np.uintp(k * LANES + lane)]
                    sampled[start + lane, k] = min(STEPS_PER_NAT * nats + 0.5, 255)
