"""What people look at: coloured labels, overlay and disagreement, on a thread of their own."""

from collections import deque
from typing import Any

import cv2
from sensor_msgs.msg import CompressedImage, Image

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.fusion.disagreement import disagreement
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.sampling import finest_grid
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.newest import Newest, rationed
from seg_fusion_ros.nodes.rig_node import RigNode
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Palette, displayable
from seg_fusion_ros.sensors.picture import Picture
from seg_fusion_ros.sensors.warping import warp_picture

_PICTURES_KEPT = 8
_CORE_SHARE = 0.25


class Views:
    """Draws nothing, and asks for no camera, while nobody looks."""

    def __init__(self, node: RigNode, palette: Palette) -> None:
        self._node, self._palette = node, palette
        self._colors = node.create_publisher(Image, "labels/color", qos.FRAMES)
        self._doubts = node.create_publisher(Image, "disagreement", qos.FRAMES)
        self._overlays = node.create_publisher(Image, "overlay", qos.FRAMES)
        self._jpegs = node.create_publisher(CompressedImage, "overlay/compressed", qos.FRAMES)
        self._frames: Newest[FusedFrame] = Newest()
        self._lead: Camera | None = None
        self._pictures: deque[tuple[str, int, Any]] = deque(maxlen=_PICTURES_KEPT)
        """Topic, time of arrival and message."""

    def offer(self, frame: FusedFrame) -> None:
        self._lead = frame.job.lead_camera
        outlets = (self._colors, self._doubts, self._overlays, self._jpegs)
        if any(outlet.get_subscription_count() for outlet in outlets):
            self._frames.put(frame)

    def backdrop_topics(self) -> list[str]:
        return [self._lead.topic] if self._lead and self._overlay_is_watched() else []

    def hear_backdrop(self, topic: str, message: Any) -> None:
        self._pictures.append((topic, self._node.clock_ns(), message))

    def work(self) -> None:
        for frame in rationed(self._frames, _CORE_SHARE, self._node.stopping):
            self._draw(frame)

    def close(self) -> None:
        self._frames.close()

    def _draw(self, frame: FusedFrame) -> None:
        header = messages.header(frame.job.stamp_ns, frame.job.view.frame_id)
        if self._colors.get_subscription_count():
            colors = self._palette.colorize(frame.labels)
            self._colors.publish(messages.image(colors, "rgb8", header))
        if self._doubts.get_subscription_count():
            self._doubts.publish(messages.image(disagreement(frame), "mono8", header))
        if not self._overlay_is_watched():
            return
        title = f"{frame.job.recipe.title}: {' + '.join(frame.experts)}"
        overlay = self._palette.overlay(frame.labels, self._backdrop(frame.job), title)
        if self._overlays.get_subscription_count():
            self._overlays.publish(messages.image(overlay, "rgb8", header))
        if self._jpegs.get_subscription_count():
            jpeg = CompressedImage(header=header, format="rgb8; jpeg compressed bgr8")
            _, data = cv2.imencode(".jpg", cv2.cvtColor(overlay, cv2.COLOR_RGB2BGR))
            jpeg.data.frombytes(data.tobytes())
            self._jpegs.publish(jpeg)

    def _backdrop(self, job: Job) -> Picture | None:
        """The leading camera's picture of this moment, if we have it, in the labels' view."""
        if (camera := job.lead_camera) is None:
            return None
        by_skew_ns = {
            abs(camera.stamp_ns(message, arrival_ns) - job.stamp_ns): message
            for topic, arrival_ns, message in self._pictures.copy()
            if topic == camera.topic
        }
        if not by_skew_ns or min(by_skew_ns) > 1e9 * self._node.rig.file.fusion.max_age_s:
            return None
        try:
            picture = camera.decode(by_skew_ns[min(by_skew_ns)])
        except MessageError:
            return None  # The camera's expert reports its bad frames.
        grid = finest_grid([answer.tensor for answer in job.answers])
        if (places := job.registration.places(job.lead, grid)) is None:
            return picture
        return Picture(
            "rgb", warp_picture(displayable(picture, picture.size), places, job.view.size)
        )

    def _overlay_is_watched(self) -> bool:
        return bool(self._overlays.get_subscription_count() or self._jpegs.get_subscription_count())
