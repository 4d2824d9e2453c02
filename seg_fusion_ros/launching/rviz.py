"""The RViz configuration for a rig: `config/fusion.rviz`, with its experts and its namespace."""

import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.folders import PACKAGE, folder_with_room, ros_home, share_folder
from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.names import NAMESPACE, body_frame, expert_topic, in_namespace

_EXPERT = "Expert "
_LEFT, _RIGHT = 0, 1
_OVERLAY_PX, _DISPLAYS_PX, _THUMBNAIL_PX = (760, 590), 200, (320, 260)


def users_config(rig: str, experts: Sequence[str], namespace: str) -> Path:
    """A file for RViz to open and to save to. It is written once, and is the user's from then on.

    Its name holds a checksum of what was written, so other experts get another file.
    """
    text = yaml.safe_dump(config_for(experts, namespace), sort_keys=False)
    path = ros_home() / PACKAGE / f"{rig}-{zlib.crc32(text.encode()):08x}.rviz"
    if os.path.exists(path):
        return path
    if (folder := folder_with_room(path.parent)) is None:
        raise FileError(f"{path.parent}: is full or read-only; set ROS_HOME to a folder with room")
    if not (path := folder / path.name).exists():
        with replacing(path) as draft:
            draft.write_text(text, "utf-8")
    return path


def config_for(experts: Sequence[str], namespace: str) -> dict[str, Any]:
    config: dict[str, Any] = yaml.safe_load((share_folder() / "config/fusion.rviz").read_bytes())
    view = config["Visualization Manager"]
    sample = next(one for one in view["Displays"] if one["Name"].startswith(_EXPERT))
    shown = [
        (one, one["Topic"]["Value"].removeprefix(f"{NAMESPACE}/"))
        for one in view["Displays"]
        if not one["Name"].startswith(_EXPERT)
    ]
    shown += [(sample | {"Name": _EXPERT + name}, expert_topic(name, "color")) for name in experts]
    view["Displays"] = [
        one | {"Topic": one["Topic"] | {"Value": in_namespace(topic, namespace)}}
        for one, topic in shown
    ]
    view["Global Options"]["Fixed Frame"] = body_frame(namespace)
    closed = [one["Name"] for one in view["Displays"] if not one["Enabled"]]
    config["Window Geometry"]["QMainWindow State"] = _window_state(closed).hex()
    return config


def _window_state(closed: Sequence[str]) -> bytes:
    """In the format of Qt's QMainWindow::saveState. RViz opens each image that this does not list.

    The overlay stands above the list of displays, and the other images open on the right.
    """
    left = [_dock("Overlay", True, _OVERLAY_PX[1]), _dock("Displays", True, _DISPLAYS_PX)]
    right = [_dock(name, False, _THUMBNAIL_PX[1]) for name in closed]
    areas = _dock_area(_LEFT, _OVERLAY_PX[0], left) + _dock_area(_RIGHT, _THUMBNAIL_PX[0], right)
    version_and_two_areas = struct.pack(">iiBi", 0xFF, 0, 0xFD, 2)
    centre_and_corners = struct.pack(">6i", 0, 0, 4, 4, 8, 8)
    one_toolbar_on_top = struct.pack(">B3i", 0xFC, 1, 2, 1) + _item("Tools", True, 0, -1, 0, 0)
    return version_and_two_areas + areas + centre_and_corners + one_toolbar_on_top


def _dock_area(side: int, width_px: int, docks: Sequence[bytes]) -> bytes:
    vertical = 2
    return struct.pack(">3iBBi", side, width_px, 0, 0xFC, vertical, len(docks)) + b"".join(docks)


def _dock(name: str, shown: bool, height_px: int) -> bytes:
    limits_px = (40, 0xFFFFFF)
    return b"\xfb" + _item(name, shown, 0, height_px, *limits_px)


def _item(name: str, shown: bool, *geometry: int) -> bytes:
    title = name.encode("utf-16-be")
    return struct.pack(f">i{len(title)}s?4i", len(title), title, shown, *geometry)
