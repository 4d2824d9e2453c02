"""A Bool that is true while an output is silent, for use as a twist_mux lock."""

import math
import time

from std_msgs.msg import Bool

from seg_fusion_ros.nodes.rig_node import RigNode

_PERIOD_S = 0.1


class Alarm:
    def __init__(self, node: RigNode, topic: str) -> None:
        self._publisher = node.create_publisher(Bool, topic, 1)
        self._patience_s = 2 * node.rig.file.fusion.max_age_s
        self._calm_until_s = -math.inf
        node.loop.every(_PERIOD_S, self._publish)

    def calm(self) -> None:
        """The output has just been sent."""
        self._calm_until_s = time.monotonic() + self._patience_s

    def _publish(self) -> None:
        if self._publisher.get_subscription_count():
            self._publisher.publish(Bool(data=time.monotonic() > self._calm_until_s))
