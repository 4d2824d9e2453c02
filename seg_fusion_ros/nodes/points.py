"""The organised cloud and the costmap's, made apart from the labels' thread."""

import math
import threading
import time
from collections.abc import Callable, Iterator

from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header

from seg_fusion_ros.fusion.cloud import (
    CloudQueue,
    CostmapSampler,
    DepthSource,
    Metres,
    Source,
    cloud_of,
)
from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.fusion.registration import DepthImage
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.alarm import Alarm
from seg_fusion_ros.nodes.base import RigNode
from seg_fusion_ros.nodes.label_info import CloudGate, LabelInfo
from seg_fusion_ros.nodes.queues import throttled
from seg_fusion_ros.nodes.transforms import BodyFrame
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.geometry import Geometry
from seg_fusion_ros.sensors.image import Intrinsics

_CORE_SHARE = 0.5
_COSTMAP_PERIOD_NS = 58_000_000
"""The least. It passes each frame of a camera at 15 Hz, and every other one at 30 Hz."""

ReadDepth = Callable[[], DepthImage | None]


class Points:
    """Makes nothing, and asks for no depth, while nobody subscribes."""

    def __init__(
        self,
        node: RigNode,
        geometry: Geometry,
        palette: Palette,
        label_info: LabelInfo,
        lock: threading.Condition,
    ) -> None:
        """`lock` guards the geometry."""
        self._node, self._palette, self._lock = node, palette, lock
        self._geometry, settings = geometry, node.rig.file.fusion
        self._ranging = DepthSource(geometry, node.rig.reference_camera.topic, settings)
        self._clouds = node.create_publisher(PointCloud2, "points", qos.FRAMES)
        self._gate = CloudGate(node, label_info, self._clouds.topic_name)
        self._costmap = _CostmapTopics(node, label_info)
        self._body_frame = BodyFrame(node)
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
        if ranging.source == "depth":
            return ranging.problem
        if ranging.source == "none":
            return f"no points: {ranging.problem}"
        return f"points lie on the ground plane: {ranging.problem}" if self.depth_topics() else ""

    @property
    def fault(self) -> str:
        """For the diagnostics: why a cloud is held back."""
        faults = (self._gate.fault, self._costmap.gate.fault) if self._watched else ()
        return "; ".join(filter(None, faults))

    def depth_topics(self) -> list[str]:
        return self._geometry.depth_topics() if self._watched else []

    def follow(self) -> None:
        watched = bool(self._clouds.get_subscription_count()) or self._costmap.is_read()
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
        self._body_frame.attach_to(frame.job.view.frame_id)
        if source:
            with self._queue_changed:
                self._queue.add_frame((frame, source), frame.job.stamp_ns, time.monotonic())
                self._queue_changed.notify()

    def work(self) -> None:
        for (frame, source), depths in throttled(self._due(), _CORE_SHARE, self._node.stopping):
            job = frame.job
            for read in depths:
                if shot := read():
                    with self._lock:
                        self._ranging.depths.add(shot)
            with self._lock:
                distances = self._ranging.distances(job, source, time.monotonic())
            if distances and job.lens:
                self._publish(frame, job.lens, distances())

    def _publish(self, frame: FusedFrame, lens: Intrinsics, metres: Metres) -> None:
        """The costmap's go first, since a robot acts on them."""
        header = messages.header(
            frame.job.stamp_ns, self._body_frame.parent_for(frame.job.view.frame_id)
        )
        sent = self._costmap.publish(frame, lens, metres, header)
        cloud = None
        if self._clouds.get_subscription_count():
            cloud = messages.cloud(cloud_of(frame, lens, metres, self._palette), header)
        if self._gate.is_open() and cloud is not None:
            self._clouds.publish(cloud)
            sent = sent or not self._costmap.is_read()
        labelled = (metres[::4, ::4] > 0) & (frame.labels[::4, ::4] != UNKNOWN)
        if sent and labelled.any() and not self.fault:
            self._blind.calm(frame.job.stamp_ns)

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


class _CostmapTopics:
    """One row of points, with a label and a confidence for each, as Nav2's layer reads them."""

    def __init__(self, node: RigNode, label_info: LabelInfo) -> None:
        self._labels = node.create_publisher(Image, "costmap/labels", qos.FRAMES)
        self._confidence = node.create_publisher(Image, "costmap/confidence", qos.FRAMES)
        self._clouds = node.create_publisher(PointCloud2, "costmap/points", qos.FRAMES)
        self.gate = CloudGate(node, label_info, self._clouds.topic_name)
        self._sampler = CostmapSampler(node.rig.class_names())
        self._sent_ns = -math.inf

    def is_read(self) -> bool:
        publishers = (self._clouds, self._labels, self._confidence)
        return any(publisher.get_subscription_count() for publisher in publishers)

    def publish(self, frame: FusedFrame, lens: Intrinsics, metres: Metres, header: Header) -> bool:
        """Returns whether it did."""
        due = abs(frame.job.stamp_ns - self._sent_ns) >= _COSTMAP_PERIOD_NS
        points = None
        if due and self.is_read():
            points = self._sampler.sample(frame.labels, frame.confidence, lens, metres)
        if not (self.gate.is_open() and points and points.labels.size):
            return False
        self._labels.publish(messages.image(points.labels[None], "mono8", header))
        self._confidence.publish(messages.image(points.confidence[None], "mono8", header))
        self._clouds.publish(messages.cloud(points.xyz[None], header))
        self._sent_ns = frame.job.stamp_ns
        return True
