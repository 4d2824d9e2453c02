"""The plain baseline as ROS nodes, on default settings: `RIG EXPERT`, or `RIG` for fusion."""

import sys
from contextlib import suppress
from functools import partial

import numpy as np
import rclpy
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from sensor_msgs.msg import Image

from benchmarks.speed import plain
from benchmarks.speed.plain_expert import PlainExpert
from benchmarks.speed.workload import rules_of
from seg_fusion_ros.fusion.methods import POOLED
from seg_fusion_ros.names import NAMESPACE
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.rig import Rig, load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns

_QUEUE = 5


def add_expert(node: Node, rig: Rig, name: str) -> None:
    expert, outlet = PlainExpert(rig.folder_of(name)), node.create_publisher(Image, name, _QUEUE)
    topic = rig.cameras[name].topic
    node.create_subscription(Image, topic, lambda image: outlet.publish(expert.answer(image)), 1)


def add_fusion(node: Node, rig: Rig) -> None:
    """It matches stamps exactly, as message_filters' TimeSynchronizer does."""
    names, classes = rig.expert_names, len(rig.classes())
    rule = rules_of(POOLED, len(names), classes)(range(len(names)))
    scores = plain.scorer(POOLED, rule, "numpy")
    outlets = [node.create_publisher(Image, topic, _QUEUE) for topic in ("labels", "confidence")]
    waiting: dict[int, dict[str, Image]] = {}

    def hear(name: str, image: Image) -> None:
        own = waiting.setdefault(header_stamp_ns(image), {})
        own[name] = image
        for stamp_ns in sorted(waiting)[:-_QUEUE]:
            del waiting[stamp_ns]
        if len(own) == len(names):
            planes = [
                np.frombuffer(own.pop(n).data, np.float32).reshape(classes, -1) for n in names
            ]
            images = plain.decided(POOLED, scores([p.T for p in planes], []))
            for outlet, pixels in zip(outlets, images, strict=True):
                outlet.publish(
                    messages.image(pixels.reshape(-1, image.width), "mono8", image.header)
                )

    for name in names:
        node.create_subscription(Image, name, partial(hear, name), _QUEUE)


def main(rig: str, expert: str = "") -> None:
    rclpy.init(args=[])
    node = Node(f"plain_{expert or 'fusion'}", namespace=NAMESPACE)
    if expert:
        add_expert(node, load_rig(rig), expert)
    else:
        add_fusion(node, load_rig(rig))
    with suppress(ExternalShutdownException):
        rclpy.spin(node)


if __name__ == "__main__":
    main(*sys.argv[1:])
