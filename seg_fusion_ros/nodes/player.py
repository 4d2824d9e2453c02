"""The player node: publishes the simulator, a data set split or a bag on a rig's camera topics."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor
from rosgraph_msgs.msg import Clock

from seg_fusion_ros.datasets.split import label_table
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.names import (
    GROUND_TRUTH,
    IMAGE,
    IMAGE_KINDS,
    PLAYER_NODE,
    TF_MESSAGE,
    TF_STATIC,
)
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode, run
from seg_fusion_ros.nodes.messages import message_class
from seg_fusion_ros.recording.bags import Bag, open_bag
from seg_fusion_ros.recording.faults import FORM, Injector, parse_faults
from seg_fusion_ros.recording.messages import ROS2, Kinds, Recorded, camera_kinds, sample_messages
from seg_fusion_ros.recording.sources import LIGHTS, SIMULATOR, is_bag, open_playlist
from seg_fusion_ros.sensors.camera import Camera

_UNKNOWN_NODE = "_NODE_NAME_UNKNOWN_"  # What ROS says until it has heard a name.
_PAUSE_BETWEEN_LAPS_S = 0.1


class PlayerNode(RigNode):
    def __init__(self) -> None:
        super().__init__(PLAYER_NODE)
        self._source = self.text_parameter("source", SIMULATOR, "sim, a split folder or a bag.")
        rate = ParameterDescriptor(description="0 for the source's default.", read_only=True)
        self._rate_hz = float(self.declare_parameter("rate_hz", 0.0, rate).value or 0)
        self._injector = Injector([])
        self.control("light", _new_light, LIGHTS[0], f"{', '.join(LIGHTS)}: for sim.")
        self.control("faults", self._new_faults, "", f"{FORM}, separated by spaces.")

        self._cameras = list(self.rig.cameras.values())
        self._by_topic: dict[str, Any] = {}
        self._transforms: dict[str, Any] = {}
        if self.get_parameter("use_sim_time").value:
            self._by_topic["/clock"] = self.create_publisher(Clock, "/clock", qos.FRAMES)
        self.start_worker(self._play_bag if is_bag(self._source) else self._play_samples)

    def _play_samples(self) -> None:
        self._advertise(camera_kinds(self._cameras))
        for recorded in self._injector.apply(self._samples_as_they_fall_due()):
            self._publish(recorded)

    def _samples_as_they_fall_due(self) -> Iterator[Recorded]:
        playlist = open_playlist(self._source, self.rig)
        rate_hz = self._rate_hz or playlist.rate_hz
        try:
            truth_ids = label_table(self._source, playlist.classes, self.rig.classes(), "the rig")
        except FileError as error:
            self.get_logger().warning(f"publishing no ground truth: {error}")
            truth_ids = None
        due_s = time.monotonic()
        for index in itertools.count():
            sample = None
            try:
                sample = playlist.sample(index, rate_hz, str(self.get_parameter("light").value))
            except FileError as error:
                self.get_logger().warning(f"skipped a frame: {error}")
            # After a stall, go on from now: catching up would publish a burst.
            due_s = max(due_s + 1 / rate_hz, time.monotonic())
            if self.stopping.wait(due_s - time.monotonic()):
                return
            if self._source == SIMULATOR:
                self._refuse_beside_a_driver()
            if sample is not None:
                sample = sample.relabelled(truth_ids)
                yield from sample_messages(sample, self._cameras, time.time_ns())

    def _refuse_beside_a_driver(self) -> None:
        """A robot's own computer is on localhost too. A killed player lingers in the graph."""
        for topic in (one.topic for one in self._cameras if self.count_publishers(one.topic) > 1):
            for other in self.get_publishers_info_by_topic(topic):
                if other.node_name not in (self.get_name(), _UNKNOWN_NODE):
                    raise SetupError(
                        f"the node {other.node_name} publishes {topic}, so the simulator does not; "
                        "stop that driver, or choose another ROS_DOMAIN_ID"
                    )

    def _play_bag(self) -> None:
        with open_bag(typed_path(self._source)) as bag:
            cameras, live_topics = self._recorded_cameras(bag)
            kinds, problem = bag.kinds_for(cameras), bag.lacking([one.topic for one in cameras])
            if not set(kinds.values()).intersection(IMAGE_KINDS):
                raise FileError(f"{problem}; set the rig's topics to those")
            for remark in filter(None, [problem, *bag.losses]):
                self.get_logger().warning(f"playing the rest: {remark}")
            self._advertise({live_topics[topic]: kind for topic, kind in kinds.items()})
            kinds[GROUND_TRUTH] = IMAGE
            kinds = {t: kind for t, kind in kinds.items() if live_topics[t] in self._by_topic}
            while not self.stopping.wait(_PAUSE_BETWEEN_LAPS_S):
                self._play_lap(replace(m, topic=live_topics[m.topic]) for m in bag.messages(kinds))

    def _recorded_cameras(self, bag: Bag) -> tuple[list[Camera], dict[str, str]]:
        """As the bag has them, and the topic to publish for each of the bag's.

        It may have been recorded without this robot's namespace and remappings.
        """
        cameras, live_topics = [], {TF_STATIC: TF_STATIC, GROUND_TRUTH: GROUND_TRUTH}
        for name, live in self.rig.cameras.items():
            recorded = live if live.topic in bag.kinds else self.rig_as_written.cameras[name]
            cameras.append(recorded)
            live_topics |= {recorded.topic: live.topic, recorded.info_topic: live.info_topic}
        return cameras, live_topics

    def _play_lap(self, lap: Iterable[Recorded]) -> None:
        origin_s = None
        for recorded in self._injector.apply(lap):
            origin_s = origin_s or time.monotonic() - recorded.time_ns / 1e9
            if self.stopping.wait(origin_s + recorded.time_ns / 1e9 - time.monotonic()):
                return
            self._publish(recorded)

    def _advertise(self, kinds: Kinds) -> None:
        """These, and the ground truth."""
        for topic, kind in {**kinds, GROUND_TRUTH: IMAGE}.items():
            try:
                profile = qos.LATCHED if kind == TF_MESSAGE else qos.FRAMES
                name = self.robot_topics.get(topic, topic)
                self._by_topic[topic] = self.create_publisher(message_class(kind), name, profile)
            except SetupError as error:
                self.get_logger().warning(f"not playing {topic}: {error}")

    def _publish(self, recorded: Recorded) -> None:
        if recorded.topic not in self._by_topic:
            return
        if recorded.kind == TF_MESSAGE:  # A late subscriber gets only our last message.
            self._transforms |= {one.child_frame_id: one for one in recorded.message.transforms}
            merged = replace(recorded.message, transforms=list(self._transforms.values()))
            recorded = replace(recorded, message=merged)
        if "/clock" in self._by_topic:
            self._by_topic["/clock"].publish(Clock(clock=messages.header(recorded.time_ns).stamp))
        self._by_topic[recorded.topic].publish(serialised(recorded))

    def _new_faults(self, text: object) -> Callable[[], None]:
        return partial(setattr, self._injector, "faults", parse_faults(str(text).split(), self.rig))


def _new_light(light: object) -> Callable[[], None]:
    """It is read for each frame."""
    if light not in LIGHTS:
        raise ValueError(f"light is one of {LIGHTS}")
    return lambda: None


def serialised(recorded: Recorded) -> bytes:
    """rclpy publishes these as they are."""
    return bytes(ROS2.serialize_cdr(recorded.message, recorded.kind))


def main() -> None:
    run(PlayerNode)
