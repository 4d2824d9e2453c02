"""The fusion node's subscriptions to cameras: one per topic, however many of its parts read it."""

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from rclpy.node import Node

from seg_fusion_ros.nodes import qos

Reader = Callable[[str, Any], None]
"""Takes a topic and its message."""


class CameraSubscriptions:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._wishes: Mapping[Reader, Collection[str]] = {}
        self._followers: dict[str, qos.AdaptiveSubscription] = {}

    def follow(self, wishes: Mapping[Reader, Collection[str]]) -> None:
        """Each reader gets the topics that it names, until the next call."""
        self._wishes = wishes
        qos.follow_all(self._followers, set[str]().union(*wishes.values()), self._subscribe)

    def _subscribe(self, topic: str) -> qos.AdaptiveSubscription:
        return qos.follow_images(self._node, topic, partial(self._hand_out, topic), depth=2)

    def _hand_out(self, topic: str, message: Any) -> None:
        for reader, topics in self._wishes.items():
            if topic in topics:
                reader(topic, message)
