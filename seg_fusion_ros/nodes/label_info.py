"""Publishes the classes' names, and holds a cloud back until its readers have them.

Nav2's semantic layer crashes if labels, confidence and a cloud reach it before a LabelInfo does.
"""

import time
from typing import Any

from rclpy.duration import Duration

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import LABEL_INFO, VISION_CLASS
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.nodes.kinds import message_class

_TOPIC = "label_info"
_CALLBACK_S = 0.15
"""For a reader to take a message that it has acknowledged."""
_ACKNOWLEDGEMENT_S = 3.0
"""A frozen reader never gives one, and must not keep the cloud from the others."""


class LabelInfo:
    def __init__(self, node: RigNode) -> None:
        self._node = node
        self._publisher: Any = None
        self.fix = f"set its labels_topic to {node.resolve_topic_name(_TOPIC)}"
        """For a reader that waits for a LabelInfo in vain."""
        try:
            self._publisher = node.create_publisher(message_class(LABEL_INFO), _TOPIC, qos.LATCHED)
        except SetupError as error:
            self.fix = "install vision_msgs for the fusion node"
            node.get_logger().info(f"no label_info, which Nav2 needs: {error}")

    def publish(self, min_confidence: float) -> None:
        if self._publisher is not None:
            entry, names = message_class(VISION_CLASS), self._node.rig.class_names()
            info = self._publisher.msg_type(threshold=min_confidence)
            info.header = messages.header(self._node.clock_ns())
            info.class_map = [entry(class_id=k, class_name=name) for k, name in enumerate(names)]
            self._publisher.publish(info)

    def is_acknowledged(self) -> bool:
        return self._publisher is None or bool(self._publisher.wait_for_all_acked(Duration()))


class CloudGate:
    """Ask it just before each cloud, so that a reader that has only now appeared is noticed."""

    def __init__(self, node: RigNode, label_info: LabelInfo, topic: str) -> None:
        self._node, self._label_info, self._topic = node, label_info, topic
        self._seen_s: dict[bytes, float] = {}
        self._informed_s: dict[bytes, float] = {}
        """Both by reader."""
        self.fault = ""
        """Why it will stay closed until the user acts."""

    def is_open(self) -> bool:
        now_s, found = time.monotonic(), self._node.get_subscriptions_info_by_topic(self._topic)
        readers = {bytes(one.endpoint_gid): _node_of(one) for one in found}
        self._seen_s = {gid: self._seen_s.get(gid, now_s) for gid in readers}
        self._informed_s = {gid: at_s for gid, at_s in self._informed_s.items() if gid in readers}
        new = readers.keys() - self._informed_s.keys()
        unserved = self._unserved_nodes().intersection(map(readers.get, new)) if new else set()
        self.fault = "; ".join(
            f"{self._topic} is held back: {name} waits for a LabelInfo that nothing publishes, "
            f"and Nav2's layer would crash; {self._label_info.fix}"
            for name in sorted(unserved)
        )
        for gid in new:
            overdue = now_s - self._seen_s[gid] > _ACKNOWLEDGEMENT_S
            if readers[gid] in unserved:
                self._seen_s[gid] = now_s
            elif overdue or self._label_info.is_acknowledged():
                self._informed_s[gid] = now_s
        return all(now_s - self._informed_s.get(gid, now_s) > _CALLBACK_S for gid in readers)

    def _unserved_nodes(self) -> set[str]:
        """Those that subscribe to a LabelInfo, but only on topics without a publisher."""
        node, nodes = self._node, {True: set[str](), False: set[str]()}
        for topic, kinds in node.get_topic_names_and_types():
            if LABEL_INFO in kinds:
                readers = node.get_subscriptions_info_by_topic(topic)
                nodes[node.count_publishers(topic) > 0].update(map(_node_of, readers))
        return nodes[False] - nodes[True]


def _node_of(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"
