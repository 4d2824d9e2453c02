"""The expert node: its cameras in; tensor, card and heartbeat out."""

import threading
import time
from functools import partial

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.experts.heartbeat import HEARTBEAT_PERIOD_S, heartbeat_values
from seg_fusion_ros.experts.intake import Intake
from seg_fusion_ros.experts.lookout import Lookout
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.experts.tensor import VARIANCE_ENCODING, Tensor, has_evidence, tensor_encoding
from seg_fusion_ros.experts.vitals import Vitals
from seg_fusion_ros.fusion.diagnosis import Level
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.names import HEARTBEATS, expert_topic
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.newest import Newest
from seg_fusion_ros.nodes.rig_node import RigNode, run
from seg_fusion_ros.sensors.decoding import decode, intrinsics_from_info
from seg_fusion_ros.sensors.picture import Intrinsics, resize_nearest

_LEVELS = {"ok": Level.OK, "warming up": Level.WARN}


class ExpertNode(RigNode):
    def __init__(self) -> None:
        super().__init__("expert")
        own_name = self.get_name().removeprefix("expert_")
        name = self._name = self.text_parameter("expert", own_name, "Which of the rig's experts.")
        self._card, self._cameras = self.rig.card_of(name), self.rig.cameras_of(name)
        self._palette = palette_of(self._card.classes)
        self._lookout = Lookout(self._card, self.rig.file.experts[name].tolerate)
        self._expert: Expert | None = None
        self._sampling = False
        self._intrinsics: list[Intrinsics | None] = [None] * len(self._cameras)
        settings = self.rig.file.fusion
        self._intake: Intake[Image] = Intake(
            len(self._cameras), settings.max_skew_s, settings.max_wait_s
        )
        self._frames: Newest[list[Image]] = Newest()

        card_json = card_to_json(self._card)
        self._topics = [self.resolve_topic_name(camera.topic) for camera in self._cameras]
        self._vitals = Vitals(name, card_json, self._topics)
        self._vitals_lock = threading.Lock()

        self._tensors = self.create_publisher(
            Image, expert_topic(name, "probabilities"), qos.FRAMES
        )
        self._variances = self._card.dropout and self.create_publisher(
            Image, expert_topic(name, "variance"), qos.FRAMES
        )
        self._colors = self.create_publisher(Image, expert_topic(name, "color"), qos.FRAMES)
        self._heartbeats = self.create_publisher(DiagnosticStatus, HEARTBEATS, qos.HEARTBEAT_OUT)
        cards = self.create_publisher(String, expert_topic(name, "card"), qos.LATCHED)
        cards.publish(String(data=card_json))
        self._inputs = []
        for number, camera in enumerate(self._cameras):
            on_frame, on_info = partial(self._on_frame, number), partial(self._on_info, number)
            self._inputs.append(qos.Follower(self, Image, camera.topic, on_frame))
            if camera.modality == "depth":
                self._inputs.append(qos.Follower(self, CameraInfo, camera.info_topic, on_info))
        self.every(HEARTBEAT_PERIOD_S, self._tick)
        self.start_worker(self._work)

    def wake_workers(self) -> None:
        self._frames.close()
        if self._expert is not None:
            self._expert.network.cancel()

    def _on_frame(self, camera: int, frame: Image) -> None:
        now_s = time.monotonic()
        frames = self._intake.add(camera, messages.stamp_ns(frame), frame, now_s)
        with self._vitals_lock:
            self._vitals.frame_arrived(now_s, camera, frames is not None)
            if frames and self._frames.put(frames):
                self._vitals.frame_skipped()

    def _on_info(self, camera: int, info: CameraInfo) -> None:
        self._intrinsics[camera] = intrinsics_from_info(info)

    def _tick(self) -> None:
        self._beat(tick=True)
        for follower in self._inputs:
            follower.follow()

    def _work(self) -> None:
        rig, name = self.rig, self._name
        threads = rig.file.experts[name].threads
        expert = self._expert = Expert(
            rig.folder_of(name), self._card, rig.device_of(name), threads
        )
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

    def _answer(self, expert: Expert, frames: list[Image]) -> None:
        sampling = bool(self._variances and self._variances.get_subscription_count())
        with self._vitals_lock:
            if sampling != self._sampling:
                self._sampling = sampling
                self._vitals.work_changed()
                self._lookout.forget()
            self._vitals.work_started(time.monotonic())
        modalities = [camera.modality for camera in self._cameras]
        pictures = list(map(decode, frames, modalities, self._intrinsics))
        header, stamp_ns = frames[0].header, messages.stamp_ns(frames[0])
        infer = partial(expert.infer, sample=sampling)
        verdict, inference = self._lookout.answer(pictures, stamp_ns, infer)
        with self._vitals_lock:
            self._vitals.frame_judged(time.monotonic(), stamp_ns, pictures[0].size, verdict)
        self._beat(tick=False)
        if inference is None:
            return
        tensor, variance = inference
        if self._variances and variance is not None:
            self._variances.publish(messages.image(variance, VARIANCE_ENCODING, header))
        self._tensors.publish(messages.image(tensor, tensor_encoding(tensor), header))
        if self._colors.get_subscription_count():
            self._show(tensor, frames[0])

    def _show(self, tensor: Tensor, frame: Image) -> None:
        labels = np.where(has_evidence(tensor), tensor.argmin(axis=2), UNKNOWN).astype(np.uint8)
        colors = resize_nearest(self._palette.colorize(labels), (frame.width, frame.height))
        self._colors.publish(messages.image(colors, "rgb8", frame.header))

    def _beat(self, tick: bool) -> None:
        with self._vitals_lock:
            if beat := self._vitals.news(time.monotonic(), tick):
                level, text = _LEVELS.get(beat.state, Level.ERROR), beat.cause or beat.state
                status = messages.status(beat.name, level, text, heartbeat_values(beat))
                self._heartbeats.publish(status)


def main() -> None:
    run(ExpertNode)


if __name__ == "__main__":
    main()
