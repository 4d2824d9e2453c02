"""Between points in a camera's optical axes and places in its picture.

Places are fractions of the width and height, from the picture's top left corner.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.picture import Intrinsics, Size

Floats = NDArray[Any]

_WIDEST_DEG = 88.0
_NEWTON_STEPS, _NUDGE, _EXACT = 12, 1e-6, 1e-6


def project(lens: Intrinsics, points: Floats) -> Floats:
    """(2, ...) places of (3, ...) points. NaN for those behind it or past the lens's reach."""
    x, y = points[:2] / np.where(points[2] > 1e-6, points[2], np.nan)
    if any(lens.distortion) or lens.fisheye:
        # Past its reach a polynomial turns back, and would put far-off points into the picture.
        x = np.where(x * x + y * y <= _reach(lens) ** 2, x, np.nan)
        x, y = _distorted(lens, x, y)
    return np.stack([lens.fx * x + lens.cx, lens.fy * y + lens.cy])


def rays_through(lens: Intrinsics, places: Floats) -> Floats:
    """(3, ...) with z = 1, through (2, ...) places. NaN where the lens images nothing."""
    goal_x, goal_y = (places[0] - lens.cx) / lens.fx, (places[1] - lens.cy) / lens.fy
    x, y = goal_x, goal_y
    if any(lens.distortion) or lens.fisheye:
        with np.errstate(all="ignore"):
            for _ in range(_NEWTON_STEPS):
                u, v = _distorted(lens, x, y)
                ux, vx = (np.array(_distorted(lens, x + _NUDGE, y)) - (u, v)) / _NUDGE
                uy, vy = (np.array(_distorted(lens, x, y + _NUDGE)) - (u, v)) / _NUDGE
                du, dv, determinant = u - goal_x, v - goal_y, ux * vy - uy * vx
                x, y = x - (vy * du - uy * dv) / determinant, y - (ux * dv - vx * du) / determinant
            found = (np.hypot(du, dv) < _EXACT) & (np.hypot(x, y) <= _reach(lens))
        x, y = np.where(found, x, np.nan), np.where(found, y, np.nan)
    return np.stack([x, y, np.ones_like(x)])


@lru_cache(32)
def rays(lens: Intrinsics, grid: Size) -> NDArray[np.float32]:
    """(3, h, w) through the middle of each cell. Callers share it, and must not change it."""
    return rays_through(lens, centres(grid)).astype(np.float32)


def inside(places: Floats) -> NDArray[np.bool_]:
    return np.asarray(((places >= 0) & (places < 1)).all(axis=0))


def centres(grid: Size) -> NDArray[np.float64]:
    """(2, h, w) places."""
    return np.stack(np.meshgrid(*((np.arange(side) + 0.5) / side for side in grid)))


def fov_deg(lens: Intrinsics) -> float:
    """Across the width, without distortion."""
    edges = (lens.cx / lens.fx, (1 - lens.cx) / lens.fx)
    return math.degrees(sum(edges if lens.fisheye else map(math.atan, edges)))


def _distorted(lens: Intrinsics, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """OpenCV's models, which CameraInfo's are."""
    r2 = x * x + y * y
    if lens.fisheye:
        k1, k2, k3, k4 = (*lens.distortion, 0, 0, 0, 0)[:4]
        radius = np.sqrt(r2 + 1e-18)
        angle = np.arctan(radius)
        a2 = angle * angle
        gain = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4)))) / radius
        return gain * x, gain * y
    k1, k2, p1, p2, k3, k4, k5, k6 = (*lens.distortion, *[0] * 8)[:8]
    gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    return (
        gain * x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        gain * y + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    )


@lru_cache(32)
def _reach(lens: Intrinsics) -> float:
    """The largest x/z up to which a point further out lands further out."""
    radii = np.tan(np.radians(np.linspace(0, _WIDEST_DEG, 353)))
    with np.errstate(all="ignore"):
        outward, inward = (_distorted(lens, side * radii, 0 * radii)[0] for side in (1, -1))
        turning = np.flatnonzero(~(np.diff(outward - inward) > 0))
    return float(radii[turning[0] if turning.size else -1])
