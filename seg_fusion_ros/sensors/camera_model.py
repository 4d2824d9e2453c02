"""A camera's lens: reading it from CameraInfo, and projecting through it.

The image coordinates `uv` are fractions of the width and height, from the top left corner.
"""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.decoding import Margins
from seg_fusion_ros.sensors.image import Intrinsics, Size, is_focal_ratio, same_view
from seg_fusion_ros.sensors.poses import Pose

Floats = NDArray[Any]

_PINHOLE_MODELS = ("plumb_bob", "rational_polynomial", "")
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala_brandt", "kannala_brandt4")
_MAX_ANGLE_DEG, _FISHEYE_ANGLES = 88.0, 4096
_UNDISTORT_UNTIL = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-12)
_MAX_REPROJECTION_ERROR = 1e-6


@dataclass(frozen=True)
class CameraModel:
    """What a CameraInfo says."""

    lens: Intrinsics
    size: Size
    """Of its region of interest, before any binning."""
    axes: Pose = field(default_factory=Pose)
    """Of the image in the camera's frame. Rectifying a stereo pair rotates them."""
    stereo_shift_m: float = 0.0
    """How far right of its frame the second camera of a stereo pair is."""

    @staticmethod
    def of(info: Any, rectified: bool) -> "CameraModel":
        """Raises ValueError with the cause, as for the zeros that an uncalibrated camera sends."""
        size, axes, shift_m = (info.width, info.height), Pose(), 0.0
        k, p = np.array(info.k, float).reshape(3, 3), np.array(info.p, float).reshape(3, 4)
        if not rectified:
            lens = _with_distortion(_pinhole(k, size), info)
        elif p[0, 0]:
            lens, axes = _pinhole(p, size), _rectified_axes(info)
        else:
            lens = _pinhole(k, size)
        if p[0, 0] > 1 and abs(p[0, 3]) < 100 * p[0, 0] < np.inf:
            shift_m = float(-p[0, 3] / p[0, 0])
        roi = info.roi
        if roi.width and roi.height:
            window = np.divide([roi.x_offset, roi.y_offset, roi.width, roi.height], [*size, *size])
            lens, size = lens.within(*window.tolist()), (roi.width, roi.height)
        return CameraModel(lens, size, axes, shift_m)

    def lens_for(self, size: Size, crop: Margins) -> Intrinsics:
        """For a cropped image of this size. Raises ValueError with the cause."""
        width, height = whole = crop.around(size)
        if self.size == size:  # It leaves out the telemetry rows already.
            return self.lens
        if not same_view(self.size, whole):
            raise ValueError(f"is for {self.size[0]}x{self.size[1]} images, not {width}x{height}")
        window = (crop.left / width, crop.top / height, size[0] / width, size[1] / height)
        return self.lens.within(*window)


def project(lens: Intrinsics, points: Floats) -> Floats:
    """(2, ...) uv of (3, ...) points. NaN behind the camera, and where its model does not hold."""
    x, y = points[:2] / np.where(points[2] > 1e-6, points[2], np.nan)
    if any(lens.distortion) or lens.fisheye:
        x = np.where(x * x + y * y <= _max_radius(lens) ** 2, x, np.nan)
        x, y = _distorted(lens, x, y)
    return np.stack([lens.fx * x + lens.cx, lens.fy * y + lens.cy])


def rays_through(lens: Intrinsics, uv: Floats) -> Floats:
    """(3, ...) with z = 1, through (2, ...) uv. NaN where the lens images nothing."""
    x, y = (uv[0] - lens.cx) / lens.fx, (uv[1] - lens.cy) / lens.fy
    directions = np.stack([x, y, np.ones_like(x)])
    if (any(lens.distortion) or lens.fisheye) and uv.size:
        directions[:2] = _undistorted(lens, directions[:2])
        # Undistorting gives a result also where no ray lands.
        found = np.hypot(*(project(lens, directions) - uv)) < _MAX_REPROJECTION_ERROR
        directions[:2] = np.where(found, directions[:2], np.nan)
    return directions


@lru_cache(32)
def rays(lens: Intrinsics, grid: Size) -> NDArray[np.float32]:
    """(3, h, w) through the middle of each cell. Callers share it, and must not change it."""
    return rays_through(lens, cell_centres(grid)).astype(np.float32)


def in_image(uv: Floats) -> NDArray[np.bool_]:
    return np.asarray(((uv >= 0) & (uv < 1)).all(axis=0))


def cell_centres(grid: Size) -> NDArray[np.float64]:
    """(2, h, w) uv."""
    return np.stack(np.meshgrid(*((np.arange(side) + 0.5) / side for side in grid)))


def fov_deg(lens: Intrinsics) -> float:
    """Across the width, without distortion."""
    edges = (lens.cx / lens.fx, (1 - lens.cx) / lens.fx)
    return math.degrees(sum(edges if lens.fisheye else map(math.atan, edges)))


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
        "d": np.array(_padded(terms, count)),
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


def _rectified_axes(info: Any) -> Pose:
    """An R that is no rotation, such as all zeros, is ignored."""
    r = np.array(info.r, float).reshape(3, 3)
    is_rotation = np.abs(r).max() < 2 and np.allclose(r @ r.T, np.eye(3), 0, 1e-3)
    return Pose.of(r.T) if is_rotation else Pose()


def _undistorted(lens: Intrinsics, xy: Floats) -> Floats:
    """(2, ...) x/z and y/z."""
    if lens.fisheye:
        # cv2.fisheye stops at a distorted angle of 90 degrees, and so lost 24% of a wide image.
        angles = np.linspace(0, math.atan(_max_radius(lens)), _FISHEYE_ANGLES)
        radii = _distorted(lens, np.tan(angles), 0 * angles)[0]
        radius = np.maximum(np.hypot(*xy), 1e-12)
        return np.asarray(xy * np.tan(np.interp(radius, radii, angles)) / radius)
    points = np.ascontiguousarray(xy.reshape(2, 1, -1).T, np.float64)
    terms = np.array(_padded(lens.distortion, 8))
    found = cv2.undistortImagePoints(points, np.eye(3), terms, None, _UNDISTORT_UNTIL)
    return np.reshape(found.reshape(-1, 2).T, xy.shape)


def _distorted(lens: Intrinsics, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """OpenCV's models, which CameraInfo uses.

    Registration projects several grids a frame. One of 160x120 takes 0.2 ms here, and 3.6 ms in
    cv2.projectPoints (1.9 ms for a fisheye).
    """
    r2 = x * x + y * y
    if lens.fisheye:
        k1, k2, k3, k4 = _padded(lens.distortion, 4)
        radius = np.sqrt(r2 + 1e-18)
        angle = np.arctan(radius)
        a2 = angle * angle
        gain = angle * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4)))) / radius
        return gain * x, gain * y
    k1, k2, p1, p2, k3, k4, k5, k6 = _padded(lens.distortion, 8)
    gain = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
    return (
        gain * x + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
        gain * y + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
    )


@lru_cache(32)
def _max_radius(lens: Intrinsics) -> float:
    """The x/z past which the polynomial folds back, and would put far-off points into the image."""
    radii = np.tan(np.radians(np.linspace(0, _MAX_ANGLE_DEG, 353)))
    with np.errstate(all="ignore"):
        right, left = (_distorted(lens, side * radii, 0 * radii)[0] for side in (1, -1))
        folds = np.flatnonzero(~(np.diff(right - left) > 0))
    return float(radii[folds[0] if folds.size else -1])


def _padded(terms: tuple[float, ...], count: int) -> list[float]:
    return [*terms, *[0.0] * count][:count]
