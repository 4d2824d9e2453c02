"""What the fusion node subscribes to: its experts, the geometry, and cameras."""

import threading
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.node import Node
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import Image
from std_msgs.msg import String

from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.registration import DepthImage, read_depth
from seg_fusion_ros.names import CAMERA_INFO, HEARTBEATS, IMAGE, expert_topic
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.nodes.cloud import CloudPublisher, ReadDepth
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.warping import thinned

_TENSOR_QUEUE = 4


class ExpertSubscriptions:
    """To the experts that the engine knows."""

    def __init__(self, node: RigNode, engine: Engine, call_engine: Callable[..., None]) -> None:
        """`call_engine` calls a method of the engine under its lock, and adds the time."""
        self._node, self._engine, self._call_engine = node, engine, call_engine
        self._cards: dict[str, Any] = {}
        self._tensors: dict[str, qos.AdaptiveSubscription] = {}
        self._variances: dict[str, qos.AdaptiveSubscription] = {}
        heartbeats = node.create_subscription(
            DiagnosticStatus, HEARTBEATS, self._on_heartbeat, qos.HEARTBEAT_IN, raw=True
        )
        node.loop.defer(heartbeats, when=lambda: not engine.may_have_work(time.monotonic()))

    def update(self) -> None:
        experts = self._engine.roster.experts
        for name in self._cards.keys() - experts.keys():
            self._node.destroy_subscription(self._cards.pop(name))
        for name in experts.keys() - self._cards.keys():
            topic, on_card = expert_topic(name, "card"), partial(self._on_card, name)
            self._cards[name] = self._node.create_subscription(String, topic, on_card, qos.LATCHED)
        on_tensor = partial(self._subscribe, "probabilities", self._on_tensor)
        qos.update_all(self._tensors, experts, on_tensor)
        # An expert samples its dropout only while somebody listens.
        wanted = set(filter(self._engine.wants_variance, experts))
        on_variance = partial(self._subscribe, "variance", self._on_variance)
        qos.update_all(self._variances, wanted, on_variance)

    def _subscribe(
        self, leaf: str, callback: Callable[[str, Image], None], name: str
    ) -> qos.AdaptiveSubscription:
        topic = expert_topic(name, leaf)
        return qos.AdaptiveSubscription(
            self._node, [IMAGE], topic, partial(callback, name), _TENSOR_QUEUE
        )

    def _on_heartbeat(self, serialised: bytes) -> None:
        name, values = _unpacked(serialised)
        self._call_engine(self._engine.on_heartbeat, name, values)
        if self._engine.roster.experts.keys() != self._cards.keys():
            self.update()

    def _on_card(self, name: str, card: String) -> None:
        self._call_engine(self._engine.on_card, name, card.data)

    def _on_tensor(self, name: str, image: Image) -> None:
        stamp_ns, frame_id = header_stamp_ns(image), image.header.frame_id
        on_tensor = partial(self._engine.on_tensor, clock_ns=self._node.clock_ns())
        self._call_engine(on_tensor, name, image, stamp_ns, frame_id)

    def _on_variance(self, name: str, image: Image) -> None:
        self._call_engine(self._engine.on_variance, name, image, header_stamp_ns(image))


@lru_cache(16)
def _unpacked(heartbeat: bytes) -> tuple[str, dict[str, str]]:
    """An idle expert repeats itself."""
    status = deserialize_message(heartbeat, DiagnosticStatus)
    return status.name, messages.values_of(status)


class GeometrySubscriptions:
    """What registration and the cloud need: CameraInfo, /tf_static and depth."""

    def __init__(
        self, node: RigNode, engine: Engine, clouds: CloudPublisher, lock: threading.Condition
    ) -> None:
        """`lock` guards the engine."""
        self._node, self._engine, self._lock = node, engine, lock
        self._geometry, self._clouds = engine.geometry, clouds
        self._parallax_topics: list[str] = []
        self.depth_topics: set[str] = set()
        """Those that `on_depth` wants."""
        self._infos: dict[str, qos.AdaptiveSubscription] = {}
        node.subscribe_to_transforms(self._geometry, lock)
        self.update()

    def update(self) -> None:
        with self._lock:
            infos = {camera.info_topic for camera in self._geometry.cameras.values()}
            self._parallax_topics = self._engine.views.depth_topics()
            self.depth_topics = {*self._parallax_topics, *self._clouds.depth_topics()}
        qos.update_all(self._infos, infos, self._subscribe_info)

    def on_depth(self, topic: str, message: Any) -> None:
        frame = CameraFrame(self._geometry.cameras[topic], message, self._node.clock_ns())
        # Unless parallax needs it, only the cloud's thread decodes it, and only if it is used.
        read = partial(_cached, partial(read_depth, frame, whole=True))
        if topic in self._parallax_topics and (image := read()):
            with self._lock:
                self._engine.depths.add(replace(image, metres=thinned(image.metres)))
        self._clouds.on_depth(frame.stamp_ns, read)

    def _subscribe_info(self, topic: str) -> qos.AdaptiveSubscription:
        return qos.AdaptiveSubscription(
            self._node, [CAMERA_INFO], topic, partial(self._on_info, topic)
        )

    def _on_info(self, topic: str, info: Any) -> None:
        with self._lock:
            self._geometry.on_info(topic, info)


@lru_cache(2)
def _cached(read: ReadDepth) -> DepthImage | None:
    """Only the newest: images that wait for labels would take three times the memory."""
    return read()


Callback = Callable[[str, Any], None]
"""Takes a topic and its message."""


class CameraSubscriptions:
    """One per topic, however many parts of the node read it."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._wanted: Mapping[Callback, Collection[str]] = {}
        self._by_topic: dict[str, qos.AdaptiveSubscription] = {}

    def update(self, wanted: Mapping[Callback, Collection[str]]) -> None:
        """Each callback gets the topics that it names, until the next call."""
        self._wanted = wanted
        qos.update_all(self._by_topic, set[str]().union(*wanted.values()), self._subscribe)

    def _subscribe(self, topic: str) -> qos.AdaptiveSubscription:
        return qos.subscribe_to_camera(self._node, topic, partial(self._on_image, topic), depth=2)

    def _on_image(self, topic: str, message: Any) -> None:
        for callback, topics in self._wanted.items():
            if topic in topics:
                callback(topic, message)
