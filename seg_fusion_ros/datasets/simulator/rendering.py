"""Renders the street in RGB, depth and thermal. Each sensor has a weakness that the others cover.

RGB drowns in noise at night outside the headlights. Depth ends at 40 m and cannot see paint.
Thermal is soft, has little contrast among cold things, and cannot see paint either.
"""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.simulator.street import BOX, BUILDING, SKY, VEGETATION, Solids
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.sensors.image import Size

_DEPTH_RANGE_M = 40.0
_COUNTS_AT_ZERO_C, _COUNTS_PER_C = 29000.0, 25.0  # Like a real core: a sliver of the 16 bits.
_NEAR_M = 0.3


def render_pinhole(
    solids: Solids,
    origin: NDArray[np.float64],
    size: Size,
    focal_px: float,
    darkness: float,
    random: np.random.Generator,
) -> list[NDArray[Any]]:
    """RGB (H, W, 3), then depth in metres, thermal counts and labels (H, W).

    The camera is a level pinhole at `origin` that looks along z.
    """
    shape = size[::-1]
    nearest = np.full(shape, -1, np.int32)  # The index of each pixel's solid, or -1 for the sky.
    true_depth_m = np.full(shape, np.inf, np.float32)
    centres, halves = solids["centre"] - origin, np.ascontiguousarray(solids["half"])
    _cast_rays(centres, halves, solids["shape"] == BOX, focal_px, nearest, true_depth_m)

    rgb, labels = np.empty((*shape, 3), np.uint8), np.empty(shape, np.uint8)
    celsius = np.empty(shape, np.float32)
    noise = _noise(rgb.shape, random)
    _shade(solids, origin, nearest, true_depth_m, focal_px, darkness, noise, rgb, celsius, labels)

    in_range_m = np.where(true_depth_m < _DEPTH_RANGE_M, true_depth_m, np.float32(0))
    # A stereo camera's error grows with the square of the distance.
    depth_m: NDArray[Any] = in_range_m * (1 + 3e-4 * in_range_m * _noise(shape, random))
    soft = cv2.GaussianBlur(celsius, (7, 7), 1.5) + 0.4 * _noise(shape, random)
    return [rgb, depth_m, (_COUNTS_AT_ZERO_C + _COUNTS_PER_C * soft).astype(np.uint16), labels]


def _noise(shape: tuple[int, ...], random: np.random.Generator) -> NDArray[np.float32]:
    """A random slice of one stock of noise: drawing it afresh would double the cost of a frame."""
    size = math.prod(shape)
    start = int(random.integers(size))
    return _noise_stock(size)[start : start + size].reshape(shape)


@lru_cache(4)
def _noise_stock(size: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal(2 * size, np.float32)


@compiled
def _shade(
    solids: NDArray[Any],
    origin: NDArray[Any],
    nearest: NDArray[Any],
    depth_m: NDArray[Any],
    focal_px: float,
    darkness: float,
    noise: NDArray[Any],
    rgb: NDArray[Any],
    celsius: NDArray[Any],
    labels: NDArray[Any],
) -> None:
    height, width = nearest.shape
    daylight, noise_level = 1 - 0.97 * darkness, 2 + 9 * darkness
    for row in range(height):
        ray_y = (height / 2 - row - 0.5) / focal_px
        sky = (0.75 - 0.8 * ray_y, 0.84 - 0.5 * ray_y, 0.95)
        for column in range(width):
            ray_x = (column + 0.5 - width / 2) / focal_px
            label, color, light, haze, warmth = SKY, sky, 0.0, 1.0, 6 - 12 * ray_y
            if nearest[row, column] >= 0:
                solid, z = solids[nearest[row, column]], depth_m[row, column]
                label, haze = solid.label, min(z / 300, 0.8)
                color = (solid.color[0], solid.color[1], solid.color[2])
                x, y = origin[0] + ray_x * z, origin[1] + ray_y * z
                sun, texture = _surface(solid, x, y, origin[2] + z)
                beam = max(1 - 4 * ray_x**2, 0.0) * max(1 - max(y, 0.0) / 2.5, 0.0)
                light = texture * (daylight * sun + darkness * beam / (1 + z * z / 50))
                heated = solid.celsius + 3 * (1 - darkness) * (sun - 0.8) + 2 * (1 - texture)
                warmth = heated + haze * (12 - heated)
            for channel in range(3):
                lit = (1 - haze) * light * color[channel] + haze * daylight * sky[channel]
                value = 255 * lit + noise_level * noise[row, column, channel]
                rgb[row, column, channel] = min(max(value, 0.0), 255.0)
            celsius[row, column], labels[row, column] = warmth, label


@compiled
def _surface(solid: Any, x: float, y: float, z: float) -> tuple[float, float]:
    """The sunlight on a point of a solid, and the darkening by its pattern."""
    dx, dy, dz = x - solid.centre[0], y - solid.centre[1], z - solid.centre[2]
    if solid.shape != BOX:
        leafy = solid.label == VEGETATION
        speckle = (int(5 * dx + 99) * 7 + int(5 * dy + 99) * 13 + int(5 * dz + 99) * 5) % 6
        return 0.85 + 0.25 * dy / solid.half[1], 1 - 0.08 * speckle * leafy
    if dy > solid.half[1] - 1e-3:
        return 1.1, 1.0
    facing_us = dz < 1e-3 - solid.half[2]
    along = ((dx if facing_us else dz) + 99) / 2.4
    window = solid.label == BUILDING and along - int(along) < 0.5 and y / 3 - int(y / 3) > 0.5
    return 0.95 if facing_us else 0.8 - 0.12 * math.copysign(1, dx), 0.4 if window else 1.0


@compiled
def _cast_rays(
    centres: NDArray[Any],
    halves: NDArray[Any],
    is_box: NDArray[Any],
    focal_px: float,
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
        left, right = _span(cx - hx, cx + hx, near, far, focal_px, width)
        top, bottom = _span(-cy - hy, -cy + hy, near, far, focal_px, height)
        for row in range(top, bottom):
            y = (height / 2 - row - 0.5) / focal_px
            y_in, y_out = _slab(cy, hy, y)
            for column in range(left, right):
                if depth_m[row, column] <= near:
                    continue
                x = (column + 0.5 - width / 2) / focal_px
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
    low: float, high: float, near: float, far: float, focal_px: float, pixels: int
) -> tuple[int, int]:
    """The pixels along one image axis that a box can cover."""
    first = focal_px * min(low / near, low / far) + pixels / 2
    last = focal_px * max(high / near, high / far) + pixels / 2
    return max(int(first) - 1, 0), min(int(last) + 1, pixels)
