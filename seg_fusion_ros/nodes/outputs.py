"""What a robot reads from the fusion node: labels, confidence, and what describes them."""

import copy
from typing import Any

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.ranging import Source
from seg_fusion_ros.names import LABEL_INFO, VISION_CLASS
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.alarm import Alarm
from seg_fusion_ros.nodes.kinds import message_class
from seg_fusion_ros.nodes.rig_node import RigNode
from seg_fusion_ros.sensors.camera_info import info_fields
from seg_fusion_ros.sensors.geometry import Geometry


class Outputs:
    def __init__(self, node: RigNode, geometry: Geometry) -> None:
        self._node, self._geometry = node, geometry
        self._labels = node.create_publisher(Image, "labels", qos.FRAMES)
        self._confidence = node.create_publisher(Image, "confidence", qos.FRAMES)
        self._status = node.create_publisher(DiagnosticArray, "status", 10)
        self._infos = node.create_publisher(CameraInfo, "camera_info", 10)
        self._blind = Alarm(node, "blind")
        self._classes: Any = None
        try:
            self._classes = node.create_publisher(
                message_class(LABEL_INFO), "label_info", qos.LATCHED
            )
        except SetupError as error:
            node.get_logger().info(f"no label_info, which Nav2 needs: {error}")

    def announce_classes(self, min_confidence: float) -> None:
        if self._classes is not None:
            entry, names = message_class(VISION_CLASS), self._node.rig.class_names()
            info = self._classes.msg_type(threshold=min_confidence)
            info.header = messages.header(self._node.clock_ns())
            info.class_map = [entry(class_id=k, class_name=name) for k, name in enumerate(names)]
            self._classes.publish(info)

    def publish(self, frame: FusedFrame, points: Source | None) -> None:
        job = frame.job
        header = messages.header(job.stamp_ns, job.view.frame_id)
        self._labels.publish(messages.image(frame.labels, "mono8", header))
        self._blind.calm()
        if self._confidence.get_subscription_count():
            self._confidence.publish(messages.image(frame.confidence, "mono8", header))
        values = {
            "method": job.recipe.title,
            "experts": ",".join(frame.experts),
            "setting": job.recipe.method,
            "registration": job.registration.title,
            "skew_ms": f"{1000 * job.skew_s:.1f}",
            "points": points or "off",
        }
        status = messages.status(self._node.get_fully_qualified_name(), Level.OK, "ok", values)
        self._status.publish(DiagnosticArray(header=header, status=[status]))
        if self._infos.get_subscription_count():
            info = self._info(job)
            info.header = header
            self._infos.publish(info)

    def _info(self, job: Job) -> CameraInfo:
        """The camera's own where it describes the labels as they are, and else one of its lens."""
        topic = job.view.topic
        camera, info = self._geometry.cameras.get(topic), self._geometry.infos.get(topic)
        as_sent = camera and not (camera.lens or camera.aligned_with)
        if as_sent and info and (info.width, info.height) == job.view.size:
            return copy.copy(info)
        fields = info_fields(job.lens, job.view.size)
        return CameraInfo(**fields | {"d": fields["d"].tolist()})
