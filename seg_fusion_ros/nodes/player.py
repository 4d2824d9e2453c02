"""The player node: publishes the simulator, a data set split or a bag on a rig's camera topics."""

import itertools
import time
from typing import Any

from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.parameter import Parameter
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.data.bags import IMAGE, Recorded, is_bag, read_bag
from seg_fusion_ros.data.playlist import LIGHTS, open_playlist
from seg_fusion_ros.data.sources import SIMULATOR
from seg_fusion_ros.data.split import Sample, label_table
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.names import GROUND_TRUTH, PLAYER_NODE
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.nodes.rig_node import RigNode, run
from seg_fusion_ros.sensors.decoding import encode

FRAME_ID = "camera_color_optical_frame"
_PAUSE_BETWEEN_LAPS_S = 0.1


class PlayerNode(RigNode):
    def __init__(self) -> None:
        super().__init__(PLAYER_NODE)
        self._source = self.text_parameter("source", SIMULATOR, "sim, a split folder or a bag.")
        self.text_parameter("light", LIGHTS[0], f"{', '.join(LIGHTS)}: for sim.", read_only=False)
        rate = ParameterDescriptor(description="0 for the source's default.", read_only=True)
        self._rate_hz = float(self.declare_parameter("rate_hz", 0.0, rate).value or 0)
        self.add_on_set_parameters_callback(_check_light)

        kinds = {GROUND_TRUTH: Image}
        for camera in self.rig.cameras.values():
            kinds |= {camera.topic: Image, camera.info_topic: CameraInfo}
        if self.get_parameter("use_sim_time").value:
            kinds["/clock"] = Clock
        self._outlets: dict[str, Any] = {
            topic: self.create_publisher(kind, topic, qos.FRAMES) for topic, kind in kinds.items()
        }
        self.start_worker(self._play_bag if is_bag(self._source) else self._play_samples)

    def _play_samples(self) -> None:
        playlist = open_playlist(self._source, self.rig)
        rate_hz = self._rate_hz or playlist.rate_hz
        try:
            truth_ids = label_table(self._source, playlist.classes, self.rig.classes(), "the rig")
        except FileError as error:
            self.get_logger().warning(f"publishing no ground truth: {error}")
            truth_ids = None
        due_s = time.monotonic()
        for index in itertools.count():
            light = str(self.get_parameter("light").value)
            try:
                sample = playlist.sample(index, rate_hz, light)
            except FileError as error:
                self.get_logger().warning(f"skipped a frame: {error}")
                sample = Sample({}, None)
            # After a stall, go on from now: catching up would publish a burst.
            due_s = max(due_s + 1 / rate_hz, time.monotonic())
            if self.stopping.wait(due_s - time.monotonic()):
                return
            header = messages.header(time.time_ns(), FRAME_ID)
            self._tell_time(header)
            for camera in self.rig.cameras.values():
                if picture := sample.pictures.get(camera.modality):
                    info = messages.camera_info(picture.size, picture.intrinsics, header)
                    self._outlets[camera.info_topic].publish(info)
                    self._outlets[camera.topic].publish(messages.image(*encode(picture), header))
            if sample.labels is not None and truth_ids is not None:
                truth = messages.image(truth_ids.take(sample.labels), "mono8", header)
                self._outlets[GROUND_TRUTH].publish(truth)

    def _play_bag(self) -> None:
        while not self.stopping.wait(_PAUSE_BETWEEN_LAPS_S):
            origin_s = None
            for recorded in read_bag(self._source, self._outlets):
                origin_s = origin_s or time.monotonic() - recorded.time_ns / 1e9
                if self.stopping.wait(origin_s + recorded.time_ns / 1e9 - time.monotonic()):
                    return
                self._tell_time(messages.header(recorded.time_ns))
                message, outlet = _as_ros_message(recorded), self._outlets[recorded.topic]
                if isinstance(message, outlet.msg_type):
                    outlet.publish(message)

    def _tell_time(self, header: Any) -> None:
        if "/clock" in self._outlets:
            self._outlets["/clock"].publish(Clock(clock=header.stamp))


def _check_light(parameters: "list[Parameter[Any]]") -> SetParametersResult:
    fine = all(p.value in LIGHTS for p in parameters if p.name == "light")
    return SetParametersResult(successful=fine, reason="" if fine else f"light is one of {LIGHTS}")


def _as_ros_message(recorded: Recorded) -> Any:
    source = recorded.message
    header = messages.header(messages.stamp_ns(source), source.header.frame_id)
    if recorded.kind == IMAGE:
        fields = ("height", "width", "encoding", "is_bigendian", "step")
        image = Image(header=header, **{name: getattr(source, name) for name in fields})
        image.data.frombytes(source.data.tobytes())
        return image
    info = CameraInfo(header=header, height=source.height, width=source.width)
    info.distortion_model = source.distortion_model
    for name in "dkrp":  # ROS 1 spells them in capitals.
        setattr(
            info, name, getattr(source, name if hasattr(source, "k") else name.upper()).tolist()
        )
    return info


def main() -> None:
    run(PlayerNode)


if __name__ == "__main__":
    main()
