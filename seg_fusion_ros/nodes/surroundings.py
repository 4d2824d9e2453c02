"""What registration and the cloud need: CameraInfo, /tf_static and depth."""

import threading
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from seg_fusion_ros.fusion.depths import DepthShot, depth_shot
from seg_fusion_ros.fusion.registrar import Registrar
from seg_fusion_ros.names import CAMERA_INFO
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.nodes.points import Points, ReadDepth
from seg_fusion_ros.nodes.rig_node import RigNode
from seg_fusion_ros.nodes.transforms import follow_transforms
from seg_fusion_ros.sensors.warping import thinned


class Surroundings:
    def __init__(
        self, node: RigNode, registrar: Registrar, points: Points, lock: threading.Condition
    ) -> None:
        """`lock` guards the registrar."""
        self._node, self._registrar, self._lock = node, registrar, lock
        self._geometry, self._points = registrar.geometry, points
        self._parallax_topics: list[str] = []
        self.depth_topics: set[str] = set()
        """Those that `hear_depth` wants."""
        self._infos: dict[str, qos.Follower] = {}
        follow_transforms(node, self._geometry, lock)
        self.follow()

    def follow(self) -> None:
        with self._lock:
            infos = {camera.info_topic for camera in self._geometry.cameras.values()}
            self._parallax_topics = self._registrar.depth_topics()
            self.depth_topics = {*self._parallax_topics, *self._points.depth_topics()}
        qos.follow_all(self._infos, infos, self._subscribe_info)

    def hear_depth(self, topic: str, message: Any) -> None:
        camera, arrival_ns = self._geometry.cameras[topic], self._node.clock_ns()
        # Unless parallax needs it, only the cloud's thread decodes it, and only if it is used.
        read = partial(_remembered, partial(depth_shot, camera, message, arrival_ns, whole=True))
        if topic in self._parallax_topics and (shot := read()):
            with self._lock:
                self._registrar.depths.add(replace(shot, metres=thinned(shot.metres)))
        self._points.hear_depth(camera.stamp_ns(message, arrival_ns), read)

    def _subscribe_info(self, topic: str) -> qos.Follower:
        return qos.Follower(self._node, [CAMERA_INFO], topic, partial(self._on_info, topic))

    def _on_info(self, topic: str, info: Any) -> None:
        with self._lock:
            self._geometry.hear_info(topic, info)


@lru_cache(2)
def _remembered(read: ReadDepth) -> DepthShot | None:
    """Only the newest: pictures that wait for labels would take three times the memory."""
    return read()
