import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import CameraInfo
from std_msgs.msg import String

from seg_fusion_ros.experts.card import card_hash
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.nodes import qos
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import CLASSES, bands, write_rig
from support.graph import TIMEOUT_S, Camera, camera_info, pixels_of

TENSORS = "experts/rgb/probabilities"


def test_it_publishes_tensor_card_heartbeat_and_colours(graph, tmp_path):
    graph.start(write_rig(tmp_path, ["rgb"]), fusion=False)
    assert "/rgb/image" in graph.heartbeat("rgb", "no input")["cause"]
    graph.add_cameras("rgb")
    graph.listen(TENSORS)
    graph.listen("experts/rgb/color")
    graph.listen("experts/rgb/card", String, qos.LATCHED)

    tensor = graph.next(TENSORS)
    assert (tensor.encoding, tensor.header.frame_id) == ("8UC3", "camera")
    assert pixels_of(tensor).argmin(axis=2)[0].tolist() == [0, 0, 1, 1, 1, 1, 2, 2]
    text = graph.until(lambda: graph.received["experts/rgb/card"], "the card")[0].data
    classes = json.loads(text)["classes"]
    assert tuple(entry["name"] for entry in classes) == CLASSES
    beat = graph.heartbeat("rgb", "ok")
    assert (beat["card_hash"], beat["source_width"], beat["device"]) == (
        card_hash(text),
        "64",
        "cpu",
    )
    assert int(beat["last_stamp_ns"]) >= header_stamp_ns(tensor)
    assert pixels_of(graph.next("experts/rgb/color"))[47, 63].tolist() == classes[2]["color"]


def test_it_follows_the_reliability_of_the_camera(graph, tmp_path):
    def subscribes(policy):
        found = graph.node.get_subscriptions_info_by_topic("/rgb/image")
        return [entry.qos_profile.reliability for entry in found] == [policy]

    graph.listen(TENSORS)
    graph.start(write_rig(tmp_path, ["rgb"]), fusion=False)
    graph.add_cameras("rgb", reliable=False)
    graph.next(TENSORS, count=3)
    graph.until(lambda: subscribes(ReliabilityPolicy.BEST_EFFORT), "a best-effort subscription")

    old = graph.cameras.pop("rgb")
    graph.heartbeat("rgb", "no input")
    graph.node.destroy_publisher(old.publisher)
    graph.cameras["rgb"] = Camera(graph.node, "rgb", size=(640, 480))
    graph.until(lambda: subscribes(ReliabilityPolicy.RELIABLE), "a reliable subscription")
    graph.next(TENSORS, count=10)


def test_a_hung_inference_shows_and_frames_do_not_queue_behind_it(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.start(write_rig(tmp_path, ["rgb"], hangs=True))
    graph.fuses("rgb")
    graph.cameras["rgb"].pixels = bands()["rgb"] // 8 + 215
    assert int(graph.heartbeat("rgb", "stuck")["skipped_frames"]) >= 3
    graph.diagnosis("fusion", "no live expert", "rgb: stuck")

    process = graph.supervisor.children["expert_rgb"]
    graph.supervisor.stop(["expert_rgb"])
    assert process.returncode == 0


def test_a_malformed_frame_is_dropped_and_named_while_fusion_goes_on(graph, tmp_path):
    graph.add_cameras("rgb", "depth")
    graph.start(write_rig(tmp_path))
    graph.fuses("depth,rgb")
    graph.cameras["depth"].encoding = "32FC1"
    graph.diagnosis("expert_depth", "no input", "step is 128", "need 256")
    graph.fuses("rgb")
    graph.cameras["depth"].pixels = np.full((48, 64), 543, np.float32)
    graph.diagnosis("expert_depth", "blind", "about 543 m", "depth_unit_m")
    graph.cameras["depth"].pixels = bands()["depth"] / np.float32(1000)
    graph.fuses("depth,rgb")


def test_a_blind_expert_names_the_cause_withholds_its_vote_and_returns(graph, tmp_path):
    graph.add_cameras("rgb", "depth")
    graph.listen(TENSORS)
    graph.start(write_rig(tmp_path))
    camera = graph.cameras["rgb"]
    for kind, changes in (("black", {"pixels": 0 * camera.pixels}), ("frozen", {"frozen": True})):
        graph.fuses("depth,rgb")
        vars(camera).update(changes)
        assert graph.heartbeat("rgb", "blind")["cause"].startswith(f"{kind}: ")
        graph.diagnosis("expert_rgb", "blind", kind)
        graph.received[TENSORS].clear()
        graph.fuses("depth")
        assert graph.received[TENSORS] == []
        camera.pixels, camera.frozen = bands()["rgb"], False
    graph.fuses("depth,rgb")


def test_the_depth_expert_takes_the_focal_length_from_camera_info(graph, tmp_path):
    rig = write_rig(tmp_path, ["depth"], reads=0)  # It scores the x of the surface normal.
    graph.add_cameras("depth")
    graph.cameras["depth"].pixels = np.tile(np.linspace(2000, 3000, 64), (48, 1)).astype(np.uint16)
    graph.cameras["depth"].frozen = True
    rig.write_text(rig.read_text().replace("model: depth", "{model: depth, tolerate: [Frozen]}"))
    graph.listen("experts/depth/probabilities")
    graph.start(rig, fusion=False)
    assumed = graph.next("experts/depth/probabilities").data
    infos = graph.node.create_publisher(CameraInfo, "/depth/camera_info", 1)
    info = camera_info((64, 48), 192)
    graph.each_tick.append(lambda _: infos.publish(info))
    assert graph.next("experts/depth/probabilities", lambda tensor: tensor.data != assumed)


def test_changed_weights_end_the_node_with_the_cause_and_no_traceback(tmp_path):
    process = Plan(load_rig(write_rig(tmp_path, ["rgb"]))).expert("rgb")
    (tmp_path / "rgb" / "model.onnx").write_bytes(b"other weights")
    result = subprocess.run(process.command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "card.yaml: weights.sha256: does not match" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(("node", "library"), [(1, "onnxruntime"), (0, "numba")])
def test_a_library_that_does_not_import_is_named_with_the_python_and_the_fix(
    tmp_path, monkeypatch, node, library
):
    (tmp_path / f"{library}.py").write_text(f"raise ImportError('no libcuda', name='{library}')")
    command = Plan(load_rig(write_rig(tmp_path / "rig"))).graph()[node].command
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert f"error: {sys.executable} cannot import {library} (no libcuda); install" in result.stderr
    assert "Traceback" not in result.stderr


def test_nodes_end_under_a_hail_of_signals(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.start(write_rig(tmp_path, ["rgb"]))
    graph.fuses("rgb")
    give_up_s = time.monotonic() + TIMEOUT_S
    for child in graph.supervisor.children.values():
        while child.poll() is None:
            assert time.monotonic() < give_up_s
            child.terminate()
            time.sleep(1e-5)


def test_nodes_on_the_cpu_never_load_torch(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.start(write_rig(tmp_path, ["rgb"]))
    graph.fuses("rgb")
    for process in graph.supervisor.children.values():
        libraries = Path(f"/proc/{process.pid}/maps").read_text()
        assert "librcl" in libraries
        assert "libtorch" not in libraries
