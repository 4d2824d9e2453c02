"""Selects our Fast DDS profile, unless the user has configured the transport."""

import os
from importlib import metadata
from pathlib import Path

from seg_fusion_ros.resources import share_folder

PROFILE_VARIABLES = ("FASTDDS_DEFAULT_PROFILES_FILE", "FASTRTPS_DEFAULT_PROFILES_FILE")
"""From Kilted on, and before it."""
_HUMBLE_RCLPY, _KILTED_RCLPY = 3, 9
_PROFILES_IN_WORKING_FOLDER = ("DEFAULT_FASTDDS_PROFILES.xml", "DEFAULT_FASTRTPS_PROFILES.xml")


def transport_environment(large_segments: bool = False) -> dict[str, str]:
    """A killed process leaves its segment behind, so only those that need a large one get it."""
    users_own = any(map(os.environ.get, (*PROFILE_VARIABLES, "FASTDDS_BUILTIN_TRANSPORTS")))
    if users_own or any(Path(name).exists() for name in _PROFILES_IN_WORKING_FOLDER):
        return {}
    try:
        release = int(metadata.version("rclpy").partition(".")[0])
    except metadata.PackageNotFoundError:
        return {}
    # Humble confines a node by adding a transport, so ours would undo ROS_LOCALHOST_ONLY.
    if release <= _HUMBLE_RCLPY:
        return {}
    variable = PROFILE_VARIABLES[0] if release >= _KILTED_RCLPY else PROFILE_VARIABLES[1]
    profile = "fastdds-pictures.xml" if large_segments else "fastdds.xml"
    return {variable: str(share_folder() / "config" / profile)}
