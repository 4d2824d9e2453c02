"""A recording as messages in recorded order, and how they are built from samples."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import cv2
import numpy as np
from numpy.typing import NDArray
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.names import (
    CAMERA_INFO,
    GROUND_TRUTH,
    GROUND_TRUTH_CLASSES,
    GROUND_TRUTH_NAME,
    IMAGE,
)
from seg_fusion_ros.sensors.camera import Camera, header_stamp_ns
from seg_fusion_ros.sensors.camera_model import info_fields
from seg_fusion_ros.sensors.decoding import Reading, encode
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics, Size

ROS2 = get_typestore(Stores.ROS2_HUMBLE)
"""The types that we use are the same in every later distribution."""


def make(kind: str, *fields: Any, **named: Any) -> Any:
    return ROS2.types[kind](*fields, **named)


def header_message(stamp_ns: int, frame_id: str) -> Any:
    stamp = make("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9))
    return make("std_msgs/msg/Header", stamp, frame_id)


def image_message(pixels: NDArray[Any], encoding: str, header: Any) -> Any:
    height, width = pixels.shape[:2]
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return make(IMAGE, header, height, width, encoding, 0, data.size // height, data)


def info_message(lens: Intrinsics | None, size: Size, header: Any) -> Any:
    whole = make("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    return make(CAMERA_INFO, header, **info_fields(lens, size), binning_x=0, binning_y=0, roi=whole)


def with_image(message: Any, image: CameraImage, reading: Reading) -> Any:
    """A message of the same type and header, with this image in a lossless form."""
    pixels, encoding = encode(image, reading)
    if hasattr(message, "min_disparity"):
        depth = pixels if reading.depth_unit_m else pixels / np.float32(1000)
        product = np.float32(abs(message.f * message.t))
        disparity = np.divide(product, depth, out=np.zeros_like(depth), where=depth > 0)
        inner = image_message(disparity, "32FC1", message.image.header)
        return replace(message, image=inner, min_disparity=0.0)
    if hasattr(message, "format"):
        _, data = cv2.imencode(".tiff", pixels)
        return replace(message, format=f"{encoding}; tiff compressed ", data=data.ravel())
    return image_message(pixels, encoding, message.header)


STRING, TIME_REFERENCE = "std_msgs/msg/String", "sensor_msgs/msg/TimeReference"
FRAME_ID = "camera_color_optical_frame"

Kinds = Mapping[str, str]
"""Message types by topic."""
TRUTH_KINDS = {GROUND_TRUTH_CLASSES: STRING, GROUND_TRUTH_NAME: TIME_REFERENCE}

_FIRST_STAMP_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class Recorded:
    time_ns: int
    """When it was received."""
    topic: str
    kind: str
    message: Any

    @property
    def stamp_ns(self) -> int:
        return header_stamp_ns(self.message) or self.time_ns


class Recording(Protocol):
    name: str
    losses: list[str]
    """What could not be read. It is complete after one pass."""

    def kinds_for(self, cameras: Sequence[Camera]) -> dict[str, str]:
        """What it holds of these cameras and their geometry."""

    def count(self, kinds: Kinds) -> int: ...

    def messages(self, kinds: Kinds) -> Iterator[Recorded]: ...


def loss_notes(recording: Recording) -> list[str]:
    return [f"The bag is partial: {loss}." for loss in recording.losses]


def camera_kinds(cameras: Sequence[Camera]) -> dict[str, str]:
    """As samples are published."""
    return {c.info_topic: CAMERA_INFO for c in cameras} | {c.topic: IMAGE for c in cameras}


@dataclass
class SampleRecording:
    """A split or a simulation, as the cameras would have published it."""

    name: str
    classes: Sequence[str]
    cameras: Sequence[Camera]
    read: Callable[[int], Sample]
    frames: int
    rate_hz: float
    losses: list[str] = field(default_factory=list)

    def kinds_for(self, cameras: Sequence[Camera]) -> dict[str, str]:
        return camera_kinds([camera for camera in cameras if camera in self.cameras])

    def count(self, kinds: Kinds) -> int:
        return self.frames * len(kinds.keys() - {GROUND_TRUTH_CLASSES})

    def messages(self, kinds: Kinds) -> Iterator[Recorded]:
        if GROUND_TRUTH_CLASSES in kinds:
            text = make(STRING, json.dumps(list(self.classes)))
            yield Recorded(_FIRST_STAMP_NS, GROUND_TRUTH_CLASSES, STRING, text)
        for index in range(self.frames):
            stamp_ns = _FIRST_STAMP_NS + round(index * 1e9 / self.rate_hz)
            for recorded in sample_messages(self.read(index), self.cameras, stamp_ns):
                if recorded.topic in kinds:
                    yield recorded


def sample_messages(sample: Sample, cameras: Sequence[Camera], stamp_ns: int) -> list[Recorded]:
    """In time order, and such that the rig's corrections lead back to the sample."""
    messages = []
    for camera in cameras:
        if timed := sample.image_of(camera):
            image, taken_ns = timed.image, stamp_ns - round(timed.age_s * 1e9)
            frame_id = f"{camera.name}_optical_frame" if camera.parent else FRAME_ID
            header = header_message(taken_ns - round(camera.time_offset_s * 1e9), frame_id)
            messages += [
                (
                    taken_ns,
                    camera.info_topic,
                    info_message(image.intrinsics, image.size, header),
                ),
                (taken_ns, camera.topic, image_message(*encode(image, camera), header)),
            ]
    header = header_message(stamp_ns, "")
    messages.append(
        (stamp_ns, GROUND_TRUTH_NAME, make(TIME_REFERENCE, header, header.stamp, sample.name))
    )
    if sample.labels is not None:
        messages.append((stamp_ns, GROUND_TRUTH, image_message(sample.labels, "mono8", header)))
    messages.sort(key=lambda entry: entry[0])
    return [Recorded(time_ns, topic, m.__msgtype__, m) for time_ns, topic, m in messages]
