"""The three simulated sensors. Each has a weakness that the others cover.

RGB drowns in noise at night outside the headlights. Depth ends at 40 m and cannot see paint.
Thermal is soft, has little contrast among cold things, and cannot see paint either.
"""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.simulator.raycast import Hits
from seg_fusion_ros.datasets.simulator.street import BOX, BUILDING, SKY, VEGETATION, Solids
from seg_fusion_ros.jit import compiled

_DEPTH_RANGE_M = 40.0
_COUNTS_AT_ZERO_C, _COUNTS_PER_C = 29000.0, 25.0  # Like a real core: a sliver of the 16 bits.


def photograph(
    solids: Solids,
    eye: NDArray[np.float64],
    hits: Hits,
    darkness: float,
    random: np.random.Generator,
) -> tuple[NDArray[np.uint8], NDArray[np.float32], NDArray[np.uint16], NDArray[np.uint8]]:
    """RGB (H, W, 3), and depth in metres, thermal counts and labels (H, W)."""
    shape = hits.solid.shape
    rgb, labels = np.empty((*shape, 3), np.uint8), np.empty(shape, np.uint8)
    celsius = np.empty(shape, np.float32)
    _shade(solids, eye, *hits, darkness, _noise(rgb.shape, random), rgb, celsius, labels)

    in_range_m = np.where(hits.depth_m < _DEPTH_RANGE_M, hits.depth_m, np.float32(0))
    # A stereo camera's error grows with the square of the distance.
    depth_m: NDArray[Any] = in_range_m * (1 + 3e-4 * in_range_m * _noise(shape, random))
    soft = cv2.GaussianBlur(celsius, (7, 7), 1.5) + 0.4 * _noise(shape, random)
    return rgb, depth_m, (_COUNTS_AT_ZERO_C + _COUNTS_PER_C * soft).astype(np.uint16), labels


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
    eye: NDArray[Any],
    nearest: NDArray[Any],
    depth_m: NDArray[Any],
    focal: float,
    darkness: float,
    noise: NDArray[Any],
    rgb: NDArray[Any],
    celsius: NDArray[Any],
    labels: NDArray[Any],
) -> None:
    height, width = nearest.shape
    daylight, noise_level = 1 - 0.97 * darkness, 2 + 9 * darkness
    for row in range(height):
        ray_y = (height / 2 - row - 0.5) / focal
        sky = (0.75 - 0.8 * ray_y, 0.84 - 0.5 * ray_y, 0.95)
        for column in range(width):
            ray_x = (column + 0.5 - width / 2) / focal
            label, color, light, haze, warmth = SKY, sky, 0.0, 1.0, 6 - 12 * ray_y
            if nearest[row, column] >= 0:
                solid, z = solids[nearest[row, column]], depth_m[row, column]
                label, haze = solid.label, min(z / 300, 0.8)
                color = (solid.color[0], solid.color[1], solid.color[2])
                x, y = eye[0] + ray_x * z, eye[1] + ray_y * z
                sun, texture = _surface(solid, x, y, eye[2] + z)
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
