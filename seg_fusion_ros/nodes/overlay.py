"""What people look at: coloured labels, overlay and disagreement, on a thread of their own."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
from sensor_msgs.msg import CompressedImage
from std_msgs.msg import Header

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.sampling import finest_grid
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import LatestQueue, RigNode, throttled
from seg_fusion_ros.nodes.publishers import ImagePublishers
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Palette, Rgb, displayable, notice
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.image import CameraImage
from seg_fusion_ros.sensors.warping import warp_image

_IMAGES_KEPT = 8
_CORE_SHARE = 0.25


class OverlayPublisher:
    """Draws nothing, and asks for no camera, while nobody looks."""

    IMAGES = ("labels/color", "disagreement", "overlay")

    def __init__(self, node: RigNode, palette: Palette) -> None:
        self._node, self._palette = node, palette
        self._images = ImagePublishers(node, self.IMAGES)
        self._jpegs = node.create_publisher(CompressedImage, "overlay/compressed", qos.FRAMES)
        self._drawings: LatestQueue[Callable[[], None]] = LatestQueue()
        self._lead: Camera | None = None
        self._view = View("", (640, 480), "")
        self._backdrops: deque[tuple[str, int, Any]] = deque(maxlen=_IMAGES_KEPT)
        """Topic, time of arrival and message."""

    def offer(self, frame: FusedFrame) -> None:
        self._lead, self._view = frame.job.lead_camera, frame.job.view
        if any(map(self._images.is_read, self.IMAGES)) or self._overlay_is_watched():
            self._drawings.put(partial(self._draw, frame))

    def offer_outage(self, causes: Sequence[str]) -> None:
        """A viewer would go on showing the last overlay, as if all were well."""
        if self._overlay_is_watched():
            self._drawings.put(partial(self._draw_outage, causes))

    def backdrop_topics(self) -> list[str]:
        return [self._lead.topic] if self._lead and self._overlay_is_watched() else []

    def on_backdrop(self, topic: str, message: Any) -> None:
        self._backdrops.append((topic, self._node.clock_ns(), message))

    def work(self) -> None:
        for draw in throttled(self._drawings, _CORE_SHARE, self._node.stopping):
            draw()

    def close(self) -> None:
        self._drawings.close()

    def _draw(self, frame: FusedFrame) -> None:
        images, header = self._images, messages.header(frame.job.stamp_ns, frame.job.view.frame_id)
        if images.is_read("labels/color"):
            images.publish("labels/color", self._palette.colorize(frame.labels), "rgb8", header)
        if images.is_read("disagreement"):
            images.publish("disagreement", frame.disagreement(), "mono8", header)
        if self._overlay_is_watched():
            title = f"{frame.job.rule_set.title}: {' + '.join(frame.job.experts)}"
            overlay = self._palette.overlay(frame.labels, self._backdrop(frame.job), title)
            self._publish_overlay(overlay, header)

    def _draw_outage(self, causes: Sequence[str]) -> None:
        header = messages.header(self._node.clock_ns(), self._view.frame_id)
        self._publish_overlay(notice(self._view.size, "No labels", causes), header)

    def _publish_overlay(self, overlay: Rgb, header: Header) -> None:
        self._images.publish("overlay", overlay, "rgb8", header)
        if self._jpegs.get_subscription_count():
            jpeg = CompressedImage(header=header, format="rgb8; jpeg compressed bgr8")
            _, data = cv2.imencode(".jpg", cv2.cvtColor(overlay, cv2.COLOR_RGB2BGR))
            jpeg.data.frombytes(data.tobytes())
            self._jpegs.publish(jpeg)

    def _backdrop(self, job: Job) -> CameraImage | None:
        """The leading camera's image of this moment, if we have it, in the labels' view."""
        if (camera := job.lead_camera) is None:
            return None
        by_skew_ns = {
            abs(camera.stamp_ns(message, arrival_ns) - job.stamp_ns): message
            for topic, arrival_ns, message in self._backdrops.copy()
            if topic == camera.topic
        }
        if not by_skew_ns or min(by_skew_ns) > 1e9 * self._node.rig.file.fusion.max_age_s:
            return None
        try:
            image = camera.decode(by_skew_ns[min(by_skew_ns)])
        except MessageError:
            return None  # The camera's expert reports its bad frames.
        grid = finest_grid([one.tensor for one in job.inputs])
        if (uv := job.registration.uv(job.lead, grid)) is None:
            return image
        return CameraImage("rgb", warp_image(displayable(image, image.size), uv, job.view.size))

    def _overlay_is_watched(self) -> bool:
        return self._images.is_read("overlay") or bool(self._jpegs.get_subscription_count())
