"""Quality of service: our own profiles, and following someone else's."""

from collections.abc import Callable
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

FRAMES = QoSProfile(depth=2)
"""Reliable, since best effort loses large images, and since every subscriber can match it."""
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
HEARTBEAT_OUT = QoSProfile(depth=1)
HEARTBEAT_IN = QoSProfile(depth=64, reliability=ReliabilityPolicy.BEST_EFFORT)
"""All experts share this queue. A lost heartbeat is soon replaced, and not worth a resend."""

FOLLOW_PERIOD_S = 0.1


class Follower:
    """A subscription with the reliability that its publishers offer. Call `follow` periodically.

    No fixed choice works: a reliable subscriber gets nothing from a best-effort camera, and a
    best-effort one loses most large frames of a reliable camera.
    """

    def __init__(
        self, node: Node, kind: Any, topic: str, callback: Callable[[Any], None], depth: int = 1
    ) -> None:
        self.topic = topic
        self._node, self._kind, self._callback, self._depth = node, kind, callback, depth
        self._resolved_topic = node.resolve_topic_name(topic)
        self._subscription: Any = None
        self.follow()

    def follow(self) -> None:
        publishers = self._node.get_publishers_info_by_topic(self._resolved_topic, no_mangle=False)
        offered = {publisher.qos_profile.reliability for publisher in publishers}
        lossy = ReliabilityPolicy.BEST_EFFORT in offered
        wanted = ReliabilityPolicy.BEST_EFFORT if lossy else ReliabilityPolicy.RELIABLE
        if self._subscription is not None:
            if not offered or self._subscription.qos_profile.reliability == wanted:
                return
            self.close()
        profile = QoSProfile(depth=self._depth, reliability=wanted)
        self._subscription = self._node.create_subscription(
            self._kind, self.topic, self._callback, profile
        )

    def close(self) -> None:
        self._node.destroy_subscription(self._subscription)


def retarget(
    follower: Follower | None, topic: str | None, subscribe: Callable[[str], Follower]
) -> Follower | None:
    """The follower of `topic`, or None for no topic. One of another topic is closed."""
    if follower is not None and follower.topic == topic:
        follower.follow()
        return follower
    if follower is not None:
        follower.close()
    return subscribe(topic) if topic else None
