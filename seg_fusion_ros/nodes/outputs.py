"""What a robot reads from the fusion node: labels, confidence, and what describes them."""

import copy

from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo

from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.cloud import Source
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.nodes.alarm import Alarm
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.nodes.image_publisher import ImagePublishers
from seg_fusion_ros.sensors.camera_model import info_fields
from seg_fusion_ros.sensors.geometry import Geometry


class Outputs:
    IMAGES = ("labels", "confidence")

    def __init__(self, node: RigNode, geometry: Geometry) -> None:
        self._node, self._geometry = node, geometry
        self._images = ImagePublishers(node, self.IMAGES)
        self._status = node.create_publisher(DiagnosticArray, "status", 10)
        self._infos = node.create_publisher(CameraInfo, "camera_info", 10)
        self._blind = Alarm(node, "blind")

    def publish(self, frame: FusedFrame, points: Source | None) -> None:
        job = frame.job
        header = messages.header(job.stamp_ns, job.view.frame_id)
        self._images.publish("labels", frame.labels, "mono8", header)
        self._blind.calm(job.stamp_ns)
        self._images.publish("confidence", frame.confidence, "mono8", header)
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
