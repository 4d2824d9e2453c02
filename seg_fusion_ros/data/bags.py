"""Reads camera messages from ROS 1 and ROS 2 bags, with no ROS installed."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from rosbags.highlevel import AnyReader, AnyReaderError
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import typed_path

IMAGE, CAMERA_INFO = "sensor_msgs/msg/Image", "sensor_msgs/msg/CameraInfo"


@dataclass(frozen=True)
class Recorded:
    time_ns: int
    topic: str
    kind: str
    message: Any


def is_bag(source: str) -> bool:
    path = typed_path(source)
    return path.is_file() or (path / "metadata.yaml").is_file()


def read_bag(source: str, topics: Collection[str]) -> Iterator[Recorded]:
    """The Image and CameraInfo messages on `topics`, in recorded order."""
    path = typed_path(source)
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
            wanted = [
                connection
                for connection in reader.connections
                if connection.topic in topics and connection.msgtype in (IMAGE, CAMERA_INFO)
            ]
            if not any(
                connection.msgtype == IMAGE and connection.msgcount for connection in wanted
            ):
                found = ", ".join(f"{topic} ({i.msgtype})" for topic, i in reader.topics.items())
                raise FileError(
                    f"{path}: has no Image on the rig's topics; set them to its own: {found}"
                )
            for connection, time_ns, raw in reader.messages(wanted):
                message = reader.deserialize(raw, connection.msgtype)
                yield Recorded(time_ns, connection.topic, connection.msgtype, message)
    except (AnyReaderError, OSError) as error:
        raise FileError(f"{path}: cannot be read as a bag ({error}); check the path") from error
