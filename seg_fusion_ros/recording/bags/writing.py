"""Writes ROS 2 bags."""

import re
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from rosbags.rosbag2 import StoragePlugin, Writer

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.folders import PACKAGE
from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.recording.messages import ROS2, Recorded

STORAGES = ("sqlite3", "mcap")
_FORMAT_VERSION: Final = 8  # Version 9 lists QoS in a form that Humble cannot parse.
_URI_SYNTAX = re.compile("[?#]|%[0-9a-fA-F]{2}")
"""rosbags puts the path into a URI unescaped, so SQLite would write to another file."""


def write_bag(path: Path, messages: Iterable[Recorded], storage: str = "sqlite3") -> None:
    """The folder appears whole or not at all."""
    if storage == "sqlite3" and (found := _URI_SYNTAX.search(str(path.absolute()))):
        raise FileError(f"{path.absolute()}: SQLite cannot write to a path with '{found[0]}' in it")
    with replacing(path) as draft:
        try:
            _write(draft, messages, StoragePlugin[storage.upper()])
        except sqlite3.OperationalError as error:
            raise FileError(f"{path}: cannot be written ({error}); free some room") from error


def _write(path: Path, messages: Iterable[Recorded], plugin: StoragePlugin) -> None:
    writer, connections = Writer(path, version=_FORMAT_VERSION, storage_plugin=plugin), {}
    writer.set_custom_data("writer", PACKAGE)
    with writer:
        for recorded in messages:
            topic, kind = recorded.topic, recorded.kind
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=ROS2)
            data = ROS2.serialize_cdr(recorded.message, kind)
            writer.write(connections[topic], recorded.time_ns, data)
