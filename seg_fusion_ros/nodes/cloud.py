"""The organised cloud and the costmap's, made apart from the labels' thread."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from rclpy.duration import Duration
from sensor_msgs.msg import Image, PointCloud2
from std_msgs.msg import Header

from seg_fusion_ros.errors import SetupError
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
from seg_fusion_ros.names import LABEL_INFO, TF_MESSAGE, TF_STATIC, VISION_CLASS, body_frame
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode, throttled
from seg_fusion_ros.nodes.messages import message_class
from seg_fusion_ros.nodes.publishers import BlindPublisher
from seg_fusion_ros.sensors.drawing import Palette
from seg_fusion_ros.sensors.geometry import Geometry
from seg_fusion_ros.sensors.image import Intrinsics

_CORE_SHARE = 0.5
_COSTMAP_PERIOD_NS = 58_000_000
"""The least. It passes each frame of a camera at 15 Hz, and every other one at 30 Hz."""

_LABEL_INFO_TOPIC = "label_info"
_CALLBACK_S = 0.15
"""For a reader to take a message that it has acknowledged."""
_ACKNOWLEDGEMENT_S = 3.0
"""A frozen reader never gives one, and must not keep the cloud from the others."""

ReadDepth = Callable[[], DepthImage | None]


class LabelInfo:
    """Publishes the classes' names."""

    def __init__(self, node: RigNode) -> None:
        self._node = node
        self._publisher: Any = None
        self.fix = f"set its labels_topic to {node.resolve_topic_name(_LABEL_INFO_TOPIC)}"
        """For a reader that waits for a LabelInfo in vain."""
        try:
            self._publisher = node.create_publisher(
                message_class(LABEL_INFO), _LABEL_INFO_TOPIC, qos.LATCHED
            )
        except SetupError as error:
            self.fix = "install vision_msgs for the fusion node"
            node.get_logger().info(f"no label_info, which Nav2 needs: {error}")

    def publish(self, min_confidence: float) -> None:
        if self._publisher is not None:
            entry, names = message_class(VISION_CLASS), self._node.rig.class_names()
            info = self._publisher.msg_type(threshold=min_confidence)
            info.header = messages.header(self._node.clock_ns())
            info.class_map = [entry(class_id=k, class_name=name) for k, name in enumerate(names)]
            self._publisher.publish(info)

    def is_acknowledged(self) -> bool:
        return self._publisher is None or bool(self._publisher.wait_for_all_acked(Duration()))


class CloudPublisher:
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
        self._depth_source = DepthSource(geometry, node.rig.reference_camera.topic, settings)
        self._clouds = node.create_publisher(PointCloud2, "points", qos.FRAMES)
        self._gate = CloudGate(node, label_info, self._clouds.topic_name)
        self._costmap = _CostmapTopics(node, label_info)
        self._body_frame = BodyFrame(node)
        self._blind = BlindPublisher(node, "points/blind")
        self._queue: CloudQueue[tuple[FusedFrame, Source], ReadDepth] = CloudQueue(settings)
        self._queue_changed = threading.Condition()
        self._subscribed = False

    @property
    def source(self) -> Source | None:
        return self._depth_source.source if self._subscribed else None

    @property
    def warning(self) -> str:
        """For the diagnostics. A rig without depth is on its ground plane by choice."""
        depth_source = self._depth_source
        if not (self._subscribed and depth_source.problem):
            return ""
        if depth_source.source == "depth":
            return depth_source.problem
        if depth_source.source == "none":
            return f"no points: {depth_source.problem}"
        return (
            f"points lie on the ground plane: {depth_source.problem}" if self.depth_topics() else ""
        )

    @property
    def fault(self) -> str:
        """For the diagnostics: why a cloud is held back."""
        faults = (self._gate.fault, self._costmap.gate.fault) if self._subscribed else ()
        return "; ".join(filter(None, faults))

    def depth_topics(self) -> list[str]:
        return self._geometry.depth_topics() if self._subscribed else []

    def update(self) -> None:
        subscribed = bool(self._clouds.get_subscription_count()) or self._costmap.is_read()
        with self._lock:
            if subscribed and not self._subscribed:
                self._depth_source.start(time.monotonic())
            self._subscribed = subscribed

    def on_depth(self, stamp_ns: int, read: ReadDepth) -> None:
        if self._subscribed:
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
                if image := read():
                    with self._lock:
                        self._depth_source.depths.add(image)
            with self._lock:
                distances = self._depth_source.distances(job, source, time.monotonic())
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
        if self._gate.let_through() and cloud is not None:
            self._clouds.publish(cloud)
            sent = sent or not self._costmap.is_read()
        labelled = (metres[::4, ::4] > 0) & (frame.labels[::4, ::4] != UNKNOWN)
        if sent and labelled.any() and not self.fault:
            self._blind.on_output(frame.job.stamp_ns)

    def close(self) -> None:
        with self._queue_changed:
            self._queue_changed.notify()

    def _due(self) -> Iterator[tuple[tuple[FusedFrame, Source], list[ReadDepth]]]:
        while True:
            with self._queue_changed:
                if self._node.stopping.is_set():
                    return
                if (due := self._queue.poll(now_s := time.monotonic())) is None:
                    self._queue_changed.wait(min(self._queue.wake_s - now_s, threading.TIMEOUT_MAX))
                    continue
            yield due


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
        if not (self.gate.let_through() and points and points.labels.size):
            return False
        self._labels.publish(messages.image(points.labels[None], "mono8", header))
        self._confidence.publish(messages.image(points.confidence[None], "mono8", header))
        self._clouds.publish(messages.cloud(points.xyz[None], header))
        self._sent_ns = frame.job.stamp_ns
        return True


class CloudGate:
    """Holds a cloud back until its readers have the classes' names.

    Nav2's semantic layer crashes if labels, confidence and a cloud reach it before a LabelInfo
    does. Call it just before each cloud, so that a reader that has only now appeared is noticed.
    """

    def __init__(self, node: RigNode, label_info: LabelInfo, topic: str) -> None:
        self._node, self._label_info, self._topic = node, label_info, topic
        self._seen_s: dict[bytes, float] = {}
        self._informed_s: dict[bytes, float] = {}
        """Both by reader."""
        self.fault = ""
        """Why it will stay closed until the user acts."""

    def let_through(self) -> bool:
        now_s, found = time.monotonic(), self._node.get_subscriptions_info_by_topic(self._topic)
        readers = {bytes(one.endpoint_gid): _node_of(one) for one in found}
        self._seen_s = {gid: self._seen_s.get(gid, now_s) for gid in readers}
        self._informed_s = {gid: at_s for gid, at_s in self._informed_s.items() if gid in readers}
        new = readers.keys() - self._informed_s.keys()
        unserved = self._unserved_nodes().intersection(map(readers.get, new)) if new else set()
        self.fault = "; ".join(
            f"{self._topic} is held back: {name} waits for a LabelInfo that nothing publishes, "
            f"and Nav2's layer would crash; {self._label_info.fix}"
            for name in sorted(unserved)
        )
        for gid in new:
            overdue = now_s - self._seen_s[gid] > _ACKNOWLEDGEMENT_S
            if readers[gid] in unserved:
                self._seen_s[gid] = now_s
            elif overdue or self._label_info.is_acknowledged():
                self._informed_s[gid] = now_s
        return all(now_s - self._informed_s.get(gid, now_s) > _CALLBACK_S for gid in readers)

    def _unserved_nodes(self) -> set[str]:
        """Those that subscribe to a LabelInfo, but only on topics without a publisher."""
        node, nodes = self._node, {True: set[str](), False: set[str]()}
        for topic, kinds in node.get_topic_names_and_types():
            if LABEL_INFO in kinds:
                readers = node.get_subscriptions_info_by_topic(topic)
                nodes[node.count_publishers(topic) > 0].update(map(_node_of, readers))
        return nodes[False] - nodes[True]


def _node_of(endpoint: Any) -> str:
    return f"{endpoint.node_namespace.rstrip('/')}/{endpoint.node_name}"


class BodyFrame:
    """A child of the labels' frame with a name that is known in advance, x ahead and z up.

    It is RViz's fixed frame, so the cloud shows upright even where the robot publishes no TF.
    """

    def __init__(self, node: RigNode) -> None:
        self._node, self._name, self._parent = node, body_frame(node.get_namespace()), ""
        self._publisher: Any = None
        with suppress(SetupError):  # Where tf2_msgs is missing, so is RViz.
            topic = node.robot_topics[TF_STATIC]
            self._publisher = node.create_publisher(message_class(TF_MESSAGE), topic, qos.LATCHED)

    def parent_for(self, frame_id: str) -> str:
        """The clouds' frame. TF has no place for an empty name."""
        return frame_id or f"{self._name}_optical"

    def attach_to(self, frame_id: str) -> None:
        if self._publisher is None or (parent := self.parent_for(frame_id)) == self._parent:
            return
        link = message_class("geometry_msgs/msg/TransformStamped")(child_frame_id=self._name)
        link.header, rotation = (
            messages.header(self._node.clock_ns(), parent),
            link.transform.rotation,
        )
        rotation.x, rotation.y, rotation.z, rotation.w = 0.5, -0.5, 0.5, 0.5
        self._publisher.publish(self._publisher.msg_type(transforms=[link]))
        self._parent = parent
