"""Quality of service: our own profiles, and subscriptions that adapt to their publishers."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from typing import Any

from rclpy.node import Node
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import (
    CAMERA_INFO,
    COMPRESSED_IMAGE,
    IMAGE_KINDS,
    without_transport,
)
from seg_fusion_ros.nodes.messages import message_class

FRAMES = QoSProfile(depth=2)
"""Reliable, since best effort loses large images, and since every subscriber can match it."""
LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
TF_IN = QoSProfile(depth=100, durability=DurabilityPolicy.TRANSIENT_LOCAL)
HEARTBEAT_OUT = QoSProfile(depth=1)
HEARTBEAT_IN = QoSProfile(depth=64, reliability=ReliabilityPolicy.BEST_EFFORT)
"""All experts share this queue. A lost heartbeat is soon replaced, and not worth a resend."""

UPDATE_PERIOD_S = 0.1
_COUNT_PERIOD_S, _ASK_PERIOD_S, _REST_S = 0.25, 2.0, 0.5
_resting_until_s: dict[tuple[str, str], float] = {}
"""By topic and type: those that this process has just unsubscribed from."""


class AdaptiveSubscription:
    """A subscription with the type and QoS that its publishers offer. Call `update` periodically.

    No fixed choice works: a reliable subscriber gets nothing from a best-effort camera, and a
    best-effort one loses most large frames of a reliable camera.

    Fast DDS hangs if a new reliable reader gets only the last fragments of a large message that
    was sent to another reader in its process. So a process must have one of these per topic, and
    waits before it subscribes again, until the publishers know that the old reader is gone.
    """

    def __init__(
        self,
        node: Node,
        kinds: Sequence[str],
        topic: str,
        callback: Callable[[Any], None],
        depth: int = 1,
    ) -> None:
        """It takes any of these types, and expects the first until a publisher appears."""
        self.problem = ""
        """Why nothing that is published can be received."""
        self._node, self._kinds, self._callback, self._depth = node, kinds, callback, depth
        self._topic, self._resolved_topic = topic, node.resolve_topic_name(topic)
        self._subscription: Any = None
        self._settings: tuple[str, bool, bool] | None = None
        self._publishers, self._counted_s, self._asked_s = -1, -math.inf, -math.inf
        self.update()

    def update(self) -> None:
        if (now_s := time.monotonic()) < self._counted_s + _COUNT_PERIOD_S:
            return
        # Counting is far cheaper than asking, and misses only a publisher swapped at once.
        count, self._counted_s = self._node.count_publishers(self._resolved_topic), now_s
        if count == self._publishers and now_s < self._asked_s + _ASK_PERIOD_S:
            return
        self._publishers, self._asked_s = count, now_s
        everyone = self._node.get_publishers_info_by_topic(self._resolved_topic, no_mangle=False)
        offered = {publisher.topic_type for publisher in everyone}
        kind = next((kind for kind in self._kinds if kind in offered), self._kinds[0])
        profiles = [p.qos_profile for p in everyone if p.topic_type == kind]
        self.problem = ""
        if everyone and not profiles:
            self.problem = f"{self._resolved_topic} is a {min(offered)}, not a {kind}; check it"
        lossy = any(p.reliability == ReliabilityPolicy.BEST_EFFORT for p in profiles)
        # An old CameraInfo still holds, and may be the only one. An old image is of no use.
        latched = kind == CAMERA_INFO and {p.durability for p in profiles} == {LATCHED.durability}
        if self._settings is None or (profiles and self._settings != (kind, lossy, latched)):
            try:
                self._subscribe(kind, lossy, latched)
            except SetupError as error:
                self.problem = f"{self._resolved_topic}: {error}; install it"
            except RuntimeError:  # rclpy's RCLError, which has no public name.
                self.problem = f"{self._resolved_topic} is in use as another type than {kind}"

    def close(self) -> None:
        if self._settings is None:
            return
        self._node.destroy_subscription(self._subscription)
        now_s = time.monotonic()
        for key in [key for key, until_s in _resting_until_s.items() if until_s < now_s]:
            del _resting_until_s[key]
        _resting_until_s[self._resolved_topic, self._settings[0]] = now_s + _REST_S
        self._subscription = self._settings = None

    def _subscribe(self, kind: str, lossy: bool, latched: bool) -> None:
        message_type = message_class(kind)
        self.close()
        resting = time.monotonic() < _resting_until_s.get((self._resolved_topic, kind), -math.inf)
        if resting and not (lossy or latched):
            self._asked_s = -math.inf
            return
        profile = QoSProfile(
            depth=self._depth,
            reliability=ReliabilityPolicy.BEST_EFFORT if lossy else ReliabilityPolicy.RELIABLE,
            durability=LATCHED.durability if latched else DurabilityPolicy.VOLATILE,
        )
        self._subscription = self._node.create_subscription(
            message_type, self._topic, self._callback, profile
        )
        self._settings = (kind, lossy, latched)


def subscribe_to_camera(
    node: Node, topic: str, callback: Callable[[Any], None], depth: int = 1
) -> AdaptiveSubscription:
    compressed = without_transport(topic) != topic
    kinds = sorted(IMAGE_KINDS, key=lambda kind: not (compressed and kind == COMPRESSED_IMAGE))
    return AdaptiveSubscription(node, kinds, topic, callback, depth)


def update_all(
    subscriptions: dict[str, AdaptiveSubscription],
    wanted: Collection[str],
    subscribe: Callable[[str], AdaptiveSubscription],
) -> None:
    """Closes and adds subscriptions until their keys are those wanted, and updates each."""
    for key in subscriptions.keys() - set(wanted):
        subscriptions.pop(key).close()
    for subscription in subscriptions.values():
        subscription.update()
    for key in set(wanted) - subscriptions.keys():
        subscriptions[key] = subscribe(key)
