"""A camera as a rig describes it: its topic, and whatever its messages do not say."""

import math
import re
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from seg_fusion_ros.names import RigTopic, Topic, camera_info_beside
from seg_fusion_ros.schema import AnyCase, Schema
from seg_fusion_ros.sensors.decoding import InferredUnits, Reading, decode
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Modality, Size
from seg_fusion_ros.sensors.poses import Pose

CameraName = Annotated[str, Field(min_length=1, max_length=180)]
"""In a rig file, another camera's name. Once the rig is loaded, that camera's topic."""
_Metres = Annotated[float, Field(ge=-100, le=100)]
_Degrees = Annotated[float, Field(ge=-360, le=360)]
_Coefficient = Annotated[float, Field(ge=-1000, le=1000)]
_SimulatedSide = Annotated[int, Field(ge=16, le=2048)]


class Lens(Schema):
    """For a camera without a calibrated CameraInfo. Pixels are square."""

    fov_deg: Annotated[float, Field(ge=2, le=170)]
    """Across the width, without distortion."""
    distortion: Annotated[tuple[_Coefficient, ...], Field(max_length=8)] = ()
    """k1, k2, p1, p2, k3 and so on, as in CameraInfo."""

    def intrinsics(self, size: Size) -> Intrinsics:
        focal_ratio = 0.5 / math.tan(math.radians(self.fov_deg) / 2)
        return replace(Intrinsics.centred(focal_ratio, size), distortion=self.distortion)


class Mount(Schema):
    """Where a camera is, in the optical axes of another: x right, y down and z ahead."""

    parent: CameraName
    xyz_m: tuple[_Metres, _Metres, _Metres] = (0.0, 0.0, 0.0)
    rpy_deg: tuple[_Degrees, _Degrees, _Degrees] = (0.0, 0.0, 0.0)
    """About the parent's x, then y, then z."""

    @property
    def pose(self) -> Pose:
        return Pose.of_angles(self.xyz_m, self.rpy_deg)


class Simulation(Schema):
    """What only the simulator reads. It publishes the lens as CameraInfo."""

    size: tuple[_SimulatedSide, _SimulatedSide] | None = None
    rate_hz: Annotated[float, Field(ge=0.1, le=1000)] | None = None
    lens: Lens | None = None


class CameraEntry(Reading):
    topic: RigTopic
    modality: Annotated[Modality, AnyCase] | None = None
    """Needed unless the camera is named after it."""
    camera_info: RigTopic | None = None
    rectified: bool | None = None
    lens: Lens | None = None
    mount: Mount | None = None
    aligned_with: CameraName | None = None
    stamps: Annotated[Literal["header", "arrival"], AnyCase] = "header"
    time_offset_s: Annotated[float, Field(ge=-4e9, le=4e9)] = 0.0
    delay_s: Annotated[float, Field(ge=0, le=10)] = 0.0
    """How much later than the other cameras' its frames really arrive."""
    simulate: Simulation | None = None

    @model_validator(mode="after")
    def _aligned_or_mounted(self) -> "CameraEntry":
        if self.aligned_with and (self.mount or self.lens):
            raise ValueError("aligned_with takes the other camera's lens and mount; remove those")
        return self

    @property
    def parent(self) -> str | None:
        return self.mount.parent if self.mount else self.aligned_with

    @property
    def info_topic(self) -> str:
        return self.camera_info or camera_info_beside(self.topic)

    @property
    def is_rectified(self) -> bool:
        """ROS tells it by the topic's name alone."""
        words = {"rect", "rectified", "disparity"}.intersection(re.split("[/_]", self.topic))
        return bool(words) if self.rectified is None else self.rectified

    @property
    def is_plain(self) -> bool:
        """Whether the rig gives it no settings but its topic."""
        given = self.model_dump(exclude_defaults=True).keys()
        return given <= {"name", "topic", "modality", "simulate"}

    def stamp_ns(self, message: Any, arrival_ns: int) -> int:
        return self.corrected_ns(header_stamp_ns(message), arrival_ns)

    def corrected_ns(self, header_ns: int, arrival_ns: int) -> int:
        """When the image was taken. A stamp of zero is no stamp."""
        stamp_ns = header_ns if header_ns and self.stamps == "header" else arrival_ns
        return stamp_ns + round(self.time_offset_s * 1e9)


class Camera(CameraEntry):
    name: CameraName
    topic: Topic
    camera_info: Topic | None = None
    modality: Annotated[Modality, AnyCase]

    @cached_property
    def units(self) -> InferredUnits:
        return InferredUnits()

    def decode(self, message: Any) -> CameraImage:
        return decode(message, self.modality, self, self.units)


def header_stamp_ns(message: Any) -> int:
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)
