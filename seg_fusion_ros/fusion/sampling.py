"""Reads a tensor between its cells: on a grid of another size, or at any image coordinates."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT, Tensor, has_evidence
from seg_fusion_ros.jit import compiled, inlined, read_only
from seg_fusion_ros.sensors.image import Size, size_of

_EXP2_TERMS = tuple(map(np.float32, (0.69312198, 0.24023719, 0.05591698, 0.00960041)))
_ARTANH_TERMS = tuple(map(np.float32, (2, 2 / 3, 2 / 5, 2 / 7)))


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
        np.add(columns.before, columns.after_weight, dtype=np.float32),
        np.add(rows.before, rows.after_weight, dtype=np.float32),
    )
    return _sampled(tensor, x, y, rows.nearest[:, None] * tensor.shape[1] + columns.nearest)


def sample_at(tensor: Tensor, uv: NDArray[np.float32]) -> Tensor:
    """As `resample`, at (2, h, w) fractions of its width and height. NaN gives no evidence."""
    seen, (width, height) = ~np.isnan(uv[0]), size_of(tensor)
    x = np.clip(np.where(seen, uv[0], 0) * width - 0.5, 0, width - 1).astype(np.float32)
    y = np.clip(np.where(seen, uv[1], 0) * height - 0.5, 0, height - 1).astype(np.float32)
    nearest = np.rint(y).astype(np.intp) * width + np.rint(x).astype(np.intp)
    return _sampled(tensor, x, y, np.where(seen, nearest, -1))


def _sampled(
    tensor: Tensor, x: NDArray[np.float32], y: NDArray[np.float32], nearest: NDArray[np.intp]
) -> Tensor:
    """At positions counted in cells. It has no evidence where `nearest` has none, or is -1."""
    _, width, classes = tensor.shape
    valid = has_evidence(tensor).ravel()
    known = (valid[nearest] & (nearest >= 0)).ravel()
    cells = read_only(tensor.reshape(-1, classes))
    log_p = _interpolate(cells, valid, width, x.ravel(), y.ravel(), known)
    return _normalised_codes(log_p, known).reshape(*nearest.shape, classes)


@compiled
def _interpolate(
    cells: NDArray[Any],
    valid: NDArray[Any],
    width: int,
    x: NDArray[Any],
    y: NDArray[Any],
    known: NDArray[Any],
) -> NDArray[np.float32]:
    """(K, N) log-probabilities, not yet normalised. The classes come first, for fast sums."""
    log_p, one = np.zeros((cells.shape[1], len(known)), np.float32), np.float32(1)
    for i in range(len(known)):
        if not known[i]:
            continue
        left, top = int(x[i]), int(y[i])
        across, down = x[i] - np.float32(left), y[i] - np.float32(top)
        # The four cells around it. One past the edge weighs nothing, and is not read.
        a = top * width + left
        b, c = a + (across > 0), a + width * (down > 0)
        d = b + c - a
        wa, wb = valid[a] * (one - across) * (one - down), valid[b] * across * (one - down)
        wc, wd = valid[c] * (one - across) * down, valid[d] * across * down
        scale = np.float32(-1 / STEPS_PER_NAT) / (wa + wb + wc + wd)
        for k in range(cells.shape[1]):
            code = wa * cells[a, k] + wb * cells[b, k] + (wc * cells[c, k] + wd * cells[d, k])
            log_p[k, i] = scale * code
    return log_p


@compiled
def _normalised_codes(log_p: NDArray[Any], known: NDArray[Any]) -> Tensor:
    """(N, K) from (K, N) log-probabilities."""
    classes, count = log_p.shape
    mass = np.zeros(count, np.float32)
    for k in range(classes):
        for i in range(count):
            mass[i] += _exp(log_p[k, i])
    log_mass = np.empty_like(mass)
    for i in range(count):
        log_mass[i] = _log(mass[i])
    codes = np.zeros((count, classes), np.uint8)
    for i in range(count):
        if known[i]:
            for k in range(classes):
                codes[i, k] = min(STEPS_PER_NAT * (log_mass[i] - log_p[k, i]) + 0.5, 255)
    return codes


@inlined
def _exp(x: np.float32) -> np.float32:
    """Within 4 parts in a million. numba vectorises a loop around this, but not around `np.exp`.

    With NumPy's own exp and log, resampling to 160x120x12 takes 1.2 ms in place of 0.9 ms.
    """
    bits = x * np.float32(1 / math.log(2))
    whole = np.rint(bits)
    r, (a, b, c, d) = bits - whole, _EXP2_TERMS
    power_of_two = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return np.float32(power_of_two * (np.float32(1) + r * (a + r * (b + r * (c + r * d)))))


@inlined
def _log(x: np.float32) -> np.float32:
    """Within a millionth, and for the same reason."""
    exponent = (np.float32(x * np.float32(math.sqrt(2))).view(np.int32) >> 23) - 127
    near_one = np.int32(np.float32(x).view(np.int32) - (exponent << 23)).view(np.float32)
    r, (a, b, c, d) = (near_one - np.float32(1)) / (near_one + np.float32(1)), _ARTANH_TERMS
    square = r * r
    series = a + square * (b + square * (c + square * d))
    return np.float32(np.float32(exponent) * np.float32(math.log(2)) + r * series)
