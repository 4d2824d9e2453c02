"""The expert node: camera frames in; tensor, card and heartbeat out."""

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
from std_msgs.msg import Empty, String

from seg_fusion_ros.errors import FileError, MessageError, SetupError
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.camera_input import CameraFrame, StampMatcher, needed_info_topics
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.experts.health_check import Clock
from seg_fusion_ros.experts.heartbeat import HEARTBEAT_PERIOD_S, Heartbeat, Level, heartbeat_values
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.pipeline import ExpertOutput, ExpertPipeline
from seg_fusion_ros.experts.status import ExpertStatus
from seg_fusion_ros.experts.tensor import VARIANCE_ENCODING, has_evidence, tensor_encoding
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.names import CAMERA_INFO, HEARTBEATS, RELOADS, expert_node, expert_topic
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.base import LatestQueue, RigNode, boolean, parameter_in_arguments, run
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.image import resize_nearest

_LEVELS = {"ok": Level.OK, "off": Level.OK, "warming up": Level.WARN}


class ExpertNode(RigNode):
    """Subscriptions run on the main thread, and the pipeline on a worker that takes the newest."""

    def __init__(self) -> None:
        given = re.fullmatch(r"(?a)\w{1,64}", parameter_in_arguments("expert", sys.argv))
        super().__init__(expert_node(given[0]) if given else "expert")
        own_name = self.get_name().removeprefix("expert_")
        name = self.text_parameter("expert", own_name, "Which of the rig's experts.")
        if name not in (choices := self.rig.expert_names):
            raise SetupError(
                f"{self.rig.path} has no expert {name!r:.80}; "
                f"set the parameter expert to one of {', '.join(choices)}"
            )
        self._config, self._geometry = self.rig.config_of(name), self.rig.geometry()
        self._model: Model | None = None
        self._frames: LatestQueue[list[CameraFrame]] = LatestQueue()
        self._reloads: LatestQueue[Empty] = LatestQueue()
        card_json = card_to_json(self._config.card)
        self._status = ExpertStatus(name, card_json, self._config.cameras)
        self._status_lock = threading.Lock()

        self._advertise(name)
        self._cards.publish(String(data=card_json))
        self.control("enabled", self._new_enabled, True, "Whether it runs its network.")
        self._subscribe()
        self.loop.every(HEARTBEAT_PERIOD_S, self._tick)
        self.start_worker(self._work)

    def _on_frame(self, camera: int, message: Any) -> None:
        frame, now_s = (
            CameraFrame(self._config.cameras[camera], message, self.clock_ns()),
            time.monotonic(),
        )
        frames = self._matcher.add(camera, frame.stamp_ns, frame, now_s)
        with self._status_lock:
            self._status.frame_arrived(now_s, camera, frames is not None)
            if frames:
                stamped = all(header_stamp_ns(frame.message) for frame in frames)
                self._status.frames_matched(frames[0].frame_id, stamped)
                if self._status.enabled and self._frames.put(frames):
                    self._status.frame_skipped()

    def _work(self) -> None:
        pipeline = self._load()
        self.start_worker(partial(self._serve_reloads, pipeline))
        for frames in self._frames:
            try:
                self._publish(self._process(pipeline, frames))
            except MessageError as error:
                with self._status_lock:
                    self._status.frame_dropped(time.monotonic(), str(error))
                if not self.stopping.is_set():
                    self.get_logger().warning(f"dropped a frame: {error}", throttle_duration_sec=5)

    def _process(self, pipeline: ExpertPipeline, frames: list[CameraFrame]) -> ExpertOutput:
        sample = bool(self._variances and self._variances.get_subscription_count())
        with self._status_lock:
            if sample != pipeline.sample_dropout:
                self._status.work_changed()
            self._status.work_started(time.monotonic())
        pipeline.sample_dropout = sample
        output = pipeline.process(frames)
        with self._status_lock:
            self._status.frame_processed(time.monotonic(), output)
        return output

    def _publish(self, output: ExpertOutput) -> None:
        self._send_heartbeat(periodic=False)
        if (tensor := output.tensor) is None:
            return
        header = messages.header(output.stamp_ns, output.view.frame_id)
        if self._variances and output.variance is not None:
            self._variances.publish(messages.image(output.variance, VARIANCE_ENCODING, header))
        self._tensors.publish(messages.image(tensor, tensor_encoding(tensor), header))
        if self._colors.get_subscription_count():
            # A tensor holds -16 ln p, so its lowest value marks the most probable class.
            labels = np.where(has_evidence(tensor), tensor.argmin(axis=2), UNKNOWN).astype(np.uint8)
            colors = resize_nearest(self._palette.colorize(labels), output.view.size)
            self._colors.publish(messages.image(colors, "rgb8", header))

    def wake_workers(self) -> None:
        self._frames.close()
        self._reloads.close()
        if self._model is not None:
            self._model.network.cancel()

    def _advertise(self, name: str) -> None:
        def images(leaf: str) -> Any:
            return self.create_publisher(Image, expert_topic(name, leaf), qos.FRAMES)

        self._tensors, self._colors = images("probabilities"), images("color")
        self._variances = images("variance") if self._config.card.dropout else None
        self._palette = palette_of(self._config.card.classes)
        self._heartbeats = self.create_publisher(DiagnosticStatus, HEARTBEATS, qos.HEARTBEAT_OUT)
        self._cards = self.create_publisher(String, expert_topic(name, "card"), qos.LATCHED)

    def _subscribe(self) -> None:
        cameras, settings = self._config.cameras, self.rig.file.fusion
        self._matcher = StampMatcher[CameraFrame](
            len(cameras), settings.max_skew_s, settings.max_wait_s
        )
        self.create_subscription(Empty, RELOADS, self._reloads.put, 1)
        self._topics = [camera.topic for camera in cameras]
        self._cameras = [
            qos.subscribe_to_camera(self, topic, partial(self._on_frame, number))
            for number, topic in enumerate(self._topics)
        ]
        self._infos = [
            qos.AdaptiveSubscription(
                self, [CAMERA_INFO], topic, partial(self._geometry.on_info, topic)
            )
            for topic in needed_info_topics(cameras, self._geometry)
        ]
        if len(cameras) > 1:  # A transform may be what says that they show one view.
            self.subscribe_to_transforms(self._geometry)

    def _load(self) -> ExpertPipeline:
        config = self._config
        model = self._model = open_model(config.folder, config.card, config.placement)
        for remark in model.skipped_backends:
            self.get_logger().warning(remark)
        self.get_logger().info(f"reading {' and '.join(self._topics)} on {model.network.device}")
        with self._status_lock:
            self._status.loaded(model.network.device)
        clock: Clock = "simulated" if self.get_parameter("use_sim_time").value else "real"
        return ExpertPipeline(config, model, self._geometry, clock)

    def _tick(self) -> None:
        self._send_heartbeat(periodic=True)
        for subscription in (*self._cameras, *self._infos):
            subscription.update()
        problems = (subscription.problem for subscription in self._cameras)
        self._status.subscription_problems = dict(zip(self._topics, problems, strict=True))

    def _send_heartbeat(self, periodic: bool) -> None:
        with self._status_lock:
            if beat := self._status.take_heartbeat(time.monotonic(), periodic):
                self._heartbeats.publish(_serialised(beat))

    def _new_enabled(self, value: object) -> Callable[[], None]:
        enabled = boolean("enabled", value)

        def change() -> None:
            with self._status_lock:
                self._status.set_enabled(enabled)
            self._send_heartbeat(periodic=False)

        return change

    def _serve_reloads(self, pipeline: ExpertPipeline) -> None:
        """On its own thread, since reading a card of many classes would delay the heartbeat."""
        for _ in self._reloads:
            try:
                card = self.rig.card_of(self._config.name)
                if not card.recalibrates(self._config.card):
                    raise FileError("more than its calibration has changed; restart this expert")
            except FileError as error:
                self.get_logger().error(f"keeps its calibration: {error}")
                continue
            pipeline.health_check.recalibrate(card)
            self._cards.publish(String(data=(card_json := card_to_json(card))))
            with self._status_lock:
                self._status.card_published(card_json, time.monotonic())
            self.get_logger().info("reloaded its calibration")


@lru_cache(1)
def _serialised(beat: Heartbeat) -> bytes:
    """Cached, since an idle expert sends the same heartbeat again and again."""
    level, text = _LEVELS.get(beat.state, Level.ERROR), beat.cause or beat.state
    return bytes(serialize_message(messages.status(beat.name, level, text, heartbeat_values(beat))))


def main() -> None:
    run(ExpertNode)
