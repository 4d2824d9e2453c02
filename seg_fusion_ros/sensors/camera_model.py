"""A camera's lens: reading it from CameraInfo, and projecting through it.

Image coordinates are fractions of the width and height, from the top left corner.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.decoding import Margins
from seg_fusion_ros.sensors.image import Intrinsics, Size, is_focal_ratio, same_view
from seg_fusion_ros.sensors.poses import Pose

Floats = NDArray[Any]

_WIDEST_DEG = 88.0
_NEWTON_STEPS, _NUDGE, _EXACT = 12, 1e-6, 1e-6


def project(lens: Intrinsics, points: Floats) -> Floats:
    """(2, ...) places of (3, ...) points. NaN for those behind it or past the lens's reach."""
    x, y = points[:2] / np.where(points[2] > 1e-6, points[2], np.nan)
    if any(lens.distortion) or lens.fisheye:
        # Past its reach a polynomial turns back, and would put far-off points into the image.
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


_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt", "kannala_brandt4")


@dataclass(frozen=True)
class CameraModel:
    lens: Intrinsics
    size: Size
    """Of its region of interest, before any binning."""
    axes: Pose = field(default_factory=Pose)
    """Of the image in the camera's frame. Rectifying a stereo pair turns them."""
    stereo_shift_m: float = 0.0
    """How far right of its frame the second camera of a stereo pair is."""

    def lens_for(self, size: Size, crop: Margins) -> Intrinsics:
        """For a cropped image of this size. Raises ValueError with the cause."""
        width, height = whole = crop.around(size)
        if self.size == size:  # It leaves out the telemetry rows already.
            return self.lens
        if not same_view(self.size, whole):
            raise ValueError(f"is for {self.size[0]}x{self.size[1]} images, not {width}x{height}")
        window = (crop.left / width, crop.top / height, size[0] / width, size[1] / height)
        return self.lens.within(*window)


def optics_of(info: Any, rectified: bool) -> CameraModel:
    """Raises ValueError with the cause, as for the zeros that an uncalibrated camera sends."""
    size = (info.width, info.height)
    k, p = np.array(info.k, float).reshape(3, 3), np.array(info.p, float).reshape(3, 4)
    if rectified and p[0, 0]:
        rotation = np.array(info.r, float).reshape(3, 3)
        turns = np.abs(rotation).max() < 2 and np.allclose(
            rotation @ rotation.T, np.eye(3), 0, 1e-3
        )
        optics = CameraModel(_pinhole(p, size), size, Pose.of(rotation.T) if turns else Pose())
    elif rectified:
        optics = CameraModel(_pinhole(k, size), size)
    else:
        optics = CameraModel(_with_distortion(_pinhole(k, size), info), size)
    if p[0, 0] > 1 and abs(p[0, 3]) < 100 * p[0, 0] < np.inf:
        optics = replace(optics, stereo_shift_m=float(-p[0, 3] / p[0, 0]))
    if not (roi := info.roi).width or not roi.height:
        return optics
    window = np.array([roi.x_offset, roi.y_offset, roi.width, roi.height]) / (size * 2)
    return replace(optics, lens=optics.lens.within(*window.tolist()), size=(roi.width, roi.height))


def matrix_of(lens: Intrinsics, size: Size) -> NDArray[np.float64]:
    """(3, 3) K in pixels."""
    width, height = size
    return np.array(
        [
            [lens.fx * width, 0.0, lens.cx * width - 0.5],
            [0.0, lens.fy * height, lens.cy * height - 0.5],
            [0.0, 0.0, 1.0],
        ]
    )


def info_fields(lens: Intrinsics | None, size: Size) -> dict[str, Any]:
    """Of a CameraInfo. Without a lens, K is all zero, which means "uncalibrated"."""
    k = matrix_of(lens, size) if lens else np.zeros((3, 3))
    terms = lens.distortion if lens else ()
    model, count = ("plumb_bob", 5) if len(terms) <= 5 else ("rational_polynomial", 8)
    if lens and lens.fisheye:
        model, count = "equidistant", 4
    return {
        "width": size[0],
        "height": size[1],
        "distortion_model": model,
        "d": np.array([*terms, *[0.0] * count][:count]),
        "k": k.ravel(),
        "r": np.eye(3).ravel(),
        "p": np.column_stack([k, np.zeros(3)]).ravel(),
    }


def _pinhole(matrix: NDArray[np.float64], size: Size) -> Intrinsics:
    (fx, _, cx), (_, fy, cy) = matrix[:2, :3].tolist()
    width, height = size
    if min(size) > 0:
        lens = Intrinsics(fx / width, fy / height, (cx + 0.5) / width, (cy + 0.5) / height)
        focal = is_focal_ratio(lens.fx) and is_focal_ratio(lens.fy)
        if focal and abs(lens.cx) < 10 and abs(lens.cy) < 10:
            return lens
    raise ValueError("is uncalibrated")


def _with_distortion(lens: Intrinsics, info: Any) -> Intrinsics:
    model, terms = info.distortion_model.lower(), tuple(map(float, info.d[:20]))
    if model in _FISHEYE_MODELS:
        lens, unused = replace(lens, distortion=terms[:4], fisheye=True), terms[4:]
    elif model in _PINHOLE_MODELS and any(terms):
        lens, unused = replace(lens, distortion=terms[:8]), terms[8:]
    else:
        unused = terms
    if any(unused) or not all(abs(term) < 1e6 for term in terms):
        raise ValueError(f"has a distortion ({model!r:.40}, {len(terms)} terms) that is not known")
    return lens
