"""The expert node: one camera in; tensor, card and heartbeat out."""

import threading
import time

import numpy as np
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CameraInfo, Image
from std_msgs.msg import String

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.experts.heartbeat import HEARTBEAT_PERIOD_S, heartbeat_values
from seg_fusion_ros.experts.lookout import Lookout
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.experts.tensor import Tensor, has_evidence, tensor_encoding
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
        self._card, self._camera = self.rig.card_of(name), self.rig.camera_of(name)
        self._palette = palette_of(self._card.classes)
        self._lookout = Lookout(self._card, self.rig.file.experts[name].tolerate)
        self._expert: Expert | None = None
        self._intrinsics: Intrinsics | None = None
        self._frames: Newest[Image] = Newest()

        card_json = card_to_json(self._card)
        self._vitals = Vitals(name, card_json, self.resolve_topic_name(self._camera.topic))
        self._vitals_lock = threading.Lock()

        self._tensors = self.create_publisher(
            Image, expert_topic(name, "probabilities"), qos.FRAMES
        )
        self._colors = self.create_publisher(Image, expert_topic(name, "color"), qos.FRAMES)
        self._heartbeats = self.create_publisher(DiagnosticStatus, HEARTBEATS, qos.HEARTBEAT_OUT)
        cards = self.create_publisher(String, expert_topic(name, "card"), qos.LATCHED)
        cards.publish(String(data=card_json))
        self._inputs = [qos.Follower(self, Image, self._camera.topic, self._on_frame)]
        if self._camera.modality == "depth":
            self._inputs += [qos.Follower(self, CameraInfo, self._camera.info_topic, self._on_info)]
        self.every(HEARTBEAT_PERIOD_S, self._tick)
        self.start_worker(self._work)

    def wake_workers(self) -> None:
        self._frames.close()
        if self._expert is not None:
            self._expert.network.cancel()

    def _on_frame(self, frame: Image) -> None:
        with self._vitals_lock:
            self._vitals.frame_arrived(time.monotonic(), self._frames.put(frame))

    def _on_info(self, info: CameraInfo) -> None:
        self._intrinsics = intrinsics_from_info(info)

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
        self.get_logger().info(f"reading {self._camera.topic} on {expert.network.device}")
        with self._vitals_lock:
            self._vitals.loaded(expert.network.device)
        for frame in self._frames:
            try:
                self._answer(expert, frame)
            except MessageError as error:
                with self._vitals_lock:
                    self._vitals.frame_dropped(time.monotonic(), str(error))
                if not self.stopping.is_set():
                    self.get_logger().warning(f"dropped a frame: {error}", throttle_duration_sec=5)

    def _answer(self, expert: Expert, frame: Image) -> None:
        with self._vitals_lock:
            self._vitals.work_started(time.monotonic())
        picture = decode(frame, self._camera.modality, self._intrinsics)
        stamp_ns = messages.stamp_ns(frame)
        verdict, tensor = self._lookout.answer(picture, stamp_ns, expert.infer)
        with self._vitals_lock:
            self._vitals.frame_judged(time.monotonic(), stamp_ns, picture.size, verdict)
        self._beat(tick=False)
        if tensor is None:
            return
        self._tensors.publish(messages.image(tensor, tensor_encoding(tensor), frame.header))
        if self._colors.get_subscription_count():
            self._show(tensor, frame)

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
