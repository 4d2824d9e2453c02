"""The nodes with which the demo and the doctor watch a running graph, as a user's node would."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rcl_interfaces.srv import SetParameters
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import Image

from seg_fusion_ros.doctor.observation import Choose, Observation
from seg_fusion_ros.errors import MessageError, SetupError
from seg_fusion_ros.experts.heartbeat import read_heartbeat
from seg_fusion_ros.launching import ros_log_arguments
from seg_fusion_ros.names import (
    DIAGNOSTICS,
    FUSION_NODE,
    HEARTBEATS,
    IMAGE_KINDS,
    NAMESPACE,
    TF_MESSAGE,
    expert_node,
)
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.messages import message_class
from seg_fusion_ros.recording.messages import Recorded
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.decoding import ImageFields

_SETTLE_S = 0.5
_LONGEST_SPIN_S = 0.25
_QUEUE = 16
_SERVICE_TIMEOUT_S = 15.0
_DISCOVERY_S = 4.0
_DIAGNOSTIC_ARRAY = "diagnostic_msgs/msg/DiagnosticArray"
_CAMERA_QUEUE = 5


@dataclass
class ReceivedFrame:
    """The messages that carried one stamp."""

    stamp_ns: int
    first_seen_s: float
    images: dict[str, ImageFields] = field(default_factory=dict)
    """By topic."""
    status: dict[str, str] = field(default_factory=dict)
    labels_at_ns: int | None = None


class Monitor(Node):
    def __init__(self, topics: list[str], context: Context) -> None:
        super().__init__("monitor", namespace=NAMESPACE, context=context)
        self.status: dict[str, str] = {}
        """Of the newest fused frame."""
        self.diagnosis = "the fusion node has not answered"
        self._left_out: set[str] = set()
        self._open: dict[int, ReceivedFrame] = {}
        self._spinner = SingleThreadedExecutor(context=context)
        self._spinner.add_node(self)
        for topic in topics:
            self.create_subscription(Image, topic, partial(self._on_image, topic), _QUEUE)
        self.create_subscription(DiagnosticArray, "status", self._on_status, _QUEUE)
        self.create_subscription(DiagnosticArray, DIAGNOSTICS, self._on_diagnostics, 1)

    @property
    def working_experts(self) -> set[str]:
        """Those that are fused, or left out for a reason that waiting would not fix."""
        return {*self.status["experts"].split(","), *self._left_out} if self.status else set()

    def observe(self, seconds: float) -> list[ReceivedFrame]:
        """Listen for a while. Returns, in stamp order, the frames for which no more is to come."""
        end_s = time.monotonic() + seconds
        while (now_s := time.monotonic()) < end_s:
            with deferring_signals():
                self._spinner.spin_once(min(end_s - now_s, _LONGEST_SPIN_S))
        settled = [stamp for stamp, o in self._open.items() if now_s - o.first_seen_s > _SETTLE_S]
        return [self._open.pop(stamp) for stamp in sorted(settled)]

    def set_parameter_of(self, node: str, name: str, value: str | float) -> None:
        client: Any = self.create_client(SetParameters, f"{node}/set_parameters")
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        end_s, reply = time.monotonic() + _SERVICE_TIMEOUT_S, None
        # A reply is lost if the server has not discovered this client yet, so ask again.
        while reply is None and time.monotonic() < end_s:
            future = client.call_async(request)
            with deferring_signals():
                self._spinner.spin_until_future_complete(future, timeout_sec=_LONGEST_SPIN_S)
            reply = future.result()
        self.destroy_client(client)
        if reply is None or not reply.results[0].successful:
            cause = reply.results[0].reason if reply else "it did not answer"
            raise SetupError(f"cannot set {name} of {node}: {cause}")

    def _observation(self, message: Any) -> ReceivedFrame:
        stamp_ns = header_stamp_ns(message)
        return self._open.setdefault(stamp_ns, ReceivedFrame(stamp_ns, time.monotonic()))

    def _on_image(self, topic: str, image: Image) -> None:
        observation = self._observation(image)
        observation.images[topic] = image
        if topic == "labels":
            observation.labels_at_ns = time.time_ns()

    def _on_status(self, report: DiagnosticArray) -> None:
        self.status = self._observation(report).status = messages.values_of(report.status[0])

    def _on_diagnostics(self, report: DiagnosticArray) -> None:
        self.diagnosis = report.status[0].message
        self._left_out = {
            status.name.rpartition("/")[2].removeprefix(expert_node(""))
            for status in report.status[1:]
            if messages.values_of(status)["state"] == "left out"
        }


@contextmanager
def monitoring(topics: list[str]) -> Iterator[Monitor]:
    """A monitor of these Image topics, in the domain that the environment names now."""
    with own_context() as context:
        monitor = Monitor(topics, context)
        try:
            yield monitor
        finally:
            monitor.destroy_node()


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
                self.seen.problems[topic] = subscription.problem
            else:
                self._by_topic[topic] = qos.AdaptiveSubscription(
                    self, [kind], topic, callback, _CAMERA_QUEUE
                )

    def _listen_to_tf(self, topic: str, callback: Any) -> None:
        if not self._reads_tf:
            self._reads_tf = True
            try:
                self.create_subscription(message_class(TF_MESSAGE), topic, callback, qos.TF_IN)
            except SetupError as error:
                self.seen.problems[topic] = str(error)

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


@contextmanager
def own_context() -> Iterator[Context]:
    """In the domain that the environment names now."""
    context = Context()
    arguments = ros_log_arguments()
    rclpy.init(args=arguments, context=context, signal_handler_options=SignalHandlerOptions.NO)
    try:
        yield context
    finally:
        context.shutdown()


@contextmanager
def deferring_signals() -> Iterator[None]:
    """rclpy turns a KeyboardInterrupt in mid-message into a RuntimeError."""
    if threading.current_thread() is not threading.main_thread():  # It gets no signals.
        yield
        return
    caught: list[int] = []
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {one: signal.signal(one, lambda got, _: caught.append(got)) for one in ending}
    try:
        yield
    finally:
        for number, handler in reversed(handlers.items()):
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])
