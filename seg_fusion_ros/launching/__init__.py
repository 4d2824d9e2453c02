"""Starts a rig's nodes as processes. This file holds the variables that every node runs with.

It imports no library, since the variables must be set before any is loaded.
"""

import os
import sys

from seg_fusion_ros.files.folders import can_keep_ros_log
from seg_fusion_ros.launching.dds import transport_environment

NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
"""ONNX Runtime would keep an identifier in the home folder, and report to its makers."""
NODE_VARIABLES = {
    # Each process keeps to one core's worth of threads, so that they do not fight.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # glibc would hand each frame's memory back to the system, and fault it in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    **NO_TELEMETRY,
}


def ros_log_arguments() -> list[str]:
    """ROS refuses to start if it cannot make its log file. The console and /rosout need none."""
    return [] if can_keep_ros_log() else ["--ros-args", "--disable-external-lib-logs"]


def adopt_node_environment() -> None:
    """Adds those that the user has not set. glibc reads its own only as a program starts."""
    environment = {**NODE_VARIABLES, **os.environ, **transport_environment()}
    if environment != dict(os.environ):
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], environment)
