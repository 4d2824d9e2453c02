"""From a still and point pairs to a rig entry, and a picture by which to check it."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.alignment.fitting import fit_camera
from seg_fusion_ros.alignment.still import Still
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import CameraEntry, Lens, Mount
from seg_fusion_ros.sensors.drawing import Rgb, displayable
from seg_fusion_ros.sensors.geometry import GeometryError
from seg_fusion_ros.sensors.lens import fov_deg, rays_through
from seg_fusion_ros.sensors.picture import width_of
from seg_fusion_ros.sensors.warping import (
    DEPTH_WIDTH,
    hole_distance_m,
    lookup,
    nearness_in,
    warp_picture,
)

_EDGE_COLOR = (0, 255, 0)
_EDGE_PERCENTILE = 92
_PLACED_M = 0.025


@dataclass(frozen=True)
class Aligned:
    entry: CameraEntry
    errors_px: NDArray[np.float64]
    measured: int
    """The pairs whose distance a depth camera gave."""
    assumed_m: float
    """The distance of the others."""
    placed: bool
    """Whether the position was stated, or the pairs fix it."""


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
    if not (lens := Lens(fov_deg=fov).intrinsics(view.size) if fov else own):
        raise SetupError(f"{name} has no lens; give --fov from its data sheet, across the width")

    nearness, assumed_m = np.zeros(pairs.shape[2]), rig.file.fusion.plane_distance_m
    if depth := still.depth(rig, without=name):
        grid = width_of(still.views[reference].size, DEPTH_WIDTH)
        # A point on an edge is a corner of the nearer thing.
        nearest = cv2.dilate(nearness_in(depth, reference_lens, grid), np.ones((3, 3), np.uint8))
        cells = np.minimum(pairs[0].T * grid, np.subtract(grid, 1)).astype(int)
        nearness = nearest[cells[:, 1], cells[:, 0]]
        assumed_m = hole_distance_m(depth, assumed_m)
    distances_m = 1 / np.where(nearness > 0, nearness, 1 / assumed_m)
    points = rays_through(reference_lens, pairs[0]) * distances_m
    if np.isnan(points).any():
        raise SetupError("--pair: a point lies where the reference's lens model does not hold")
    measured = int(np.count_nonzero(nearness))
    start_m = position_m or (None if measured else (0.0, 0.0, 0.0))
    fit = fit_camera(points, pairs[1], lens, view.size, start_m, fit_lens=fov is not None)
    placed = bool(position_m or (measured and fit.position_spread_m < _PLACED_M))

    fields = entry.model_dump(exclude_unset=True, exclude={"aligned_with"})
    fields["mount"] = Mount(parent=reference, xyz_m=fit.position_m, rpy_deg=fit.rpy_deg)
    if fov:
        k1 = round(fit.lens.distortion[0], 3)
        fields["lens"] = Lens(
            fov_deg=round(min(max(fov_deg(fit.lens), 2), 170), 2), distortion=(k1,)
        )
    return Aligned(CameraEntry.model_validate(fields), fit.errors_px, measured, assumed_m, placed)


def edge_overlay(still: Still, rig: Rig, name: str) -> Rgb:
    """The camera's edges, warped as the fusion node would, on the reference. Raises GeometryError.

    What the camera does not see is dimmed.
    """
    reference, picture = rig.reference_camera.name, still.pictures[name]
    size = still.views[reference].size
    sight = still.geometry(rig).relate(still.views[name], still.views[reference])
    grey = cv2.cvtColor(displayable(picture, picture.size), cv2.COLOR_RGB2GRAY)
    seen = np.ones(size[::-1], np.uint8)
    if sight is None:
        grey = cv2.resize(grey, size)
    else:
        plane_m = rig.file.fusion.plane_distance_m
        places = lookup(sight, width_of(size, DEPTH_WIDTH), still.depth(rig), plane_m)
        grey, seen = (
            warp_picture(grey, places, size),
            warp_picture(np.ones_like(grey), places, size),
        )
    smooth = cv2.GaussianBlur(grey, (0, 0), max(size[0] / picture.size[0] / 2, 1))
    inner = cv2.erode(seen, np.ones((size[0] // 40 | 1,) * 2, np.uint8)) > 0
    across, down = (cv2.Sobel(smooth, cv2.CV_16S, *order) for order in ((1, 0), (0, 1)))
    overlay = displayable(still.pictures[reference], size).copy()
    overlay[seen == 0] //= 2
    if inner.any():
        strong = float(np.percentile((np.abs(across) + np.abs(down))[inner], _EDGE_PERCENTILE))
        overlay[(cv2.Canny(across, down, strong / 2, strong) > 0) & inner] = _EDGE_COLOR
    return overlay
