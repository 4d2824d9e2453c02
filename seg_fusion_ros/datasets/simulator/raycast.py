"""Finds the nearest solid along each pixel's ray."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.simulator.street import BOX, Solids
from seg_fusion_ros.jit import compiled

_NEAR_M = 0.3


class Hits(NamedTuple):
    solid: NDArray[np.int32]
    """(H, W) index of the solid, or -1 for the sky."""
    depth_m: NDArray[np.float32]
    """(H, W) along the optical axis; infinite for the sky."""
    focal_px: float


def cast(solids: Solids, eye: NDArray[np.float64], width: int, height: int, focal: float) -> Hits:
    """For a level pinhole camera at `eye` that looks along z."""
    nearest = np.full((height, width), -1, np.int32)
    depth_m = np.full((height, width), np.inf, np.float32)
    centres = solids["centre"] - eye
    halves = np.ascontiguousarray(solids["half"])
    _cast(centres, halves, solids["shape"] == BOX, focal, nearest, depth_m)
    return Hits(nearest, depth_m, focal)


@compiled
def _cast(
    centres: NDArray[Any],
    halves: NDArray[Any],
    is_box: NDArray[Any],
    focal: float,
    nearest: NDArray[Any],
    depth_m: NDArray[Any],
) -> None:
    height, width = nearest.shape
    for index in range(len(centres)):
        cx, cy, cz = centres[index, 0], centres[index, 1], centres[index, 2]
        hx, hy, hz = halves[index, 0], halves[index, 1], halves[index, 2]
        near, far = max(cz - hz, _NEAR_M), cz + hz
        if far <= near:
            continue
        left, right = _span(cx - hx, cx + hx, near, far, focal, width)
        top, bottom = _span(-cy - hy, -cy + hy, near, far, focal, height)
        for row in range(top, bottom):
            y = (height / 2 - row - 0.5) / focal
            y_in, y_out = _slab(cy, hy, y)
            for column in range(left, right):
                if depth_m[row, column] <= near:
                    continue
                x = (column + 0.5 - width / 2) / focal
                if is_box[index]:
                    x_in, x_out = _slab(cx, hx, x)
                    z = max(near, x_in, y_in)
                    hit = z <= min(far, x_out, y_out)
                else:
                    a = (x / hx) ** 2 + (y / hy) ** 2 + 1 / hz**2
                    b = x * cx / hx**2 + y * cy / hy**2 + cz / hz**2
                    root = b * b - a * ((cx / hx) ** 2 + (cy / hy) ** 2 + (cz / hz) ** 2 - 1)
                    z = (b - math.sqrt(max(root, 0.0))) / a
                    hit = root >= 0 and z >= _NEAR_M
                if hit and z < depth_m[row, column]:
                    depth_m[row, column] = z
                    nearest[row, column] = index


@compiled
def _slab(centre: float, half: float, slope: float) -> tuple[float, float]:
    """The depths between which a ray is within `half` of `centre` on one axis."""
    first, second = (centre - half) / slope, (centre + half) / slope
    return min(first, second), max(first, second)


@compiled
def _span(
    low: float, high: float, near: float, far: float, focal: float, pixels: int
) -> tuple[int, int]:
    """The pixels along one image axis that a box can cover."""
    first = focal * min(low / near, low / far) + pixels / 2
    last = focal * max(high / near, high / far) + pixels / 2
    return max(int(first) - 1, 0), min(int(last) + 1, pixels)
