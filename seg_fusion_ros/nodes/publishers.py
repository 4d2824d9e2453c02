"""What the fusion node publishes for a robot: labels, locks and diagnostics."""

import copy
import math
import threading
import time
from collections.abc import Sequence
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from numpy.typing import NDArray
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import Bool, Header

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.cloud import Source
from seg_fusion_ros.fusion.diagnostics import Finding, diagnose
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.launching.dds import PACED_BYTES_PER_MS
from seg_fusion_ros.names import DIAGNOSTICS, expert_node
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.sensors.camera_model import info_fields
from seg_fusion_ros.sensors.geometry import Geometry

_PACED_BYTES_PER_S = 800 * PACED_BYTES_PER_MS  # The sender oversleeps its millisecond a little.
_BLIND_PERIOD_S = 0.1
_DIAGNOSTICS_PERIOD_S = 1.0


class LabelPublisher:
    """What a robot reads: labels, confidence, and what describes them."""

    IMAGES = ("labels", "confidence")

    def __init__(self, node: RigNode, geometry: Geometry) -> None:
        self._node, self._geometry = node, geometry
        self._images = ImagePublishers(node, self.IMAGES)
        self._status = node.create_publisher(DiagnosticArray, "status", 10)
        self._infos = node.create_publisher(CameraInfo, "camera_info", 10)
        self._blind = BlindPublisher(node, "blind")

    def publish(self, frame: FusedFrame, points: Source | None) -> None:
        job = frame.job
        header = messages.header(job.stamp_ns, job.view.frame_id)
        self._images.publish("labels", frame.labels, "mono8", header)
        self._blind.on_output(job.stamp_ns)
        self._images.publish("confidence", frame.confidence, "mono8", header)
        values = {
            "method": job.rule_set.title,
            "experts": ",".join(job.experts),
            "setting": job.rule_set.method,
            "registration": job.registration.title,
            "skew_ms": f"{1000 * job.skew_s:.1f}",
            "points": points or "off",
        }
        status = messages.status(self._node.get_fully_qualified_name(), Level.OK, "ok", values)
        self._status.publish(DiagnosticArray(header=header, status=[status]))
        if self._infos.get_subscription_count():
            info = self._info(job)
            info.header = header
            self._infos.publish(info)

    def _info(self, job: Job) -> CameraInfo:
        """The camera's own where it describes the labels as they are, and else one of its lens."""
        topic = job.view.topic
        camera, info = self._geometry.cameras.get(topic), self._geometry.infos.get(topic)
        as_sent = camera and not (camera.lens or camera.aligned_with)
        if as_sent and info and (info.width, info.height) == job.view.size:
            return copy.copy(info)
        fields = info_fields(job.lens, job.view.size)
        return CameraInfo(**fields | {"d": fields["d"].tolist()})


class ImagePublishers:
    """One thread's image topics. It publishes no faster than the transport paces that group."""

    def __init__(self, node: RigNode, topics: Sequence[str]) -> None:
        self._publishers = {name: node.create_publisher(Image, name, qos.FRAMES) for name in topics}
        self._bytes_per_s = _PACED_BYTES_PER_S if node.is_paced else math.inf
        self._group_sent_s = -math.inf
        self._sent_s = dict.fromkeys(topics, -math.inf)

    def is_read(self, topic: str) -> bool:
        return bool(self._publishers[topic].get_subscription_count())

    def publish(self, topic: str, pixels: NDArray[Any], encoding: str, header: Header) -> None:
        """Waits for the topic's last image to leave. One that is overtaken would never arrive."""
        if not self.is_read(topic):
            return
        if (wait_s := self._sent_s[topic] - time.monotonic()) > 0:
            time.sleep(wait_s)
        self._publishers[topic].publish(messages.image(pixels, encoding, header))
        start_s = max(self._group_sent_s, time.monotonic())
        self._group_sent_s = self._sent_s[topic] = start_s + pixels.nbytes / self._bytes_per_s


class BlindPublisher:
    """A Bool that is true while an output is silent or stale, for use as a twist_mux lock."""

    def __init__(self, node: RigNode, topic: str) -> None:
        self._publisher = node.create_publisher(Bool, topic, 1)
        self._node, self._settings = node, node.rig.file.fusion
        self._clear_until_s = -math.inf
        node.loop.every(_BLIND_PERIOD_S, self._publish)

    def on_output(self, stamp_ns: int) -> None:
        """An output with this stamp has just been sent."""
        if abs(self._node.clock_ns() - stamp_ns) <= 1e9 * self._settings.stale_s:
            self._clear_until_s = time.monotonic() + self._settings.silent_s

    def _publish(self) -> None:
        if self._publisher.get_subscription_count():
            self._publisher.publish(Bool(data=time.monotonic() > self._clear_until_s))


class DiagnosticsPublisher:
    """Publishes the engine's findings, and logs each change of an expert's state."""

    def __init__(self, node: RigNode, engine: Engine, lock: threading.Condition) -> None:
        """`lock` guards the engine."""
        self._node, self._engine, self._lock = node, engine, lock
        self._reports = node.create_publisher(DiagnosticArray, node.robot_topics[DIAGNOSTICS], 10)
        self._states: dict[str, str] = {}
        self._fault, self._sent_s = "", -math.inf

    def publish_if_due(self, warning: str, fault: str) -> Finding | None:
        """Once a second, and at once when an expert's state changes. Returns the node's own."""
        node, now_s, clock_ns = self._node, time.monotonic(), self._node.clock_ns()
        with self._lock:
            states = {name: own.state for name, own in self._engine.states(now_s).items()}
            if states == self._states and now_s - self._sent_s < _DIAGNOSTICS_PERIOD_S:
                return None
            findings = diagnose(self._engine, now_s, clock_ns, warning, fault)
        report = DiagnosticArray(header=messages.header(clock_ns))
        for finding in findings:
            own = expert_node(finding.expert) if finding.expert else node.get_name()
            name = f"{node.get_namespace().rstrip('/')}/{own}"
            report.status.append(
                messages.status(name, finding.level, finding.message, finding.values)
            )
            if finding.expert and states[finding.expert] != self._states.get(finding.expert):
                node.get_logger().info(f"{finding.expert}: {finding.message}")
        self._reports.publish(report)
        if fault and fault != self._fault:
            node.get_logger().error(fault)
        self._states, self._fault, self._sent_s = states, fault, now_s
        return findings[0]
