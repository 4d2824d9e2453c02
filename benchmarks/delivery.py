"""What reaches a reader with ROS's default settings, as Nav2 and RViz are, from 640x480 cameras.

Each setting runs in a network namespace of its own that has only a loopback device, so even
default discovery stays on this machine.
"""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sensor_msgs.msg import Image

from benchmarks.costmap import LAYER
from benchmarks.stage import Stage, staged
from benchmarks.viewer import VIEWER, viewer_of
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.rig import load_rig

_SETTINGS = {
    "default_discovery": {},
    "default_discovery_without_our_profile": {"FASTDDS_BUILTIN_TRANSPORTS": "DEFAULT"},
    "localhost_discovery": {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"},
}
_FOR_NAV2 = [LAYER[f"{key}_topic"] for key in ("segmentation", "confidence", "pointcloud")]
_READERS = {
    "nav2": _FOR_NAV2,
    "labels_and_confidence": ["labels", "confidence"],
    "overlay": ["overlay"],
    "points": ["points"],
}
_CAMERA_HZ, _FROZEN_S, _PAUSE_S = 30, 0.4, 0.2


def measure(seconds: float, freezes: int) -> dict[str, Any]:
    private = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    command = [*private, sys.executable, "-m", __name__, str(seconds), str(freezes)]
    plain = {k: v for k, v in os.environ.items() if not k.startswith(("ROS_", "FAST"))}
    return {
        name: json.loads(subprocess.check_output(command, env=plain | variables))
        for name, variables in _SETTINGS.items()
    }


def _in_private_network(seconds: float, freezes: int) -> dict[str, Any]:
    assert socket.if_nameindex() == [(1, "lo")], "discovery is not confined here"
    rig = load_rig("indoor")
    with staged(rig, Plan(rig).graph(), confined=False) as stage:
        received = {name: _received(stage, topics, seconds) for name, topics in _READERS.items()}
        stage.supervisor.start(viewer_of("labels", "overlay", "points", *_FOR_NAV2))
        stage.spell(_CAMERA_HZ, 3)
        frozen = {name: _gaps(stage, name, freezes) for name in (VIEWER, "expert_depth")}
    return {"received_percent": received, "while_frozen": frozen}


def _received(stage: Stage, topics: Sequence[str], seconds: float) -> float:
    """Of the frames that a reliable reader gets, those that a best-effort one gets whole."""
    with tempfile.TemporaryDirectory() as folder:
        logs = {"reliable": Path(folder, "a"), "best_effort": Path(folder, "b")}
        for policy, log in logs.items():
            stage.supervisor.start(viewer_of(*topics, name=policy, policy=policy, log=log))
        stage.spell(_CAMERA_HZ, 3)
        start_ns = time.time_ns()
        stage.spell(_CAMERA_HZ, seconds)
        stage.supervisor.stop(logs)
        sent, got = (np.array(log.read_text().split(), np.int64) for log in logs.values())
    stamps, counts = np.unique(got, return_counts=True)
    whole = np.isin(np.unique(sent[sent > start_ns]), stamps[counts == len(topics)])
    return round(100 * float(whole.mean()), 1)


def _gaps(stage: Stage, name: str, freezes: int) -> dict[str, float]:
    def freeze() -> None:
        child, dice = stage.supervisor.children[name], random.Random(0)
        for _ in range(freezes):
            time.sleep(dice.uniform(0.3, _FROZEN_S))
            child.send_signal(signal.SIGSTOP)
            time.sleep(_FROZEN_S)
            child.send_signal(signal.SIGCONT)

    heard_s = list[float]()
    reader = stage.node.create_subscription(
        Image, "labels", lambda _: heard_s.append(time.monotonic()), 16
    )
    freezer = threading.Thread(target=freeze)
    freezer.start()
    stage.spell(_CAMERA_HZ, 2 * _FROZEN_S * freezes)
    freezer.join()
    stage.node.destroy_subscription(reader)
    gaps_s = np.diff(heard_s)
    return {"longest_gap_s": round(gaps_s.max(), 3), "pauses": int((gaps_s > _PAUSE_S).sum())}


if __name__ == "__main__":
    print(json.dumps(_in_private_network(float(sys.argv[1]), int(sys.argv[2]))))
