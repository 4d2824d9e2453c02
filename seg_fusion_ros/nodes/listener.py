"""The node with which the doctor observes a live system. It publishes nothing."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from seg_fusion_ros.doctor.observation import Choose, Observation
from seg_fusion_ros.errors import MessageError, SetupError
from seg_fusion_ros.experts.heartbeat import read_heartbeat
from seg_fusion_ros.names import (
    DIAGNOSTICS,
    FUSION_NODE,
    HEARTBEATS,
    IMAGE_KINDS,
    TF_MESSAGE,
    expert_node,
)
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.context import deferring_signals, own_context
from seg_fusion_ros.nodes.messages import message_class
from seg_fusion_ros.recording.messages import Recorded

_DISCOVERY_S = 4.0
_DIAGNOSTIC_ARRAY = "diagnostic_msgs/msg/DiagnosticArray"
_QUEUE = 5


def observe_live(choose: Choose, seconds: float, namespace: str) -> Observation:
    """The seconds count from each camera's first frame, since discovery can take a while."""
    with own_context() as context:
        listener = _Listener(choose, namespace, context)
        executor = SingleThreadedExecutor(context=context)
        executor.add_node(listener)
        found_s = time.monotonic() + _DISCOVERY_S
        while time.monotonic() < min(listener.new_camera_s or found_s, found_s) + seconds:
            with deferring_signals():
                executor.spin_once(qos.UPDATE_PERIOD_S)
        listener.destroy_node()
        return listener.seen


class _Listener(Node):
    def __init__(self, choose: Choose, namespace: str, context: Context) -> None:
        super().__init__("seg_fusion_doctor", context=context)
        self.seen = Observation(live=True)
        self.new_camera_s: float | None = None
        """When a camera last sent its first frame."""
        self._choose, self._prefix = choose, f"{namespace.rstrip('/')}/"
        self._by_topic: dict[str, qos.AdaptiveSubscription] = {}
        self._reads_tf = False
        self._diagnostics: dict[str, Any] = {}
        beats = self._prefix + HEARTBEATS
        self.create_subscription(DiagnosticStatus, beats, self._on_heartbeat, qos.HEARTBEAT_IN)
        self.create_timer(2 * qos.UPDATE_PERIOD_S, self._discover)

    def _discover(self) -> None:
        for topic, _ in self.get_topic_names_and_types():
            if publishers := self.get_publishers_info_by_topic(topic, no_mangle=False):
                self.seen.kinds[topic] = publishers[0].topic_type
                self.seen.offers[topic] = [_in_words(one.qos_profile) for one in publishers]
        for topic in self.seen.kinds.keys() - self._diagnostics.keys():
            # A robot may have remapped it into its namespace.
            if topic.endswith(DIAGNOSTICS) and self.seen.kinds[topic] == _DIAGNOSTIC_ARRAY:
                reader = self.create_subscription(DiagnosticArray, topic, self._on_diagnostics, 10)
                self._diagnostics[topic] = reader
        for topic, kind in self.seen.wanted(self._choose).items():
            callback = partial(self._on_message, topic, kind)
            if kind == TF_MESSAGE:
                self._listen_to_tf(topic, callback)
            elif subscription := self._by_topic.get(topic):
                subscription.update()
                self.seen.obstacles[topic] = subscription.problem
            else:
                self._by_topic[topic] = qos.AdaptiveSubscription(
                    self, [kind], topic, callback, _QUEUE
                )

    def _listen_to_tf(self, topic: str, callback: Any) -> None:
        if not self._reads_tf:
            self._reads_tf = True
            try:
                self.create_subscription(message_class(TF_MESSAGE), topic, callback, qos.TF_IN)
            except SetupError as error:
                self.seen.obstacles[topic] = str(error)

    def _on_message(self, topic: str, kind: str, message: Any) -> None:
        if kind in IMAGE_KINDS and not self.seen.traces[topic].times:
            self.new_camera_s = time.monotonic()
        self.seen.on_message(Recorded(time.time_ns(), topic, kind, message))

    def _on_heartbeat(self, status: DiagnosticStatus) -> None:
        with suppress(MessageError):  # The fusion node reports it.
            beat = read_heartbeat(status.name, messages.values_of(status))
            self.seen.running_cameras[beat.name] = beat.cameras

    def _on_diagnostics(self, report: DiagnosticArray) -> None:
        """The fusion node's warnings repeat its experts', so only its errors are kept."""
        for status in report.status:
            node = (
                status.name.removeprefix(self._prefix)
                if status.name.startswith(self._prefix)
                else ""
            )
            if node == FUSION_NODE:
                failing = status.level == DiagnosticStatus.ERROR
                self.seen.complaints[node] = status.message.partition(" | ")[0] if failing else ""
            elif node.startswith(expert_node("")):
                well = status.level == DiagnosticStatus.OK
                self.seen.complaints[node] = "" if well else status.message


def _in_words(profile: Any) -> str:
    policies = (profile.reliability, profile.durability)
    return ", ".join(policy.name.lower().replace("_", " ") for policy in policies)
