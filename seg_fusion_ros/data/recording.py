"""Every source as one thing: messages in recorded order."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.data.split import Sample
from seg_fusion_ros.names import GROUND_TRUTH, GROUND_TRUTH_CLASSES, GROUND_TRUTH_NAME
from seg_fusion_ros.rig import Camera
from seg_fusion_ros.sensors.decoding import encode, intrinsics_to_matrix
from seg_fusion_ros.sensors.picture import Picture

IMAGE, CAMERA_INFO = "sensor_msgs/msg/Image", "sensor_msgs/msg/CameraInfo"
STRING, TIME_REFERENCE = "std_msgs/msg/String", "sensor_msgs/msg/TimeReference"
FRAME_ID = "camera_color_optical_frame"
ROS2 = get_typestore(Stores.ROS2_HUMBLE)
"""The types above are the same in every later distribution."""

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
        stamp = self.message.header.stamp
        return int(stamp.sec * 10**9 + stamp.nanosec)


class Recording(Protocol):
    name: str
    losses: list[str]
    """What could not be read. It is complete after one pass."""

    def count(self, kinds: Kinds) -> int: ...

    def messages(self, kinds: Kinds) -> Iterator[Recorded]: ...


def camera_kinds(cameras: Sequence[Camera]) -> dict[str, str]:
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

    def count(self, kinds: Kinds) -> int:
        return self.frames * len(kinds.keys() - {GROUND_TRUTH_CLASSES})

    def messages(self, kinds: Kinds) -> Iterator[Recorded]:
        if GROUND_TRUTH_CLASSES in kinds:
            text = _make(STRING, json.dumps(list(self.classes)))
            yield Recorded(_FIRST_STAMP_NS, GROUND_TRUTH_CLASSES, STRING, text)
        for index in range(self.frames):
            stamp_ns = _FIRST_STAMP_NS + round(index * 1e9 / self.rate_hz)
            for recorded in sample_messages(self.read(index), self.cameras, stamp_ns):
                if recorded.topic in kinds:
                    yield recorded


def sample_messages(sample: Sample, cameras: Sequence[Camera], stamp_ns: int) -> list[Recorded]:
    stamp = _make("builtin_interfaces/msg/Time", *divmod(stamp_ns, 10**9))
    header = _make("std_msgs/msg/Header", stamp, FRAME_ID)
    by_topic = {}
    for camera in cameras:
        if picture := sample.pictures.get(camera.modality):
            by_topic[camera.info_topic] = _camera_info(picture, header)
            by_topic[camera.topic] = image_message(*encode(picture), header)
    by_topic[GROUND_TRUTH_NAME] = _make(TIME_REFERENCE, header, stamp, sample.name)
    if sample.labels is not None:
        by_topic[GROUND_TRUTH] = image_message(sample.labels, "mono8", header)
    return [Recorded(stamp_ns, topic, m.__msgtype__, m) for topic, m in by_topic.items()]


def image_message(pixels: NDArray[Any], encoding: str, header: Any) -> Any:
    height, width = pixels.shape[:2]
    data = np.ascontiguousarray(pixels).view(np.uint8).ravel()
    return _make(IMAGE, header, height, width, encoding, 0, data.size // height, data)


def _camera_info(picture: Picture, header: Any) -> Any:
    """Without intrinsics, the all-zero K that means "uncalibrated"."""
    k = np.zeros((3, 3))
    if picture.intrinsics is not None:
        k = intrinsics_to_matrix(picture.intrinsics, picture.size)
    matrices = (m.ravel() for m in (np.zeros(5), k, np.eye(3), np.column_stack([k, np.zeros(3)])))
    whole = _make("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    return _make(CAMERA_INFO, header, *picture.size[::-1], "plumb_bob", *matrices, 0, 0, whole)


def _make(kind: str, *fields: Any) -> Any:
    return ROS2.types[kind](*fields)
