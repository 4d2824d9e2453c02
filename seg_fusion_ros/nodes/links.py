"""The fusion node's subscriptions to the experts that its engine knows."""

import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image
from std_msgs.msg import String

from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.names import HEARTBEATS, IMAGE, expert_topic
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.sensors.camera import header_stamp_ns

_TENSOR_QUEUE = 4


class ExpertSubscriptions:
    def __init__(self, node: RigNode, engine: Engine, tell: Callable[..., None]) -> None:
        """`tell` calls a method of the engine under its lock, and adds the time."""
        self._node, self._engine, self._tell = node, engine, tell
        self._cards: dict[str, Any] = {}
        self._tensors: dict[str, qos.AdaptiveSubscription] = {}
        self._variances: dict[str, qos.AdaptiveSubscription] = {}
        heartbeats = node.create_subscription(
            DiagnosticStatus, HEARTBEATS, self._on_heartbeat, qos.HEARTBEAT_IN, raw=True
        )
        node.loop.defer(heartbeats, when=lambda: not engine.may_have_work(time.monotonic()))

    def follow(self) -> None:
        members = self._engine.roster.members
        for name in self._cards.keys() - members.keys():
            self._node.destroy_subscription(self._cards.pop(name))
        for name in members.keys() - self._cards.keys():
            topic, on_card = expert_topic(name, "card"), partial(self._on_card, name)
            self._cards[name] = self._node.create_subscription(String, topic, on_card, qos.LATCHED)
        on_tensor = partial(self._subscribe, "probabilities", self._on_tensor)
        qos.follow_all(self._tensors, members, on_tensor)
        # An expert samples its dropout only while somebody listens.
        wanted = set(filter(self._engine.wants_variance, members))
        on_variance = partial(self._subscribe, "variance", self._on_variance)
        qos.follow_all(self._variances, wanted, on_variance)

    def _subscribe(
        self, leaf: str, hear: Callable[[str, Image], None], name: str
    ) -> qos.AdaptiveSubscription:
        topic = expert_topic(name, leaf)
        return qos.AdaptiveSubscription(
            self._node, [IMAGE], topic, partial(hear, name), _TENSOR_QUEUE
        )

    def _on_heartbeat(self, serialised: bytes) -> None:
        name, values = _unpacked(serialised)
        self._tell(self._engine.on_heartbeat, name, values)
        if self._engine.roster.members.keys() != self._cards.keys():
            self.follow()

    def _on_card(self, name: str, card: String) -> None:
        self._tell(self._engine.on_card, name, card.data)

    def _on_tensor(self, name: str, image: Image) -> None:
        stamp_ns, frame_id = header_stamp_ns(image), image.header.frame_id
        on_tensor = partial(self._engine.on_tensor, clock_ns=self._node.clock_ns())
        self._tell(on_tensor, name, image, stamp_ns, frame_id)

    def _on_variance(self, name: str, image: Image) -> None:
        self._tell(self._engine.on_variance, name, image, header_stamp_ns(image))


@lru_cache(16)
def _unpacked(heartbeat: bytes) -> tuple[str, dict[str, str]]:
    """An idle expert repeats itself."""
    status = deserialize_message(heartbeat, DiagnosticStatus)
    return status.name, messages.values_of(status)
