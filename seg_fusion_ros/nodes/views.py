"""What people look at: coloured labels and the overlay, drawn apart from the labels' thread."""

from collections import deque

import cv2
from sensor_msgs.msg import CompressedImage, Image

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.fusion.engine import FusedFrame, Job
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.newest import Newest
from seg_fusion_ros.nodes.rig_node import RigNode
from seg_fusion_ros.sensors.decoding import decode
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.picture import Picture

_PICTURES_KEPT = 8


class Views:
    """Draws nothing, and subscribes to no camera, while nobody looks."""

    def __init__(self, node: RigNode, palette: Palette) -> None:
        self._node, self._palette = node, palette
        self._colors = node.create_publisher(Image, "labels/color", qos.FRAMES)
        self._overlays = node.create_publisher(Image, "overlay", qos.FRAMES)
        self._jpegs = node.create_publisher(CompressedImage, "overlay/compressed", qos.FRAMES)
        self._frames: Newest[FusedFrame] = Newest()
        self._lead_topic: str | None = None
        self._camera: qos.Follower | None = None
        self._pictures: deque[Image] = deque(maxlen=_PICTURES_KEPT)

    def offer(self, frame: FusedFrame) -> None:
        self._lead_topic = frame.job.lead_view.topic
        if self._overlay_is_watched() or self._colors.get_subscription_count():
            self._frames.put(frame)

    def follow(self) -> None:
        topic = self._lead_topic if self._overlay_is_watched() else None
        self._camera = qos.retarget(self._camera, topic, self._subscribe)

    def work(self) -> None:
        for frame in self._frames:
            self._draw(frame)

    def close(self) -> None:
        self._frames.close()

    def _draw(self, frame: FusedFrame) -> None:
        header = messages.header(frame.job.stamp_ns, frame.job.view.frame_id)
        if self._colors.get_subscription_count():
            colors = self._palette.colorize(frame.labels)
            self._colors.publish(messages.image(colors, "rgb8", header))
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
        """The leading camera's picture of this moment, if we have it."""

        def skew_s(image: Image) -> float:
            return abs(messages.stamp_ns(image) - job.stamp_ns) / 1e9

        camera, image = self._camera, min(self._pictures.copy(), key=skew_s, default=None)
        if camera is None or camera.topic != job.lead_view.topic or image is None:
            return None
        if skew_s(image) > self._node.rig.file.fusion.max_age_s:
            return None
        try:
            return decode(image, job.lead_view.modality)
        except MessageError:
            return None  # The camera's expert reports its bad frames.

    def _overlay_is_watched(self) -> bool:
        return bool(self._overlays.get_subscription_count() or self._jpegs.get_subscription_count())

    def _subscribe(self, topic: str) -> qos.Follower:
        self._pictures.clear()
        return qos.Follower(self._node, Image, topic, self._on_picture, depth=2)

    def _on_picture(self, image: Image) -> None:
        self._pictures.append(image)
