"""A Bool that is true while an output is silent or stale, for use as a twist_mux lock."""

import math
import time

from std_msgs.msg import Bool

from seg_fusion_ros.nodes.base import RigNode

_PERIOD_S = 0.1


class Alarm:
    def __init__(self, node: RigNode, topic: str) -> None:
        self._publisher = node.create_publisher(Bool, topic, 1)
        self._node, self._settings = node, node.rig.file.fusion
        self._calm_until_s = -math.inf
        node.loop.every(_PERIOD_S, self._publish)

    def calm(self, stamp_ns: int) -> None:
        """An output with this stamp has just been sent."""
        if abs(self._node.clock_ns() - stamp_ns) <= 1e9 * self._settings.stale_s:
            self._calm_until_s = time.monotonic() + self._settings.silent_s

    def _publish(self) -> None:
        if self._publisher.get_subscription_count():
            self._publisher.publish(Bool(data=time.monotonic() > self._calm_until_s))
