import importlib.util
import subprocess
import time
from functools import partial

import cv2
import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2
from std_msgs.msg import String

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import card_hash, card_to_json
from seg_fusion_ros.host import has_cuda_driver
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.rviz import config_for
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from seg_fusion_ros.sensors.drawing import notice
from support.builders import card, edit_rig, heartbeat_of, write_rig
from support.graph import camera_info, pixels_of


@pytest.fixture
def fusing(graph, tmp_path):
    graph.add_cameras("rgb", "depth", size=(320, 240))
    graph.start(write_rig(tmp_path, fusion={"device": "auto"}))
    graph.fuses("depth,rgb", "pooled")
    return graph


class Stranger:
    """An expert written from the formats alone. Tests change what it sends."""

    def __init__(self, graph, name):
        self.name, node = name, graph.node
        self._cards = node.create_publisher(String, f"experts/{name}/card", qos.LATCHED)
        self._beats = node.create_publisher(DiagnosticStatus, "heartbeats", 1)
        self._tensors = node.create_publisher(Image, f"experts/{name}/probabilities", 2)
        self.probabilities, self.encoding = np.full((3, 4, 3), 1 / 3, np.float32), "32FC3"
        self.show(card_to_json(card()))
        graph.each_tick.append(self._send)

    def show(self, text):
        self._cards.publish(String(data=text))
        self.values = heartbeat_of(card(), card_hash=card_hash(text))

    def _send(self, stamp_ns):
        self._beats.publish(messages.status(self.name, 0, "", self.values))
        header = messages.header(stamp_ns, "camera")
        self._tensors.publish(messages.image(self.probabilities, self.encoding, header))


def test_the_method_changes_from_the_next_frame_and_a_bad_one_changes_nothing(fusing):
    for method in ("bayes", "average"):
        fusing.node.set_parameter_of("fusion", "method", method)
        first_after = fusing.stamped("status", time.time_ns())
        assert messages.values_of(first_after.status[0])["method"] == method
    with pytest.raises(SetupError, match="'best' is not a method; choose one of average, bayes"):
        fusing.node.set_parameter_of("fusion", "method", "best")
    with pytest.raises(SetupError, match="read-only"):
        fusing.node.set_parameter_of("fusion", "device", "cpu")
    fusing.fuses("depth,rgb", "average")
    fusing.node.set_parameter_of("fusion", "method", "auto")
    fusing.cameras["depth"].on = False
    fusing.fuses("rgb", "rgb alone")
    assert fusing.node.status["setting"] == "auto"


def test_all_outputs_share_the_stamp_size_and_frame_of_the_reference(fusing):
    infos = fusing.node.create_publisher(CameraInfo, "/rgb/camera_info", 1)
    sent = camera_info((320, 240), 320)
    fusing.each_tick.append(lambda _: infos.publish(sent))
    kinds = dict.fromkeys(("confidence", "labels/color", "overlay"), Image)
    kinds |= {"overlay/compressed": CompressedImage, "camera_info": CameraInfo}
    for topic, kind in kinds.items():
        fusing.listen(topic, kind)
    fusing.next("camera_info", lambda info: info.k[0] == 320)

    def one_of_each():
        inboxes = [fusing.received[topic] for topic in ("labels", *kinds)]
        by_stamp = [{header_stamp_ns(m): m for m in inbox} for inbox in inboxes]
        common = set.intersection(*map(set, by_stamp))
        return len(common) > 10 and [inbox[max(common)] for inbox in by_stamp]

    labels, confidence, colors, overlay, jpeg, info = fusing.until(one_of_each, "whole frames")
    for message in (labels, confidence, colors, overlay, info):
        assert (message.width, message.height, message.header.frame_id) == (320, 240, "camera")
    assert (labels.encoding, confidence.encoding, overlay.encoding) == ("mono8", "mono8", "rgb8")
    assert np.median(pixels_of(confidence)) > 200
    chair = np.array(card().classes[2].color)
    assert (pixels_of(colors)[120, 300] == chair).all()
    assert np.allclose(pixels_of(overlay)[120, 300], 0.55 * chair + 0.45 * 230, atol=1)
    unpacked = cv2.imdecode(np.frombuffer(jpeg.data, np.uint8), cv2.IMREAD_COLOR)[:, :, ::-1]
    assert np.allclose(unpacked[120, 300], pixels_of(overlay)[120, 300], atol=6)


def test_diagnostics_give_each_experts_figures_and_the_chosen_device(fusing):
    values = messages.values_of(fusing.diagnosis("expert_depth", "ok"))
    assert {"state", "cause", "latency_ms", "skew_ms", "dropped_messages"} <= values.keys()
    assert float(values["rate_hz"]) > 0
    device = messages.values_of(fusing.diagnosis("fusion", "fusing depth, rgb"))["device"]
    assert has_cuda_driver() or device == "cpu (auto: no NVIDIA GPU answers)"


def test_rviz_displays_match_what_is_published_and_cost_nothing_until_then(graph, tmp_path):
    config = config_for(("rgb", "depth", "thermal"), "/seg_fusion")
    displays = config["Visualization Manager"]["Displays"]
    assert any(d["Enabled"] and d["Topic"]["Value"] == "/seg_fusion/overlay" for d in displays)
    rig = write_rig(tmp_path, ("rgb", "depth", "thermal"))
    edit_rig(rig, rgb={"lens": {"fov_deg": 60}})
    graph.add_cameras("rgb", "depth", "thermal")
    graph.start(rig)
    graph.fuses("depth,rgb,thermal")
    assert [graph.node.count_subscribers(f"/{name}/image") for name in ("rgb", "depth")] == [1, 1]
    kinds = {"rviz_default_plugins/Image": Image, "rviz_default_plugins/PointCloud2": PointCloud2}
    for display in displays:
        topic = display["Topic"]
        profile = QoSProfile(
            depth=topic["Depth"],
            reliability=ReliabilityPolicy[topic["Reliability Policy"].upper().replace(" ", "_")],
            durability=DurabilityPolicy[topic["Durability Policy"].upper().replace(" ", "_")],
        )
        publishers = partial(graph.node.get_publishers_info_by_topic, topic["Value"])
        (offered,) = graph.until(publishers, "its publisher")
        assert offered.qos_profile.reliability == profile.reliability
        assert offered.qos_profile.durability == profile.durability
        graph.listen(topic["Value"], kinds[display["Class"]], profile)
        shown = graph.next(topic["Value"])
        assert (shown.width, shown.height) == (64, 48)
        assert isinstance(shown, PointCloud2) or shown.encoding in ("rgb8", "mono8")
    graph.until(lambda: graph.node.count_subscribers("/rgb/image") == 2, "the overlay's camera")


def test_the_overlay_shows_a_notice_while_there_are_no_labels(fusing):
    def shows_a_chair(overlay):
        return np.allclose(pixels_of(overlay)[120, 300], chair, atol=1)

    chair = 0.55 * np.array(card().classes[2].color) + 0.45 * 230
    fusing.listen("overlay")
    fusing.next("overlay", shows_a_chair)
    images = {name: camera.pixels for name, camera in fusing.cameras.items()}
    for camera in fusing.cameras.values():
        camera.pixels = np.zeros_like(camera.pixels)
    report = fusing.diagnosis("fusion", "no live expert", "depth: blind", "rgb: blind")
    outage, *causes = report.message.split(" | ")
    wanted = notice((320, 240), "No labels", [outage, *causes])
    fusing.next("overlay", lambda overlay: np.array_equal(pixels_of(overlay), wanted))
    fusing.cameras["rgb"].pixels = images["rgb"]
    fusing.next("overlay", shows_a_chair)


def test_a_body_frame_hangs_on_the_cameras_whatever_that_is_called(fusing):
    tf2 = pytest.importorskip("tf2_msgs.msg", reason="needs a full ROS install")
    fusing.listen("/tf_static", tf2.TFMessage, qos.TF_IN)
    (link,) = fusing.next("/tf_static").transforms
    assert (link.header.frame_id, link.child_frame_id) == ("camera", "seg_fusion/labels_link")
    turn = Rotation.from_quat([getattr(link.transform.rotation, axis) for axis in "xyzw"])
    np.testing.assert_allclose(turn.apply([[1, 0, 0], [0, 0, 1]]), [[0, 0, 1], [0, -1, 0]])


def test_bad_messages_are_dropped_and_named_while_fusion_goes_on(fusing):
    stranger = Stranger(fusing, "lidar")
    fusing.fuses("depth,lidar,rgb")

    def is_refused(*phrases):
        fusing.diagnosis("expert_lidar", *phrases)
        fusing.fuses("depth,rgb")

    stranger.probabilities = np.full((3, 4, 3), np.nan, np.float32)
    is_refused("malformed tensor", "NaN")
    stranger.probabilities = np.full((3, 4, 3), 1 / 3, np.float32)
    stranger.show("{not json")
    is_refused("refused", "malformed card")
    stranger.show(card_to_json(card(classes=("floor", "wall", "tree"))))
    is_refused("other classes", "lacks chair", "adds tree")
    stranger.show(card_to_json(card(calibrated=False)))
    is_refused("left out", "seg-fusion calibrate")
    stranger.show(card_to_json(card()))
    stranger.values["state"] = "splendid"
    is_refused("malformed heartbeat", "state")
    stranger.name = "no/such name"
    fusing.diagnosis("fusion", "no/such name", "malformed heartbeat")
    stranger.name, stranger.values["state"] = "lidar", "ok"
    fusing.fuses("depth,lidar,rgb")


def start_alone(rig, *parameters):
    command = [*Plan(load_rig(rig)).fusion().command, *parameters]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.skipif(has_cuda_driver(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_fails_at_start(tmp_path):
    result = start_alone(write_rig(tmp_path), "-p", "device:=cuda")
    assert result.returncode == 2
    assert "error: device is cuda, but no NVIDIA GPU answers" in result.stderr


@pytest.mark.skipif(bool(importlib.util.find_spec("message_filters")), reason="it is installed")
def test_approximate_sync_without_message_filters_names_the_fix(tmp_path):
    result = start_alone(write_rig(tmp_path, fusion={"sync": "approximate"}))
    assert result.returncode == 2
    assert "set fusion.sync to deadline" in result.stderr
