"""A few seconds of a system's camera topics. Only a sample of the images is kept."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from seg_fusion_ros.names import CAMERA_INFO, IMAGE_KINDS, TF_MESSAGE, TF_STATIC
from seg_fusion_ros.recording.bags import Bag
from seg_fusion_ros.recording.messages import Recorded
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.geometry import Geometry

_SAMPLE_PERIOD_NS = 250_000_000
_SAMPLES, _TF_MESSAGES = 12, 1024

Choose = Callable[[Mapping[str, str]], set[str]]
"""From every topic's type to the image topics that are to be watched."""


@dataclass
class Trace:
    """Of one topic."""

    times: list[tuple[int, int]] = field(default_factory=list)
    """Each message's time of arrival and header stamp, in nanoseconds."""
    samples: deque[Recorded] = field(default_factory=lambda: deque(maxlen=_SAMPLES))

    @property
    def span_s(self) -> float:
        return (self.times[-1][0] - self.times[0][0]) / 1e9 if self.times else 0.0

    @property
    def rate_hz(self) -> float | None:
        return (len(self.times) - 1) / self.span_s if self.span_s > 0 else None


@dataclass
class Observation:
    live: bool
    kinds: dict[str, str] = field(default_factory=dict)
    """Of every topic that has a publisher, or that is in the bag."""
    offers: dict[str, list[str]] = field(default_factory=dict)
    """By topic, each publisher's QoS in words."""
    problems: dict[str, str] = field(default_factory=dict)
    """By topic, why it cannot be received."""
    traces: defaultdict[str, Trace] = field(default_factory=lambda: defaultdict(Trace))
    transforms: deque[Any] = field(default_factory=lambda: deque(maxlen=_TF_MESSAGES))
    complaints: dict[str, str] = field(default_factory=dict)
    """By node, what a running fusion node's diagnostics say of it. Empty if all is well."""
    running_cameras: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By running expert, the topics that it reads after ROS's remapping."""

    def remapped(self, rig: Rig) -> Rig:
        """Where nothing publishes a camera's topic, a running expert may read it under another."""
        renamed = {
            camera.topic: topic
            for name in rig.expert_names
            for camera, topic in zip(
                rig.cameras_of(name), self.running_cameras.get(name, ()), strict=False
            )
            if camera.topic not in self.kinds
        }
        return rig.with_resolved_topics(
            lambda topic, rules: renamed.get(topic, topic) if rules else topic
        )

    def wanted(self, choose: Choose) -> dict[str, str]:
        """The chosen images, and all geometry."""
        chosen = set(choose(self.kinds)).union(*self.running_cameras.values())
        return {
            topic: kind
            for topic, kind in self.kinds.items()
            if (topic in chosen and kind in IMAGE_KINDS)
            or kind == CAMERA_INFO
            or (topic, kind) == (TF_STATIC, TF_MESSAGE)
        }

    def on_message(self, recorded: Recorded) -> None:
        if recorded.kind == TF_MESSAGE:
            self.transforms.append(recorded.message)
            return
        trace = self.traces[recorded.topic]
        trace.times.append((recorded.time_ns, header_stamp_ns(recorded.message)))
        if not trace.samples or recorded.time_ns - trace.samples[-1].time_ns >= _SAMPLE_PERIOD_NS:
            trace.samples.append(recorded)

    def geometry(self, rig: Rig) -> Geometry:
        geometry = rig.geometry()
        geometry.tf_problem = self.problems.get(TF_STATIC, "")
        for message in self.transforms:
            geometry.on_transforms(message)
        for topic, trace in self.traces.items():
            if self.kinds.get(topic) == CAMERA_INFO and trace.samples:
                geometry.on_info(topic, trace.samples[-1].message)
        return geometry


def discovery_settings() -> str:
    """What to check when a running driver's topics are not seen."""
    if server := os.environ.get("ROS_DISCOVERY_SERVER"):
        return f"that the Discovery Server at {server!r:.80} runs, and that the driver uses it too"
    return "ROS_DOMAIN_ID, and ROS_DISCOVERY_SERVER if the driver uses one"


def observe_bag(bag: Bag, choose: Choose, seconds: float) -> Observation:
    """Each camera's first seconds, whenever it starts."""
    seen = Observation(live=False, kinds=bag.kinds)
    wanted = seen.wanted(choose)
    for topic in [topic for topic, kind in wanted.items() if kind == TF_MESSAGE]:
        for recorded in bag.messages({topic: wanted.pop(topic)}):
            seen.on_message(recorded)
    unfinished = {topic for topic, kind in wanted.items() if kind in IMAGE_KINDS}
    for recorded in bag.messages(wanted):
        if seen.traces[recorded.topic].span_s < seconds:
            seen.on_message(recorded)
        else:
            unfinished.discard(recorded.topic)
        if not unfinished:
            break
    return seen
