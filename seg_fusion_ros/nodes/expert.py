"""The expert node: its cameras in; tensor, card and heartbeat out."""

import re
import sys
import threading
import time
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.serialization import serialize_message
from sensor_msgs.msg import Image
from std_msgs.msg import Empty, Header, String

from seg_fusion_ros.errors import FileError, MessageError, SetupError
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.camera_input import CameraInput, CameraMessage
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.experts.health_check import Clock, HealthCheck
from seg_fusion_ros.experts.heartbeat import HEARTBEAT_PERIOD_S, Heartbeat, Level, heartbeat_values
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.status import ExpertStatus
from seg_fusion_ros.experts.tensor import VARIANCE_ENCODING, Tensor, has_evidence, tensor_encoding
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.names import CAMERA_INFO, HEARTBEATS, RELOADS, expert_node, expert_topic
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import RigNode, boolean, run
from seg_fusion_ros.nodes.queues import LatestQueue
from seg_fusion_ros.nodes.remapping import foreseen_parameter
from seg_fusion_ros.nodes.transforms import follow_transforms
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.image import Size, resize_nearest

_LEVELS = {"ok": Level.OK, "off": Level.OK, "warming up": Level.WARN}


class ExpertNode(RigNode):
    def __init__(self) -> None:
        foreseen = re.fullmatch(r"(?a)\w{1,64}", foreseen_parameter("expert", sys.argv))
        super().__init__(expert_node(foreseen[0]) if foreseen else "expert")
        own_name = self.get_name().removeprefix("expert_")
        name = self._name = self.text_parameter("expert", own_name, "Which of the rig's experts.")
        if name not in (choices := self.rig.expert_names):
            raise SetupError(
                f"{self.rig.path} has no expert {name!r:.80}; "
                f"set the parameter expert to one of {', '.join(choices)}"
            )
        self._card, self._cameras = self.rig.card_of(name), self.rig.cameras_of(name)
        self._palette = palette_of(self._card.classes)
        clock: Clock = "simulated" if self.get_parameter("use_sim_time").value else "real"
        self._health_check = HealthCheck(
            self._card, self.rig.file.experts[name].tolerate, clock=clock
        )
        self._expert: Model | None = None
        self._sampling = False
        settings = self.rig.file.fusion
        self._camera_input = CameraInput(
            self._cameras, self.rig.geometry(), settings.max_skew_s, settings.max_wait_s
        )
        self._frames: LatestQueue[list[CameraMessage]] = LatestQueue()
        self._reloads: LatestQueue[Empty] = LatestQueue()

        card_json = card_to_json(self._card)
        self._topics = [camera.topic for camera in self._cameras]
        self._vitals = ExpertStatus(name, card_json, self._cameras)
        self._vitals_lock = threading.Lock()

        self._tensors = self.create_publisher(
            Image, expert_topic(name, "probabilities"), qos.FRAMES
        )
        self._variances = self._card.dropout and self.create_publisher(
            Image, expert_topic(name, "variance"), qos.FRAMES
        )
        self._colors = self.create_publisher(Image, expert_topic(name, "color"), qos.FRAMES)
        self._heartbeats = self.create_publisher(DiagnosticStatus, HEARTBEATS, qos.HEARTBEAT_OUT)
        self._cards = self.create_publisher(String, expert_topic(name, "card"), qos.LATCHED)
        self._cards.publish(String(data=card_json))
        self.create_subscription(Empty, RELOADS, self._reloads.put, 1)
        self.control("enabled", self._new_enabled, True, "Whether it runs its network.")
        self._inputs = [
            qos.follow_images(self, camera.topic, partial(self._on_frame, number))
            for number, camera in enumerate(self._cameras)
        ]
        self._infos = [
            qos.AdaptiveSubscription(
                self, [CAMERA_INFO], topic, partial(self._camera_input.geometry.on_info, topic)
            )
            for topic in self._camera_input.info_topics()
        ]
        if len(self._cameras) > 1:  # A transform may be what says that they show one view.
            follow_transforms(self, self._camera_input.geometry)
        self.loop.every(HEARTBEAT_PERIOD_S, self._tick)
        self.start_worker(self._work)
        self.start_worker(self._serve_reloads)

    def wake_workers(self) -> None:
        self._frames.close()
        self._reloads.close()
        if self._expert is not None:
            self._expert.network.cancel()

    def _on_frame(self, camera: int, message: Any) -> None:
        now_s = time.monotonic()
        frames = self._camera_input.add(camera, message, self.clock_ns(), now_s)
        with self._vitals_lock:
            self._vitals.frame_arrived(now_s, camera, frames is not None)
            if frames:
                stamped = all(header_stamp_ns(frame.message) for frame in frames)
                self._vitals.frames_matched(frames[0].frame_id, stamped)
                if self._vitals.enabled and self._frames.put(frames):
                    self._vitals.frame_skipped()

    def _new_enabled(self, value: object) -> Callable[[], None]:
        enabled = boolean("enabled", value)

        def change() -> None:
            with self._vitals_lock:
                self._vitals.switch(enabled)
            self._beat(tick=False)

        return change

    def _serve_reloads(self) -> None:
        """On its own thread: a card of many classes takes longer to read than a heartbeat may."""
        for _ in self._reloads:
            self._reload()

    def _reload(self) -> None:
        try:
            card = self.rig.card_of(self._name)
            if not card.recalibrates(self._card):
                raise FileError("more than its calibration has changed; restart this expert")
        except FileError as error:
            self.get_logger().error(f"keeps its calibration: {error}")
            return
        self._health_check.recalibrate(card)
        self._cards.publish(String(data=(card_json := card_to_json(card))))
        with self._vitals_lock:
            self._vitals.card_published(card_json, time.monotonic())
        self.get_logger().info("reloaded its calibration")

    def _tick(self) -> None:
        self._beat(tick=True)
        for follower in (*self._inputs, *self._infos):
            follower.follow()
        obstacles = (follower.obstacle for follower in self._inputs)
        self._vitals.obstacles = dict(zip(self._topics, obstacles, strict=True))

    def _work(self) -> None:
        rig, name = self.rig, self._name
        expert = self._expert = open_model(rig.folder_of(name), self._card, rig.placement_of(name))
        for remark in expert.passed_over:
            self.get_logger().warning(remark)
        self.get_logger().info(f"reading {' and '.join(self._topics)} on {expert.network.device}")
        with self._vitals_lock:
            self._vitals.loaded(expert.network.device)
        for frames in self._frames:
            try:
                self._answer(expert, frames)
            except MessageError as error:
                with self._vitals_lock:
                    self._vitals.frame_dropped(time.monotonic(), str(error))
                if not self.stopping.is_set():
                    self.get_logger().warning(f"dropped a frame: {error}", throttle_duration_sec=5)

    def _answer(self, expert: Model, frames: list[CameraMessage]) -> None:
        sampling = bool(self._variances and self._variances.get_subscription_count())
        with self._vitals_lock:
            if sampling != self._sampling:
                self._sampling = sampling
                self._vitals.work_changed()
                self._health_check.forget()
            self._vitals.work_started(time.monotonic())
        images, stamp_ns = self._camera_input.images(frames), frames[0].stamp_ns
        header = messages.header(stamp_ns, frames[0].frame_id)
        infer = partial(expert.infer, sample=sampling)
        health, inference = self._health_check.answer(images, stamp_ns, infer)
        with self._vitals_lock:
            self._vitals.frame_judged(time.monotonic(), stamp_ns, images[0].size, health)
        self._beat(tick=False)
        if inference is None:
            return
        tensor, variance = inference
        if self._variances and variance is not None:
            self._variances.publish(messages.image(variance, VARIANCE_ENCODING, header))
        self._tensors.publish(messages.image(tensor, tensor_encoding(tensor), header))
        if self._colors.get_subscription_count():
            self._show(tensor, images[0].size, header)

    def _show(self, tensor: Tensor, size: Size, header: Header) -> None:
        labels = np.where(has_evidence(tensor), tensor.argmin(axis=2), UNKNOWN).astype(np.uint8)
        colors = resize_nearest(self._palette.colorize(labels), size)
        self._colors.publish(messages.image(colors, "rgb8", header))

    def _beat(self, tick: bool) -> None:
        with self._vitals_lock:
            if beat := self._vitals.news(time.monotonic(), tick):
                self._heartbeats.publish(_status_of(beat))


@lru_cache(1)
def _status_of(beat: Heartbeat) -> bytes:
    """An idle expert repeats itself."""
    level, text = _LEVELS.get(beat.state, Level.ERROR), beat.cause or beat.state
    return bytes(serialize_message(messages.status(beat.name, level, text, heartbeat_values(beat))))


def main() -> None:
    run(ExpertNode)
