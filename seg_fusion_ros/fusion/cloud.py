"""Gives each pixel of the labels a point in space: from a depth camera, or on the ground."""

from functools import lru_cache
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.settings import GroundPlane
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.lens import rays
from seg_fusion_ros.sensors.picture import Intrinsics, Size
from seg_fusion_ros.sensors.poses import Pose

POINT: Final = np.dtype(
    {
        "names": ["x", "y", "z", "rgb", "label", "confidence"],
        "formats": ["<f4", "<f4", "<f4", "<f4", "u1", "u1"],
        "itemsize": 20,
    }
)
"""`rgb` holds the bytes blue, green, red and 0, as PCL and RViz expect."""

Metres = NDArray[np.float32]
"""(H, W) along the optical axis, and 0 where unknown."""


def cloud_of(
    frame: FusedFrame, lens: Intrinsics, metres: Metres, palette: Palette
) -> NDArray[np.void]:
    """(H, W) of POINT. Where the distance is unknown, x, y and z are NaN."""
    ahead = rays(lens, frame.job.view.size)
    z = np.where((metres > 0) & np.isfinite(ahead[0]), metres, np.float32(np.nan))
    tags = (frame.confidence.astype(np.uint32) << 8) | frame.labels
    planes = (ahead[0] * z, ahead[1] * z, z, palette.packed.take(frame.labels), tags)
    points: NDArray[np.void] = cv2.merge([plane.view(np.int32) for plane in planes]).view(POINT)
    return points[:, :, 0]


@lru_cache(2)
def ground_metres(ground: GroundPlane, mount: Pose, lens: Intrinsics, size: Size) -> Metres:
    """`mount` is the pose, in the labels' axes, of the camera that `ground` describes."""
    pitch, roll = np.radians([ground.pitch_deg, ground.roll_deg])
    own_down = (np.cos(pitch) * np.sin(roll), np.cos(pitch) * np.cos(roll), np.sin(pitch))
    down = mount.rotation @ own_down
    height_m = ground.height_m + down @ mount.position_m
    ahead = rays(lens, size)
    descent = np.tensordot(down, ahead, 1)
    within = descent * ground.range_m > abs(height_m) * np.linalg.norm(ahead, axis=0)
    metres = np.divide(max(height_m, 0), descent, out=np.zeros_like(descent), where=within)
    return np.asarray(metres, np.float32)
