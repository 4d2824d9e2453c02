"""Real node processes behind 640x480 cameras at 30 Hz, while each expert fails in each way.

Gaps are in frame periods. Memory is resident size, also as a ratio to a bare rclpy node.
"""

import signal
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import Image

from benchmarks.frames import announce_lens, camera_messages, flicker
from benchmarks.viewer import VIEWER, viewer_of
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.dds import private_domain
from seg_fusion_ros.launching.plan import Plan, Process
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.names import FUSION_NODE, expert_node
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.observers import Monitor, monitoring
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns

_PERIOD_S = 1 / 30
_WATCH_S = 3.0
_TIMEOUT_S = 60.0
_BARE_NODE = "import rclpy; rclpy.init(); rclpy.spin(rclpy.create_node('bare'))"


def measure(rig: str, rounds: int) -> dict[str, Any]:
    plan = Plan(load_rig(rig))
    with (
        tempfile.TemporaryFile() as log,
        private_domain(),
        Supervisor(log) as supervisor,
        monitoring([]) as node,
    ):
        trial = _Trial(plan, supervisor, node)
        try:
            return trial.run(rounds)
        finally:
            trial.stop_cameras()


class _Trial:
    def __init__(self, plan: Plan, supervisor: Supervisor, node: Monitor) -> None:
        self._plan, self._supervisor, self._node = plan, supervisor, node
        self._experts = plan.rig.expert_names
        announce_lens(node, plan.rig.reference_camera)
        self._labels_s: list[float] = []
        self._latencies_ms: list[float] = []
        self._whole: list[bool] = []
        self._gaps: dict[str, list[float]] = defaultdict(list)
        self._rejoins_s: dict[str, list[float]] = defaultdict(list)
        self._silent: set[str] = set()
        self._subscribed_s: dict[str, float] = {}
        """When each camera last gained a subscriber: no frame can have reached it sooner."""
        self._done = threading.Event()
        node.create_subscription(Image, "labels", self._on_labels, 10)
        node.create_subscription(DiagnosticArray, "status", self._on_status, 10)
        self._cameras = threading.Thread(target=self._shoot)
        self._cameras.start()

    def run(self, rounds: int) -> dict[str, Any]:
        for process in [*self._plan.graph(), Process("bare", (sys.executable, "-c", _BARE_NODE))]:
            self._supervisor.start(process)
        self._until_whole()
        self._watch("nothing", lambda: None, 5 * _WATCH_S)
        healthy = {
            "rate_hz": round(len(self._labels_s) / (5 * _WATCH_S), 1),
            "frames_with_every_expert": round(float(np.mean(self._whole)), 3),
            "latency_ms": [round(x, 1) for x in np.percentile(self._latencies_ms, (50, 95))],
        }
        for _ in range(rounds):
            for expert in self._experts:
                self._fail(expert)
        memory_mb = self._freeze_a_viewer()
        for _ in range(rounds):
            self._supervisor.kill(FUSION_NODE)
            self._node.observe(0.5)
            self._rejoin("fusion restarted", lambda: self._supervisor.start(self._plan.fusion()))
        return {
            "healthy": healthy,
            "longest_gap_periods": {k: _summary(v) for k, v in self._gaps.items()},
            "rejoin_s": {k: _summary(v) for k, v in self._rejoins_s.items()},
            "memory_mb": {name: round(size) for name, size in memory_mb.items()},
            "memory_over_bare": {n: round(s / memory_mb["bare"], 1) for n, s in memory_mb.items()},
        }

    def stop_cameras(self) -> None:
        self._done.set()
        self._cameras.join()

    def _fail(self, expert: str) -> None:
        name, supervisor = expert_node(expert), self._supervisor
        self._watch("SIGKILL", lambda: supervisor.kill(name))
        self._rejoin("process started", lambda: supervisor.start(self._plan.expert(expert)))
        self._rejoins_s["its first frame"].append(time.monotonic() - self._subscribed_s[expert])
        self._watch("SIGSTOP", lambda: supervisor.children[name].send_signal(signal.SIGSTOP))
        self._rejoin("SIGCONT", lambda: supervisor.children[name].send_signal(signal.SIGCONT))
        self._watch("camera silent", lambda: self._silent.add(expert))
        self._rejoin("camera back", self._silent.clear)

    def _freeze_a_viewer(self) -> dict[str, float]:
        """Returns each node's memory in MB, taken while the overlay is drawn."""
        self._supervisor.start(viewer_of("overlay", "labels", "points"))
        self._node.observe(2 * _WATCH_S)
        children = dict(self._supervisor.children)
        viewer = children.pop(VIEWER)
        memory_mb = {n: psutil.Process(c.pid).memory_info().rss / 1e6 for n, c in children.items()}
        self._watch("viewer frozen", lambda: viewer.send_signal(signal.SIGSTOP), 5 * _WATCH_S)
        self._supervisor.stop([VIEWER])
        return memory_mb

    def _watch(self, fault: str, cause: Callable[[], object], seconds: float = _WATCH_S) -> None:
        self._node.observe(1.0)
        del self._labels_s[:-1], self._latencies_ms[:], self._whole[:]
        cause()
        self._node.observe(seconds)
        self._gaps[fault].append(np.diff([*self._labels_s, time.monotonic()]).max() / _PERIOD_S)

    def _rejoin(self, event: str, cause: Callable[[], object]) -> None:
        start_s = time.monotonic()
        cause()
        self._until_whole()
        self._rejoins_s[event].append(time.monotonic() - start_s)

    def _until_whole(self) -> None:
        self._whole.clear()
        end_s = time.monotonic() + _TIMEOUT_S
        while not any(self._whole):
            if time.monotonic() > end_s:
                raise SetupError(f"an expert never joined: {self._node.diagnosis}")
            self._node.observe(0.01)

    def _on_labels(self, labels: Image) -> None:
        self._labels_s.append(time.monotonic())
        self._latencies_ms.append((time.time_ns() - header_stamp_ns(labels)) / 1e6)

    def _on_status(self, report: DiagnosticArray) -> None:
        named = messages.values_of(report.status[0])["experts"]
        self._whole.append(named == ",".join(sorted(self._experts)))

    def _shoot(self) -> None:
        frames, cameras = camera_messages(), self._plan.rig.cameras_for(self._experts)
        outlets = {
            expert: (self._node.create_publisher(Image, c.topic, qos.FRAMES), frames[c.modality])
            for expert, c in zip(self._experts, cameras, strict=True)
        }
        due_s, subscribers = time.monotonic(), dict.fromkeys(outlets, 0)
        while not self._done.wait(due_s - time.monotonic()):
            header = messages.header(time.time_ns(), "camera")
            for expert, (publisher, frame) in outlets.items():
                before, subscribers[expert] = (
                    subscribers[expert],
                    publisher.get_subscription_count(),
                )
                if subscribers[expert] > before:
                    self._subscribed_s[expert] = time.monotonic()
                if expert not in self._silent:
                    frame.header = header
                    flicker(frame)
                    publisher.publish(frame)
            due_s = max(due_s + _PERIOD_S, time.monotonic())


def _summary(values: list[float]) -> dict[str, float]:
    return {
        "n": len(values),
        "median": round(float(np.median(values)), 2),
        "max": round(max(values), 2),
    }
