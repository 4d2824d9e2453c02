"""A seeded street, seen from a moving car in RGB, depth and thermal, with exact labels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.simulator.rendering import render_pinhole
from seg_fusion_ros.datasets.simulator.street import CLASSES, Street
from seg_fusion_ros.datasets.split import Sample, TimedImage
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import rays
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, Size
from seg_fusion_ros.sensors.poses import Pose

# Every frame of a split has its own street, and no street is in two splits or in the demo.
SPLITS = {"train": range(1000, 1800), "val": range(2000, 2100), "test": range(3000, 3100)}
SIZE: Size = (480, 360)
_FOCAL_RATIO = 0.81
_MAX_ANGLE_DEG = 75
_MAX_HALF_SIDE_PX = 1024


@dataclass(frozen=True)
class SimCamera:
    pose: Pose
    """In the axes of the reference camera, which is level."""
    lens: Intrinsics
    size: Size


DEFAULT_CAMERA = SimCamera(Pose(), Intrinsics.centred(_FOCAL_RATIO, SIZE), SIZE)


class Car:
    """Carries a rig's cameras. Without a rig, it carries three that show one view."""

    def __init__(self, rig: Rig | None = None) -> None:
        self._rig_cameras = list(rig.cameras.values()) if rig else []
        self._simulated = cameras_of(rig) if rig else {}
        self._reference = self._simulated[rig.reference_camera.name] if rig else DEFAULT_CAMERA

    def render(
        self, street: Street, time_s: float, darkness: float, step_s: float | None = None
    ) -> Sample:
        """`darkness` runs from 0 (day) to 1 (night). The labels are in the reference's view.

        In a drive with `step_s` between samples, a slower camera gives an image only if it took
        one within that step.
        """

        @cache
        def view(camera: SimCamera, at_s: float) -> Sample:
            return capture(camera, street, at_s, darkness)

        by_camera = {}
        for camera in self._rig_cameras:
            age_s, rate_hz = 0.0, camera.simulate and camera.simulate.rate_hz
            if step_s and rate_hz and rate_hz * step_s < 1:
                age_s = max(round(time_s - math.floor(time_s * rate_hz + 1e-6) / rate_hz, 9), 0)
                if age_s >= step_s - 1e-6:
                    continue
            image = view(self._simulated[camera.name], time_s - age_s).images[camera.modality]
            by_camera[camera.name] = TimedImage(image, age_s)
        light = {0.0: "day", 1.0: "night"}.get(darkness, "dusk")
        return replace(
            view(self._reference, time_s),
            name=f"{street.seed}_{time_s:.2f}_{light}",
            by_camera=by_camera if self._rig_cameras else None,
        )


class SimulatedSplit:
    """Unrelated frames: two fifths by day, two fifths by night and the rest in between."""

    def __init__(self, split: str, rig: Rig | None = None) -> None:
        self.name = f"sim/{split}"
        self.classes: Sequence[SemanticClass] = CLASSES
        self.unlabelled: Sequence[Path] = ()
        self._seeds, self._car = SPLITS[split], Car(rig)

    def __len__(self) -> int:
        return len(self._seeds)

    def read(self, index: int) -> Sample:
        time, light = np.random.default_rng(self._seeds[index]).random(2)
        darkness = float(np.clip(5 * light - 2, 0, 1))
        return self._car.render(Street(self._seeds[index]), 60 * time, darkness)


def cameras_of(rig: Rig) -> dict[str, SimCamera]:
    """The rig's cameras by name. Those without a mount share one point."""
    by_topic = {camera.topic: camera for camera in rig.cameras.values()}
    into_reference = _mounted(rig.reference_camera, by_topic).pose.inverse()
    cameras = {}
    for name, camera in rig.cameras.items():
        mounted = _mounted(camera, by_topic)
        cameras[name] = replace(mounted, pose=into_reference @ mounted.pose)
        directions = _directions(cameras[name])
        min_ahead = math.cos(math.radians(_MAX_ANGLE_DEG)) * np.linalg.norm(directions, axis=0)
        if not (directions[2] > min_ahead).all():
            raise SetupError(
                f"{rig.path}: cameras.{name}: the simulator shows only what lies within "
                f"{_MAX_ANGLE_DEG} degrees of straight ahead; narrow its lens, or rotate it less"
            )
    return cameras


def capture(camera: SimCamera, street: Street, time_s: float, darkness: float) -> Sample:
    """All three modalities and the labels, in this camera's view."""
    solids, origin = street.at(time_s)
    origin = origin + camera.pose.position_m * (1, -1, 1)  # The street's y points up.
    random = np.random.default_rng([street.seed, abs(round(time_s * 1000))])
    if camera == DEFAULT_CAMERA:
        planes = render_pinhole(solids, origin, SIZE, _FOCAL_RATIO * SIZE[0], darkness, random)
    else:
        # The renderer knows only a level pinhole, so each pixel is picked from such an image.
        size, focal_px, (x, y) = _covering_pinhole(camera)
        planes = render_pinhole(solids, origin, size, focal_px, darkness, random)
        planes = [cv2.remap(plane, x, y, cv2.INTER_NEAREST) for plane in planes]
        planes[1] = planes[1] / _directions(camera)[2]
    rgb, depth_m, counts, labels = planes
    pixels: dict[Modality, NDArray[Any]] = {"rgb": rgb, "depth": depth_m, "thermal": counts}
    return Sample({m: CameraImage(m, plane, camera.lens) for m, plane in pixels.items()}, labels)


def _mounted(camera: Camera, by_topic: Mapping[str, Camera]) -> SimCamera:
    """The camera with its pose in the axes that the unmounted cameras share."""
    if camera.aligned_with:
        return _mounted(by_topic[camera.aligned_with], by_topic)
    size = (camera.simulate and camera.simulate.size) or SIZE
    stated = (camera.simulate and camera.simulate.lens) or camera.lens
    lens = stated.intrinsics(size) if stated else Intrinsics.centred(_FOCAL_RATIO, size)
    if camera.is_rectified and not camera.lens:
        lens = Intrinsics(lens.fx, lens.fy)
    if not camera.mount:
        return SimCamera(Pose(), lens, size)
    parent = _mounted(by_topic[camera.mount.parent], by_topic)
    return SimCamera(parent.pose @ camera.mount.pose, lens, size)


@lru_cache(16)
def _directions(camera: SimCamera) -> NDArray[np.float32]:
    """(3, H, W) in level axes, each one metre deep in the camera's own."""
    return Pose.of(camera.pose.rotation).apply(rays(camera.lens, camera.size))


@lru_cache(16)
def _covering_pinhole(camera: SimCamera) -> tuple[Size, float, NDArray[np.float32]]:
    """Its size and focal length, and (2, H, W) where it sees each of the camera's pixels."""
    slopes = _directions(camera)[:2] / _directions(camera)[2]
    reach = np.abs(slopes).max(axis=(1, 2))
    wanted_px = max(_FOCAL_RATIO * SIZE[0], camera.lens.fx * camera.size[0])
    focal_px = min(wanted_px, _MAX_HALF_SIDE_PX / float(reach.max()))
    halves = np.ceil(focal_px * reach) + 1
    pixels = (focal_px * slopes + halves[:, None, None] - 0.5).astype(np.float32)
    return (2 * int(halves[0]), 2 * int(halves[1])), focal_px, pixels
