"""The organised cloud, made apart from the labels' thread."""

import threading
import time
from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from seg_fusion_ros.fusion.cloud import POINT, cloud_of
from seg_fusion_ros.fusion.depths import DepthShot
from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.ranging import Ranging, Source
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.alarm import Alarm
from seg_fusion_ros.nodes.newest import Newest, rationed
from seg_fusion_ros.nodes.rig_node import RigNode
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.geometry import Geometry

_UNREAD_KEPT = 32  # The labels may come a second after their depth.
_CORE_SHARE = 0.5
_SAME_MOMENT_NS = 10**7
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
        self._geometry, self._settings = geometry, node.rig.file.fusion
        self._ranging = Ranging(geometry, node.rig.reference_camera.topic, self._settings)
        self._clouds = node.create_publisher(PointCloud2, "points", qos.FRAMES)
        self._blind = Alarm(node, "points/blind")
        self._frames: Newest[tuple[FusedFrame, Source]] = Newest()
        self._unread: deque[tuple[int, ReadDepth]] = deque(maxlen=_UNREAD_KEPT)
        """By stamp."""
        self._arrived = threading.Condition()
        self._depth_ns, self._depth_s = 0, 0.0
        """The stamp and the arrival of the newest depth picture."""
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
            with self._arrived:
                self._unread.append((stamp_ns, read))
                self._depth_ns, self._depth_s = stamp_ns, time.monotonic()
                self._arrived.notify()

    def offer(self, frame: FusedFrame, source: Source | None) -> None:
        if source:
            self._frames.put((frame, source))

    def work(self) -> None:
        for frame, source in rationed(self._frames, _CORE_SHARE, self._node.stopping):
            job = frame.job
            for read in self._depth_near(job.stamp_ns):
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
        self._frames.close()

    def _depth_near(self, stamp_ns: int) -> list[ReadDepth]:
        """Depth that no expert reads may come after the labels. A silent camera is not awaited."""
        with self._arrived:
            if time.monotonic() - self._depth_s < self._settings.max_age_s:
                self._arrived.wait_for(
                    lambda: self._depth_ns >= stamp_ns - _SAME_MOMENT_NS, self._settings.max_wait_s
                )
            skew_ns = 1e9 * self._settings.max_skew_s
            entries = [self._unread.popleft() for _ in range(len(self._unread))]
            self._unread.extend(entry for entry in entries if entry[0] - stamp_ns > skew_ns)
            return [read for own_ns, read in entries if abs(own_ns - stamp_ns) <= skew_ns]


def _message(points: NDArray[np.void], header: Header) -> PointCloud2:
    height, width = points.shape
    cloud = PointCloud2(header=header, height=height, width=width, fields=_FIELDS, is_dense=False)
    cloud.point_step, cloud.row_step = POINT.itemsize, POINT.itemsize * width
    cloud.data.frombytes(points.view(np.uint8).data.cast("B"))
    return cloud
