"""Least squares over the camera's turn, position, focal length and first distortion term.

A few pairs cannot fix all eight numbers, so each but the turn is pulled towards what was stated.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.sensors.lens import project, rays_through
from seg_fusion_ros.sensors.picture import Intrinsics, Size
from seg_fusion_ros.sensors.poses import Pose

MIN_PAIRS = 3
_CLICK = 1 / 160  # Of the width: how well a point is picked.
_FOCAL_SPREAD, _K1_SPREAD = 0.1, 0.2
_MEASURED_M, _GUESSED_M, _FIXED = 0.005, 0.15, 1e-6
_MIN_SPREAD = 0.1
_WORST = 0.03


@dataclass(frozen=True)
class Fit:
    lens: Intrinsics
    position_m: tuple[float, float, float]
    rpy_deg: tuple[float, float, float]
    errors_px: NDArray[np.float64]
    """(N,) in the camera's pixels."""
    position_spread_m: float
    """The standard error of the position across the view. Only near points can narrow it."""


def fit_camera(
    points: NDArray[np.float64],
    places: NDArray[np.float64],
    lens: Intrinsics,
    size: Size,
    position_m: tuple[float, float, float] | None,
    fit_lens: bool,
) -> Fit:
    """(3, N) points in the reference's axes, seen at (2, N) places. None fits the position too."""
    count, aspect = places.shape[1], np.array([[1], [size[1] / size[0]]])
    if count < MIN_PAIRS:
        raise SetupError(f"--pair: give at least {MIN_PAIRS}; eight, out to the corners, are good")
    if np.ptp(places, axis=1).max() < _MIN_SPREAD:
        raise SetupError("--pair: the points lie too close together; spread them over the picture")
    origin_m = np.array(position_m or (0.0, 0.0, 0.0))
    directions = [np.nan_to_num(rays_through(lens, places)).T, points.T - origin_m]
    own, seen = (d / np.linalg.norm(d, axis=1, keepdims=True) for d in directions)
    start = Rotation.align_vectors(seen, own)[0]
    spreads = [_MEASURED_M if position_m else _GUESSED_M] * 3
    spreads += [_FOCAL_SPREAD, _K1_SPREAD] if fit_lens else [_FIXED, _FIXED]

    def model(x: NDArray[np.float64]) -> tuple[Rotation, NDArray[np.float64], Intrinsics]:
        *shift_m, log_gain, k1 = x[3:] * spreads
        gain = math.exp(log_gain)
        fitted = replace(lens, fx=gain * lens.fx, fy=gain * lens.fy, distortion=(float(k1),))
        return start * Rotation.from_rotvec(x[:3]), origin_m + shift_m, fitted if fit_lens else lens

    def errors(x: NDArray[np.float64]) -> NDArray[np.float64]:
        turn, at_m, optics = model(x)
        landed = project(optics, Pose.of(turn.as_matrix(), at_m).inverse().apply(points))
        off: NDArray[np.float64] = np.nan_to_num(landed - places, nan=1.0) * aspect
        return off

    # The soft loss keeps one slip of the mouse from pulling the rest along, so that it shows.
    result = least_squares(
        lambda x: np.concatenate([errors(x).ravel() / _CLICK, x[3:]]),
        np.zeros(8),
        loss="soft_l1",
        x_scale=[0.01] * 3 + [1] * 5,
    )
    best, variances = result.x, np.diag(np.linalg.pinv(result.jac.T @ result.jac))
    turn, at_m, optics = model(best)
    if (off := np.hypot(*errors(best))).max() > _WORST:
        raise SetupError(
            f"no camera fits these points: pair {off.argmax() + 1} is {off.max() * size[0]:.0f} "
            "pixels off; check it, the field of view, and that neither picture is mirrored"
        )
    x, y, z = np.round(at_m, 3).tolist()
    roll, pitch, yaw = np.round(turn.as_euler("xyz", degrees=True), 2).tolist()
    return Fit(
        optics,
        (x, y, z),
        (roll, pitch, yaw),
        off * size[0],
        spreads[0] * math.sqrt(variances[3:5].max()),
    )
