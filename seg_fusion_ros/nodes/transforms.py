"""/tf_static: feeds a geometry from it, and adds a frame to it for viewers."""

from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import TF_MESSAGE, TF_STATIC, body_frame
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.nodes.kinds import message_class
from seg_fusion_ros.sensors.geometry import Geometry


def follow_transforms(
    node: RigNode, geometry: Geometry, lock: AbstractContextManager[Any] | None = None
) -> None:
    def hear(message: Any) -> None:
        with lock or nullcontext():
            geometry.on_transforms(message)

    try:
        topic = node.robot_topics[TF_STATIC]
        node.create_subscription(message_class(TF_MESSAGE), topic, hear, qos.TF_IN)
    except SetupError as error:
        geometry.tf_problem = str(error)


class BodyFrame:
    """A child of the labels' frame with a name that is known in advance, x ahead and z up.

    It is RViz's fixed frame, so the cloud shows upright even where the robot publishes no TF.
    """

    def __init__(self, node: RigNode) -> None:
        self._node, self._name, self._parent = node, body_frame(node.get_namespace()), ""
        self._publisher: Any = None
        with suppress(SetupError):  # Where tf2_msgs is missing, so is RViz.
            topic = node.robot_topics[TF_STATIC]
            self._publisher = node.create_publisher(message_class(TF_MESSAGE), topic, qos.LATCHED)

    def parent_for(self, frame_id: str) -> str:
        """The clouds' frame. TF has no place for an empty name."""
        return frame_id or f"{self._name}_optical"

    def attach_to(self, frame_id: str) -> None:
        if self._publisher is None or (parent := self.parent_for(frame_id)) == self._parent:
            return
        link = message_class("geometry_msgs/msg/TransformStamped")(child_frame_id=self._name)
        link.header, turn = messages.header(self._node.clock_ns(), parent), link.transform.rotation
        turn.x, turn.y, turn.z, turn.w = 0.5, -0.5, 0.5, 0.5
        self._publisher.publish(self._publisher.msg_type(transforms=[link]))
        self._parent = parent
