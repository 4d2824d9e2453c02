"""The monitor node: watches a running graph from outside, as a user's node would."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from rcl_interfaces.srv import SetParameters
from rclpy.context import Context
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from sensor_msgs.msg import Image

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import DIAGNOSTICS, NAMESPACE, expert_node
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.nodes.context import deferring_signals, own_context
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.decoding import ImageFields

_SETTLE_S = 0.5
_LONGEST_SPIN_S = 0.25
_QUEUE = 16
_SERVICE_TIMEOUT_S = 15.0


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
