"""What registration and the cloud need: CameraInfo, /tf_static and depth."""

import threading
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from seg_fusion_ros.fusion.registration import DepthImage, ViewSelector, read_depth
from seg_fusion_ros.names import CAMERA_INFO
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.nodes.points import Points, ReadDepth
from seg_fusion_ros.nodes.transforms import follow_transforms
from seg_fusion_ros.sensors.warping import thinned


class GeometrySubscriptions:
    def __init__(
        self, node: RigNode, view_selector: ViewSelector, points: Points, lock: threading.Condition
    ) -> None:
        """`lock` guards the view_selector."""
        self._node, self._view_selector, self._lock = node, view_selector, lock
        self._geometry, self._points = view_selector.geometry, points
        self._parallax_topics: list[str] = []
        self.depth_topics: set[str] = set()
        """Those that `hear_depth` wants."""
        self._infos: dict[str, qos.AdaptiveSubscription] = {}
        follow_transforms(node, self._geometry, lock)
        self.follow()

    def follow(self) -> None:
        with self._lock:
            infos = {camera.info_topic for camera in self._geometry.cameras.values()}
            self._parallax_topics = self._view_selector.depth_topics()
            self.depth_topics = {*self._parallax_topics, *self._points.depth_topics()}
        qos.follow_all(self._infos, infos, self._subscribe_info)

    def hear_depth(self, topic: str, message: Any) -> None:
        camera, arrival_ns = self._geometry.cameras[topic], self._node.clock_ns()
        # Unless parallax needs it, only the cloud's thread decodes it, and only if it is used.
        read = partial(_remembered, partial(read_depth, camera, message, arrival_ns, whole=True))
        if topic in self._parallax_topics and (shot := read()):
            with self._lock:
                self._view_selector.depths.add(replace(shot, metres=thinned(shot.metres)))
        self._points.hear_depth(camera.stamp_ns(message, arrival_ns), read)

    def _subscribe_info(self, topic: str) -> qos.AdaptiveSubscription:
        return qos.AdaptiveSubscription(
            self._node, [CAMERA_INFO], topic, partial(self._on_info, topic)
        )

    def _on_info(self, topic: str, info: Any) -> None:
        with self._lock:
            self._geometry.on_info(topic, info)


@lru_cache(2)
def _remembered(read: ReadDepth) -> DepthImage | None:
    """Only the newest: images that wait for labels would take three times the memory."""
    return read()
