"""Finds where a camera is mounted, from point pairs that a user types.

It is a least-squares fit of the rotation, position, focal length and first distortion term. A few
pairs cannot determine all eight numbers, so all but the rotation are pulled to what was stated.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.recording.frames import Still
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import CameraEntry, Lens, Mount
from seg_fusion_ros.sensors.camera_model import fov_deg, project, rays_through
from seg_fusion_ros.sensors.drawing import Rgb, displayable
from seg_fusion_ros.sensors.geometry import GeometryError
from seg_fusion_ros.sensors.image import Intrinsics, Size, width_of
from seg_fusion_ros.sensors.poses import Pose
from seg_fusion_ros.sensors.warping import (
    DEPTH_WIDTH,
    hole_distance_m,
    inverse_depth_in,
    lookup,
    warp_image,
)

_NUMBER = r"\s*([-+]?(?:[0-9]{1,6}\.?[0-9]{0,9}|\.[0-9]{1,9}))\s*"
_POINT = rf"\s*\(?{_NUMBER},{_NUMBER}\)?\s*"
MIN_PAIRS, MAX_PAIRS = 3, 200
_MIN_EXTENT = 0.1  # Of the image, which the points must span.
_MAX_ERROR = 0.03  # Of the width.
_WELL_PLACED_M = 0.025

# Standard deviations: of a picked point as a share of the width, and of what was stated.
_POINT_SIGMA = 1 / 160
_LOG_FOCAL_SIGMA, _K1_SIGMA, _FIXED_SIGMA = 0.1, 0.2, 1e-6
_MEASURED_SIGMA_M, _GUESSED_SIGMA_M = 0.005, 0.15

_EDGE_COLOR = (0, 255, 0)
_EDGE_PERCENTILE = 92


@dataclass(frozen=True)
class Fit:
    lens: Intrinsics
    position_m: tuple[float, float, float]
    rpy_deg: tuple[float, float, float]
    errors_px: NDArray[np.float64]
    """(N,) in the camera's pixels."""
    position_sigma_m: float
    """The standard error of the position across the view. Only near points can narrow it."""


@dataclass(frozen=True)
class Aligned:
    entry: CameraEntry
    errors_px: NDArray[np.float64]
    measured: int
    """The pairs whose distance a depth camera gave."""
    assumed_m: float
    """The distance of the others."""
    placed: bool
    """Whether the position was stated, or the pairs determine it."""


def parse_pairs(texts: Sequence[str], reference: Size, camera: Size) -> NDArray[np.float64]:
    """(2 images, 2, N) uv, from X,Y:X,Y in the reference's pixels and then the camera's."""
    if len(texts) > MAX_PAIRS:
        raise SetupError(f"--pair: give at most {MAX_PAIRS}")
    sizes, pairs = np.array([reference, camera]), []
    for text in texts:
        if not (match := re.fullmatch(f"{_POINT}:{_POINT}", text[:200])):
            raise SetupError(f"--pair {text!r:.80}: write it as X,Y:X,Y, such as 312,140:71,38")
        uv = (np.array(match.groups(), float).reshape(2, 2) + 0.5) / sizes
        if not ((uv >= 0) & (uv <= 1)).all():
            raise SetupError(
                f"--pair {text!r:.80}: lies outside an image; the reference's pixel comes first "
                f"({reference[0]}x{reference[1]}), then the camera's ({camera[0]}x{camera[1]})"
            )
        pairs.append(uv)
    return np.array(pairs).reshape(-1, 2, 2).transpose(1, 2, 0)


def parse_position(text: str) -> tuple[float, float, float]:
    match = re.fullmatch(rf"\s*[(\[]?{_NUMBER},{_NUMBER},{_NUMBER}[)\]]?\s*", text[:200])
    if not match or max(abs(float(part)) for part in match.groups()) > 10:
        raise SetupError(
            f"--position {text!r:.80}: give metres right, down and ahead of the reference, "
            "each within 10, such as 0.1,0,0"
        )
    return float(match[1]), float(match[2]), float(match[3])


def align_camera(
    still: Still,
    rig: Rig,
    name: str,
    pairs: NDArray[np.float64],
    fov: float | None,
    position_m: tuple[float, float, float] | None,
) -> Aligned:
    """With `fov`, the lens is fitted too. Without depth, the position is stated or zero."""
    reference, view, geometry = rig.reference_camera.name, still.views[name], still.geometry(rig)
    try:
        reference_lens = geometry.lens(still.views[reference])
    except GeometryError as error:
        raise SetupError(
            f"the reference needs a lens first, but {str(error).partition(';')[0]}; calibrate it, "
            f"or give cameras.{reference} its data sheet's field of view: lens: {{fov_deg: 70}}"
        ) from error
    entry = rig.file.cameras[name]
    own = None if entry.aligned_with else geometry.known_lens(view)
    lens = Lens(fov_deg=fov).intrinsics(view.size) if fov else own
    if not lens:
        raise SetupError(f"{name} has no lens; give --fov from its data sheet, across the width")

    inverse_depth, assumed_m = np.zeros(pairs.shape[2]), rig.file.fusion.plane_distance_m
    if depth := still.depth(rig, without=name):
        grid = width_of(still.views[reference].size, DEPTH_WIDTH)
        # A point on an edge is a corner of the nearer thing.
        on_grid = inverse_depth_in(depth, reference_lens, grid)
        nearest = cv2.dilate(on_grid, np.ones((3, 3), np.uint8))
        cells = np.minimum(pairs[0].T * grid, np.subtract(grid, 1)).astype(int)
        inverse_depth = nearest[cells[:, 1], cells[:, 0]]
        assumed_m = hole_distance_m(depth, assumed_m)
    distances_m = 1 / np.where(inverse_depth > 0, inverse_depth, 1 / assumed_m)
    points = rays_through(reference_lens, pairs[0]) * distances_m
    if np.isnan(points).any():
        raise SetupError("--pair: a point lies where the reference's lens model does not hold")
    measured = int(np.count_nonzero(inverse_depth))
    start_m = position_m or (None if measured else (0.0, 0.0, 0.0))
    fit = fit_camera(points, pairs[1], lens, view.size, start_m, fit_lens=fov is not None)
    placed = bool(position_m or (measured and fit.position_sigma_m < _WELL_PLACED_M))

    fields = entry.model_dump(exclude_unset=True, exclude={"aligned_with"})
    fields["mount"] = Mount(parent=reference, xyz_m=fit.position_m, rpy_deg=fit.rpy_deg)
    if fov:
        k1 = round(fit.lens.distortion[0], 3)
        fitted_deg = round(min(max(fov_deg(fit.lens), 2), 170), 2)
        fields["lens"] = Lens(fov_deg=fitted_deg, distortion=(k1,))
    return Aligned(CameraEntry.model_validate(fields), fit.errors_px, measured, assumed_m, placed)


def fit_camera(
    points: NDArray[np.float64],
    uv: NDArray[np.float64],
    lens: Intrinsics,
    size: Size,
    position_m: tuple[float, float, float] | None,
    fit_lens: bool,
) -> Fit:
    """(3, N) points in the reference's axes, seen at (2, N) uv. The position may be unknown."""
    count, aspect = uv.shape[1], np.array([[1], [size[1] / size[0]]])
    if count < MIN_PAIRS:
        raise SetupError(f"--pair: give at least {MIN_PAIRS}; eight, out to the corners, are good")
    if np.ptp(uv, axis=1).max() < _MIN_EXTENT:
        raise SetupError("--pair: the points lie too close together; spread them over the image")
    origin_m = np.array(position_m or (0.0, 0.0, 0.0))
    directions = [np.nan_to_num(rays_through(lens, uv)).T, points.T - origin_m]
    own, seen = (d / np.linalg.norm(d, axis=1, keepdims=True) for d in directions)
    start = Rotation.align_vectors(seen, own)[0]
    sigmas = [_MEASURED_SIGMA_M if position_m else _GUESSED_SIGMA_M] * 3
    sigmas += [_LOG_FOCAL_SIGMA, _K1_SIGMA] if fit_lens else [_FIXED_SIGMA] * 2

    def model(x: NDArray[np.float64]) -> tuple[Rotation, NDArray[np.float64], Intrinsics]:
        *shift_m, log_gain, k1 = x[3:] * sigmas
        gain = math.exp(log_gain)
        fitted = replace(lens, fx=gain * lens.fx, fy=gain * lens.fy, distortion=(float(k1),))
        return start * Rotation.from_rotvec(x[:3]), origin_m + shift_m, fitted if fit_lens else lens

    def errors(x: NDArray[np.float64]) -> NDArray[np.float64]:
        rotation, at_m, fitted_lens = model(x)
        landed = project(fitted_lens, Pose.of(rotation.as_matrix(), at_m).inverse().apply(points))
        off: NDArray[np.float64] = np.nan_to_num(landed - uv, nan=1.0) * aspect
        return off

    # The soft loss keeps one slip of the mouse from pulling the rest along, so that it shows.
    result = least_squares(
        lambda x: np.concatenate([errors(x).ravel() / _POINT_SIGMA, x[3:]]),
        np.zeros(8),
        loss="soft_l1",
        x_scale=[0.01] * 3 + [1] * 5,
    )
    best, variances = result.x, np.diag(np.linalg.pinv(result.jac.T @ result.jac))
    rotation, at_m, fitted_lens = model(best)
    off = np.hypot(*errors(best))
    if off.max() > _MAX_ERROR:
        raise SetupError(
            f"no camera fits these points: pair {off.argmax() + 1} is {off.max() * size[0]:.0f} "
            "pixels off; check it, the field of view, and that neither image is mirrored"
        )
    x, y, z = np.round(at_m, 3).tolist()
    roll, pitch, yaw = np.round(rotation.as_euler("xyz", degrees=True), 2).tolist()
    sigma_m = sigmas[0] * math.sqrt(variances[3:5].max())
    return Fit(fitted_lens, (x, y, z), (roll, pitch, yaw), off * size[0], sigma_m)


def edge_overlay(still: Still, rig: Rig, name: str) -> Rgb:
    """The camera's edges, warped as the fusion node would, on the reference. Raises GeometryError.

    What the camera does not see is dimmed.
    """
    reference, image = rig.reference_camera.name, still.images[name]
    size = still.views[reference].size
    pair = still.geometry(rig).relate(still.views[name], still.views[reference])
    grey = cv2.cvtColor(displayable(image, image.size), cv2.COLOR_RGB2GRAY)
    seen = np.ones(size[::-1], np.uint8)
    if pair is None:
        grey = cv2.resize(grey, size)
    else:
        plane_m = rig.file.fusion.plane_distance_m
        uv = lookup(pair, width_of(size, DEPTH_WIDTH), still.depth(rig), plane_m)
        seen = warp_image(np.ones_like(grey), uv, size)
        grey = warp_image(grey, uv, size)
    smooth = cv2.GaussianBlur(grey, (0, 0), max(size[0] / image.size[0] / 2, 1))
    inner = cv2.erode(seen, np.ones((size[0] // 40 | 1,) * 2, np.uint8)) > 0
    across, down = (cv2.Sobel(smooth, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    overlay = displayable(still.images[reference], size).copy()
    overlay[seen == 0] //= 2
    if inner.any():
        strong = float(np.percentile((np.abs(across) + np.abs(down))[inner], _EDGE_PERCENTILE))
        overlay[(cv2.Canny(across, down, strong / 2, strong) > 0) & inner] = _EDGE_COLOR
    return overlay
