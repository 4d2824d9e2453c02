"""What a robot reads from the fusion node: labels, confidence, status and camera_info."""

import copy

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.fusion.diagnosis import Level
from seg_fusion_ros.fusion.engine import FusedFrame, View
from seg_fusion_ros.names import camera_info_beside
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.rig_node import RigNode


class Outputs:
    def __init__(self, node: RigNode) -> None:
        self._node = node
        self._labels = node.create_publisher(Image, "labels", qos.FRAMES)
        self._confidence = node.create_publisher(Image, "confidence", qos.FRAMES)
        self._status = node.create_publisher(DiagnosticArray, "status", 10)
        self._infos = node.create_publisher(CameraInfo, "camera_info", 10)
        self._reference = node.rig.cameras_of(node.rig.expert_names[0])[0]
        self._view: View | None = None
        self._info_follower: qos.Follower | None = None
        self._info: CameraInfo | None = None

    def publish(self, frame: FusedFrame) -> None:
        view = self._view = frame.job.view
        header = messages.header(frame.job.stamp_ns, view.frame_id)
        self._labels.publish(messages.image(frame.labels, "mono8", header))
        if self._confidence.get_subscription_count():
            self._confidence.publish(messages.image(frame.confidence, "mono8", header))
        recipe = frame.job.recipe
        values = {
            "method": recipe.title,
            "experts": ",".join(frame.experts),
            "setting": recipe.method,
        }
        status = messages.status(self._node.get_fully_qualified_name(), Level.OK, "ok", values)
        self._status.publish(DiagnosticArray(header=header, status=[status]))
        if self._infos.get_subscription_count():
            info = copy.copy(self._info)
            if info is None or (info.width, info.height) != view.size:
                info = CameraInfo(width=view.size[0], height=view.size[1])  # Zero K: uncalibrated.
            info.header = header
            self._infos.publish(info)

    def follow(self) -> None:
        """Keep hold of the CameraInfo of the camera that the labels are in."""
        self._info_follower = qos.retarget(self._info_follower, self._info_topic(), self._subscribe)

    def _info_topic(self) -> str | None:
        if self._view is None:
            return self._reference.info_topic
        if not (topic := self._view.topic):
            return None
        known = {camera.topic: camera.info_topic for camera in self._node.rig.cameras.values()}
        return known.get(topic) or camera_info_beside(topic)

    def _subscribe(self, topic: str) -> qos.Follower:
        self._info = None
        return qos.Follower(self._node, CameraInfo, topic, self._on_info)

    def _on_info(self, info: CameraInfo) -> None:
        self._info = info
