"""Feeds a geometry from /tf_static."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rclpy.node import Node

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import TF_MESSAGE, TF_STATIC
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.kinds import message_class
from seg_fusion_ros.sensors.geometry import Geometry


def follow_transforms(
    node: Node, geometry: Geometry, lock: AbstractContextManager[Any] | None = None
) -> None:
    def hear(message: Any) -> None:
        with lock or nullcontext():
            geometry.hear_transforms(message)

    try:
        node.create_subscription(message_class(TF_MESSAGE), TF_STATIC, hear, qos.TF_IN)
    except SetupError as error:
        geometry.tf_problem = str(error)
