"""Writes ROS 2 bags."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from rosbags.rosbag2 import StoragePlugin, Writer

from seg_fusion_ros.data.messages import ROS2
from seg_fusion_ros.data.recording import Recorded
from seg_fusion_ros.resources import PACKAGE

STORAGES = ("sqlite3", "mcap")
_FORMAT_VERSION: Final = 8  # Version 9 lists QoS in a form that Humble cannot parse.


def write_bag(path: Path, messages: Iterable[Recorded], storage: str = "sqlite3") -> None:
    """The folder appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".seg-fusion-", dir=path.parent) as scratch:
        draft, connections = Path(scratch, path.name), {}
        writer = Writer(
            draft, version=_FORMAT_VERSION, storage_plugin=StoragePlugin[storage.upper()]
        )
        writer.set_custom_data("writer", PACKAGE)
        with writer:
            for recorded in messages:
                topic, kind = recorded.topic, recorded.kind
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, kind, typestore=ROS2)
                data = ROS2.serialize_cdr(recorded.message, kind)
                writer.write(connections[topic], recorded.time_ns, data)
        draft.rename(path)
