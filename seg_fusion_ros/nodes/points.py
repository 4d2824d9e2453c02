"""The organised cloud, made apart from the labels' thread."""

import threading
import time
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from seg_fusion_ros.fusion.cloud import POINT, cloud_of
from seg_fusion_ros.fusion.cloud_queue import CloudQueue
from seg_fusion_ros.fusion.depths import DepthShot
from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.ranging import Ranging, Source
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.alarm import Alarm
from seg_fusion_ros.nodes.newest import rationed
from seg_fusion_ros.nodes.rig_node import RigNode
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.geometry import Geometry

_CORE_SHARE = 0.5
_FIELDS = [
    PointField(
        name=name,
        offset=offset,
        datatype=PointField.UINT8 if kind == np.uint8 else PointField.FLOAT32,
        count=1,
    )
    for name, (kind, offset, *_) in (POINT.fields or {}).items()
]

ReadDepth = Callable[[], DepthShot | None]


class Points:
    """Makes nothing, and asks for no depth, while nobody subscribes."""

    def __init__(
        self, node: RigNode, geometry: Geometry, palette: Palette, lock: threading.Condition
    ) -> None:
        """`lock` guards the geometry."""
        self._node, self._palette, self._lock = node, palette, lock
        self._geometry, settings = geometry, node.rig.file.fusion
        self._ranging = Ranging(geometry, node.rig.reference_camera.topic, settings)
        self._clouds = node.create_publisher(PointCloud2, "points", qos.FRAMES)
        self._blind = Alarm(node, "points/blind")
        self._queue: CloudQueue[tuple[FusedFrame, Source], ReadDepth] = CloudQueue(settings)
        self._queue_changed = threading.Condition()
        self._watched = False

    @property
    def source(self) -> Source | None:
        return self._ranging.source if self._watched else None

    @property
    def remark(self) -> str:
        """For the diagnostics. A rig without depth is on its ground plane by choice."""
        ranging = self._ranging
        if not (self._watched and ranging.problem):
            return ""
        if ranging.source == "none":
            return f"no points: {ranging.problem}"
        return f"points lie on the ground plane: {ranging.problem}" if self.depth_topics() else ""

    def depth_topics(self) -> list[str]:
        return self._geometry.depth_topics() if self._watched else []

    def follow(self) -> None:
        watched = bool(self._clouds.get_subscription_count())
        with self._lock:
            if watched and not self._watched:
                self._ranging.start(time.monotonic())
            self._watched = watched

    def hear_depth(self, stamp_ns: int, read: ReadDepth) -> None:
        if self._watched:
            with self._queue_changed:
                self._queue.add_depth(read, stamp_ns, time.monotonic())
                self._queue_changed.notify()

    def offer(self, frame: FusedFrame, source: Source | None) -> None:
        if source:
            with self._queue_changed:
                self._queue.add_frame((frame, source), frame.job.stamp_ns, time.monotonic())
                self._queue_changed.notify()

    def work(self) -> None:
        for (frame, source), depths in rationed(self._due(), _CORE_SHARE, self._node.stopping):
            job = frame.job
            for read in depths:
                if shot := read():
                    with self._lock:
                        self._ranging.depths.add(shot)
            with self._lock:
                distances = self._ranging.distances(job, source, time.monotonic())
            if distances and job.lens:
                points = cloud_of(frame, job.lens, distances(), self._palette)
                header = messages.header(job.stamp_ns, job.view.frame_id)
                self._clouds.publish(_message(points, header))
                sample = points[::4, ::4]
                if (np.isfinite(sample["z"]) & (sample["label"] != UNKNOWN)).any():
                    self._blind.calm()

    def close(self) -> None:
        with self._queue_changed:
            self._queue_changed.notify()

    def _due(self) -> Iterator[tuple[tuple[FusedFrame, Source], list[ReadDepth]]]:
        while True:
            with self._queue_changed:
                if self._node.stopping.is_set():
                    return
                outcome = self._queue.poll(now_s := time.monotonic())
                if not isinstance(outcome, tuple):
                    self._queue_changed.wait(min(outcome - now_s, threading.TIMEOUT_MAX))
                    continue
            yield outcome


def _message(points: NDArray[np.void], header: Header) -> PointCloud2:
    height, width = points.shape
    cloud = PointCloud2(header=header, height=height, width=width, fields=_FIELDS, is_dense=False)
    cloud.point_step, cloud.row_step = POINT.itemsize, POINT.itemsize * width
    cloud.data.frombytes(points.view(np.uint8).data.cast("B"))
    return cloud
