"""Where a rig's cameras sit on the simulated car, and what their lenses make of the street."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.simulator.cameras import photograph
from seg_fusion_ros.datasets.simulator.raycast import cast
from seg_fusion_ros.datasets.simulator.street import Street
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import rays
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, Size
from seg_fusion_ros.sensors.poses import Pose

SIZE: Size = (480, 360)
_FOCAL_RATIO = 0.81
_WIDEST_DEG = 75
_LARGEST_HALF = 1024


@dataclass(frozen=True)
class SimCamera:
    pose: Pose
    """In the axes of the reference camera, which is level."""
    lens: Intrinsics
    size: Size


PLAIN = SimCamera(Pose(), Intrinsics.centred(_FOCAL_RATIO, SIZE), SIZE)


class Exposure(NamedTuple):
    images: dict[Modality, CameraImage]
    labels: NDArray[np.uint8]


def cameras_of(rig: Rig) -> dict[str, SimCamera]:
    """By camera. Those without a mount share one point."""
    by_topic = {camera.topic: camera for camera in rig.cameras.values()}
    into_reference = _eye(rig.reference_camera, by_topic).pose.inverse()
    eyes = {}
    for name, camera in rig.cameras.items():
        own = _eye(camera, by_topic)
        eyes[name] = eye = SimCamera(into_reference @ own.pose, own.lens, own.size)
        directions = _directions(eye)
        if not (
            directions[2] > math.cos(math.radians(_WIDEST_DEG)) * np.linalg.norm(directions, axis=0)
        ).all():
            raise SetupError(
                f"{rig.path}: cameras.{name}: the simulator shows only what lies within "
                f"{_WIDEST_DEG} degrees of straight ahead; narrow its lens, or turn it less"
            )
    return eyes


def expose(eye: SimCamera, street: Street, time_s: float, darkness: float) -> Exposure:
    """The ray caster knows a level pinhole only, so each pixel is picked from such an image."""
    solids, origin = street.at(time_s)
    origin = origin + eye.pose.position_m * (1, -1, 1)  # The street's y points up.
    random = np.random.default_rng([street.seed, abs(round(time_s * 1000))])
    size, focal_px = (SIZE, _FOCAL_RATIO * SIZE[0]) if eye == PLAIN else _pinhole_around(eye)[:2]
    hits = cast(solids, origin, *size, focal_px)
    planes: list[NDArray[Any]] = [*photograph(solids, origin, hits, darkness, random)]
    if eye != PLAIN:
        x, y = _pinhole_around(eye)[2]
        planes = [cv2.remap(plane, x, y, cv2.INTER_NEAREST) for plane in planes]
        planes[1] = planes[1] / _directions(eye)[2]
    rgb, depth_m, counts, labels = planes
    images = (
        CameraImage("rgb", rgb, eye.lens),
        CameraImage("depth", depth_m, eye.lens),
        CameraImage("thermal", counts, eye.lens),
    )
    return Exposure({image.modality: image for image in images}, labels)


def _eye(camera: Camera, by_topic: Mapping[str, Camera]) -> SimCamera:
    """With its pose in the axes that the unmounted cameras share."""
    if camera.aligned_with:
        return _eye(by_topic[camera.aligned_with], by_topic)
    size = (camera.simulate and camera.simulate.size) or SIZE
    stated = (camera.simulate and camera.simulate.lens) or camera.lens
    lens = stated.intrinsics(size) if stated else Intrinsics.centred(_FOCAL_RATIO, size)
    if camera.is_rectified and not camera.lens:
        lens = Intrinsics(lens.fx, lens.fy)
    mount = camera.mount
    return SimCamera(
        _eye(by_topic[mount.parent], by_topic).pose @ mount.pose if mount else Pose(), lens, size
    )


@lru_cache(16)
def _directions(eye: SimCamera) -> NDArray[np.float32]:
    """(3, H, W) in level axes, each one metre deep in the eye's own."""
    return Pose.of(eye.pose.rotation).apply(rays(eye.lens, eye.size))


@lru_cache(16)
def _pinhole_around(eye: SimCamera) -> tuple[Size, float, NDArray[np.float32]]:
    """The size and focal length of one that covers the eye, and (2, H, W) its pixel for each."""
    slopes = _directions(eye)[:2] / _directions(eye)[2]
    reach = np.abs(slopes).max(axis=(1, 2))
    wanted_px = max(_FOCAL_RATIO * SIZE[0], eye.lens.fx * eye.size[0])
    focal_px = min(wanted_px, _LARGEST_HALF / float(reach.max()))
    halves = np.ceil(focal_px * reach) + 1
    pixels = (focal_px * slopes + halves[:, None, None] - 0.5).astype(np.float32)
    return (2 * int(halves[0]), 2 * int(halves[1])), focal_px, pixels
