"""Where another camera sees each cell of the target's view, given depth or a plane."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.camera_model import Floats, in_image, project, rays
from seg_fusion_ros.sensors.geometry import CameraPair
from seg_fusion_ros.sensors.image import Intrinsics, Size, resize_nearest, size_of, width_of

DEPTH_WIDTH = 160
"""Depth is thinned out to this. Parallax needs no more."""
_OCCLUSION_CELLS = 1.0
"""A point is hidden if something in front of it is shifted by more parallax than this."""
_MAX_SHADOW_WIDTH = 1 / 16  # Of the image's.


@dataclass(frozen=True, eq=False)
class Depth:
    metres: NDArray[np.float32]
    """(h, w), and 0 where invalid."""
    pair: CameraPair | None
    """Of the depth camera, unless it shows the target's view."""


def thinned(depth_m: NDArray[np.float32]) -> NDArray[np.float32]:
    return resize_nearest(depth_m, width_of(size_of(depth_m), min(DEPTH_WIDTH, depth_m.shape[1])))


@lru_cache(16)
def lookup(pair: CameraPair, grid: Size, depth: Depth | None, plane_m: float) -> Floats:
    """(2, h, w) uv in the camera's image. NaN outside its view, and where it is hidden.

    A cell outside the depth camera's view is taken to lie `plane_m` ahead of the target.
    """
    into_camera, inverse_depth = pair.pose.inverse(), np.zeros(grid[::-1], np.float32)
    if depth is not None:
        cloud, inverse_depth = _surface(depth, pair.target_lens, grid)
        farthest = np.float32(1 / hole_distance_m(depth, plane_m))
        covered = in_image(lookup(depth.pair, grid, None, plane_m)) if depth.pair else True
        inverse_depth = np.where(inverse_depth > 0, inverse_depth, farthest * covered)
    distance_m = 1 / np.where(inverse_depth > 0, inverse_depth, np.float32(1 / plane_m))
    points = into_camera.apply(rays(pair.target_lens, grid) * distance_m)
    uv = project(pair.lens, points)
    seen = in_image(uv)
    if depth is not None:
        # Judged by parallax and not by distance, so that a slanted floor does not hide itself.
        coarse = _no_finer_than(grid, depth)
        front = _nearest_per_cell(pair.lens, into_camera.apply(cloud), coarse)
        gap = front.ravel()[_cells(uv[:, seen], coarse)] - 1 / points[2][seen]
        seen[seen] = gap * pair.pose.baseline_m * pair.lens.fx * coarse[0] <= _OCCLUSION_CELLS
    return np.where(seen, uv, np.float32(np.nan))


def hole_distance_m(depth: Depth, plane_m: float) -> float:
    """A wide hole is mostly sky or out of range, so it is put behind all that was measured."""
    return max(float(depth.metres.max()), plane_m)


def warp_image(pixels: NDArray[Any], uv: Floats, size: Size) -> NDArray[Any]:
    """The camera's image in the target's view, at this size. It is 0 where nothing is seen."""
    width, height = size_of(pixels)
    x, y = cv2.resize(uv[0], size) * width - 0.5, cv2.resize(uv[1], size) * height - 0.5
    unseen = np.isnan(x)
    x[unseen] = y[unseen] = 0
    warped = cv2.remap(pixels, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    warped[unseen] = 0
    return warped


def inverse_depth_in(depth: Depth, lens: Intrinsics, grid: Size) -> Floats:
    """(h, w) inverse depth in the target's view, 0 if unknown."""
    return _surface(depth, lens, grid)[1]


def measured_metres(depth: Depth, lens: Intrinsics, size: Size) -> NDArray[np.float32]:
    """(h, w) depth in the target's view. No hole is filled: it stays 0."""
    if depth.pair is None:
        return resize_nearest(depth.metres, size)
    cloud = _measured_points(depth, lens)
    inverse_depth = _nearest_per_cell(lens, cloud, _no_finer_than(size, depth))
    return resize_nearest((inverse_depth > 0) / np.maximum(inverse_depth, np.float32(1e-6)), size)


def _measured_points(depth: Depth, lens: Intrinsics) -> Floats:
    """(3, N) in the target's axes."""
    own = depth.pair.lens if depth.pair else lens
    cloud = (rays(own, size_of(depth.metres)) * depth.metres).reshape(3, -1)
    cloud = cloud.compress(depth.metres.ravel() > 0, axis=1)
    return depth.pair.pose.apply(cloud) if depth.pair else cloud


@lru_cache(4)
def _surface(depth: Depth, lens: Intrinsics, grid: Size) -> tuple[Floats, Floats]:
    """(3, N) measured points in the target's axes, and their inverse depth on the grid."""
    cloud = _measured_points(depth, lens)
    if depth.pair is None:
        metres = resize_nearest(depth.metres, grid)
        inverse_depth = (metres > 0) / np.maximum(metres, np.float32(1e-3))
    else:
        coarse = _nearest_per_cell(lens, cloud, _no_finer_than(grid, depth))
        inverse_depth = resize_nearest(coarse, grid)
    return cloud, _without_shadows(inverse_depth)


def _without_shadows(inverse_depth: Floats) -> Floats:
    """Fill narrow holes from their far side: they are mostly the shadow of a nearer edge."""
    side = 2 * max(round(_MAX_SHADOW_WIDTH * inverse_depth.shape[1] / 2), 1) + 1
    known, window = inverse_depth > 0, np.ones((side, side), np.uint8)
    narrow = cv2.morphologyEx(known.view(np.uint8), cv2.MORPH_CLOSE, window).view(bool) & ~known
    farthest = cv2.erode(np.where(known, inverse_depth, np.float32(1e6)), window)
    return np.where(narrow, farthest, inverse_depth)


def _no_finer_than(grid: Size, depth: Depth) -> Size:
    """A grid that the depth's points cover without gaps."""
    width, height = size_of(depth.metres)
    return min(grid[0], max(width // 2, 1)), min(grid[1], max(height // 2, 1))


def _nearest_per_cell(lens: Intrinsics, points: Floats, grid: Size) -> Floats:
    """(h, w) the largest inverse depth among the (3, N) points in each cell."""
    uv = project(lens, points)
    seen = in_image(uv)
    inverse_depth = np.zeros(grid[0] * grid[1], np.float32)
    np.maximum.at(inverse_depth, _cells(uv.compress(seen, axis=1), grid), 1 / points[2][seen])
    return inverse_depth.reshape(grid[::-1])


def _cells(uv: Floats, grid: Size) -> NDArray[np.intp]:
    columns, rows = (np.minimum((uv[a] * grid[a]).astype(np.intp), grid[a] - 1) for a in (0, 1))
    return np.asarray(rows * grid[0] + columns)
