"""Publishes images no faster than the transport paces them."""

import math
import time
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray
from sensor_msgs.msg import Image
from std_msgs.msg import Header

from seg_fusion_ros.launching.dds import PACED_BYTES_PER_MS
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode

_PACED_BYTES_PER_S = 800 * PACED_BYTES_PER_MS  # The sender oversleeps its millisecond a little.


class ImagePublishers:
    """One thread's image topics, which are paced as one group."""

    def __init__(self, node: RigNode, topics: Sequence[str]) -> None:
        self._publishers = {name: node.create_publisher(Image, name, qos.FRAMES) for name in topics}
        self._bytes_per_s = _PACED_BYTES_PER_S if node.is_paced else math.inf
        self._group_sent_s = -math.inf
        self._sent_s = dict.fromkeys(topics, -math.inf)

    def is_read(self, topic: str) -> bool:
        return bool(self._publishers[topic].get_subscription_count())

    def publish(self, topic: str, pixels: NDArray[Any], encoding: str, header: Header) -> None:
        """Waits for the topic's last image to leave. One that is overtaken would never arrive."""
        if not self.is_read(topic):
            return
        if (wait_s := self._sent_s[topic] - time.monotonic()) > 0:
            time.sleep(wait_s)
        self._publishers[topic].publish(messages.image(pixels, encoding, header))
        start_s = max(self._group_sent_s, time.monotonic())
        self._group_sent_s = self._sent_s[topic] = start_s + pixels.nbytes / self._bytes_per_s
