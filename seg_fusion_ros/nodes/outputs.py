"""What a robot reads from the fusion node: labels, confidence, status and camera_info."""

import copy

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.nodes import messages, qos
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

    def publish(self, frame: FusedFrame) -> None:
        job = frame.job
        header = messages.header(job.stamp_ns, job.view.frame_id)
        self._labels.publish(messages.image(frame.labels, "mono8", header))
        if self._confidence.get_subscription_count():
            self._confidence.publish(messages.image(frame.confidence, "mono8", header))
        values = {
            "method": job.recipe.title,
            "experts": ",".join(frame.experts),
            "setting": job.recipe.method,
            "registration": job.registration.title,
            "skew_ms": f"{1000 * job.skew_s:.1f}",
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
