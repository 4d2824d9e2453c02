"""Real processes behind cameras that differ in type, place and clock."""

import os
import time
from dataclasses import replace

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticArray
from rclpy.qos import QoSProfile
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, CompressedImage
from std_msgs.msg import String

from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.names import TF_MESSAGE
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.recording.messages import ROS2, make
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support import forms
from support.builders import bands, edit_rig, transform, write_rig
from support.graph import camera_info, pixels_of

LABELS = bands()["labels"]


def is_right(labels):
    return (pixels_of(labels)[2::5, 2::5] == LABELS).mean() > 0.9


def noisy(modality, stamp_ns):
    pixels = bands(size=(320, 240) if modality == "rgb" else (64, 48))[modality]
    pixels[24, 30] += stamp_ns // 1000 % 7
    return pixels


def test_each_cameras_type_is_found_from_its_topic_even_when_it_changes(graph, tmp_path):
    stereo = pytest.importorskip("stereo_msgs.msg", reason="needs stereo_msgs")

    def as_compressed(form):
        return CompressedImage, lambda stamp_ns: CompressedImage(**vars(form(stamp_ns)))

    def disparity(stamp_ns):
        pixels = np.float32(8000 / noisy("depth", stamp_ns))
        image = messages.image(pixels, "32FC1", messages.header(stamp_ns))
        return stereo.DisparityImage(image=image, f=64.0, t=0.125)

    def publishing(topic, kind, build):
        publisher = graph.node.create_publisher(kind, topic, 2)

        def send(stamp_ns):
            message = build(stamp_ns)
            message.header = messages.header(stamp_ns, "camera")
            publisher.publish(message)

        graph.each_tick.append(send)
        return publisher

    def withdraw(publisher):
        graph.each_tick.pop()
        graph.heartbeat("depth", "no input")
        graph.node.destroy_publisher(publisher)

    graph.start(write_rig(tmp_path))
    graph.listen("overlay")
    publishing("/rgb/image", *as_compressed(lambda at: forms.image_file("png", noisy("rgb", at))))
    wrong = graph.node.create_publisher(String, "/depth/image", 1)
    graph.diagnosis("expert_depth", "no input", "/depth/image is a std_msgs/msg/String")
    graph.node.destroy_publisher(wrong)
    rvl = "16UC1; compressedDepth rvl"
    first = publishing(
        "/depth/image", *as_compressed(lambda at: forms.compressed_depth(rvl, noisy("depth", at)))
    )
    assert is_right(graph.fuses("depth,rgb"))
    graph.next("overlay", lambda overlay: pixels_of(overlay)[120, 300].min() > 100)
    withdraw(first)
    publishing("/depth/image", stereo.DisparityImage, disparity)
    graph.fuses("depth,rgb")
    graph.supervisor.kill("expert_rgb")
    assert is_right(graph.fuses("depth"))


def mount_thermal_apart(graph):
    """At 3 m, its image lies eight pixels to the left of the others'."""
    graph.add_cameras("rgb", "depth", "thermal")
    graph.cameras["thermal"].frame_id, graph.cameras["thermal"].pixels = "ir", bands(-8)["thermal"]
    graph.cameras["depth"].pixels = np.full((48, 64), 3000, np.uint16)
    return [
        graph.node.create_publisher(CameraInfo, f"/{name}/camera_info", qos.LATCHED)
        for name in graph.cameras
    ]


def labels_by_thermal_alone(graph):
    graph.supervisor.kill("expert_rgb")
    labels = graph.fuses("thermal")
    assert labels.header.frame_id == "camera"
    return pixels_of(labels)[24]


def test_a_mounted_camera_joins_once_its_lens_is_known_and_is_warped_by_depth(graph, tmp_path):
    rig = write_rig(tmp_path, ["rgb", "thermal"], {"plane_distance_m": 1000})
    edit_rig(
        rig,
        thermal={"mount": {"parent": "rgb", "xyz_m": [0.375, 0, 0]}},
        depth={"topic": "/depth/image"},
    )
    infos = mount_thermal_apart(graph)
    graph.listen("camera_info", CameraInfo)
    graph.start(rig)
    graph.diagnosis("expert_thermal", "left out", "/thermal/camera_info has not come", "align")
    graph.fuses("rgb")
    for publisher in infos:
        publisher.publish(camera_info((64, 48), 64))  # Once only.
    graph.until(lambda: graph.node.status.get("registration") == "depth", "depth in use")
    graph.fuses("rgb,thermal")
    assert labels_by_thermal_alone(graph).tolist() == pytest.approx(
        [255] * 8 + LABELS[0, 8:].tolist(), abs=1
    )
    assert graph.next("camera_info").k[0] == 64
    graph.cameras["depth"].on = False
    graph.until(lambda: graph.node.status["registration"] == "plane at 1000 m", "the plane")
    assert 255 not in pixels_of(graph.fuses("thermal"))[24]


def test_static_transforms_place_a_camera(graph, tmp_path):
    tf2 = pytest.importorskip("tf2_msgs.msg", reason="needs a full ROS install")
    for publisher in mount_thermal_apart(graph):
        publisher.publish(camera_info((64, 48), 64))
    for entry in (transform("base", "camera", (1, 0, 0)), transform("base", "ir", (1.375, 0, 0))):
        publisher = graph.node.create_publisher(tf2.TFMessage, "/tf_static", qos.LATCHED)
        publisher.publish(bytes(ROS2.serialize_cdr(make(TF_MESSAGE, [entry]), TF_MESSAGE)))
    graph.start(write_rig(tmp_path, ["rgb", "thermal"], {"plane_distance_m": 3}))
    graph.fuses("rgb,thermal")
    assert labels_by_thermal_alone(graph).tolist() == pytest.approx(
        [255] * 8 + LABELS[0, 8:].tolist(), abs=1
    )


def test_a_static_transform_tells_an_expert_that_its_cameras_show_one_view(graph, tmp_path):
    tf2 = pytest.importorskip("tf2_msgs.msg", reason="needs a full ROS install")
    for publisher in mount_thermal_apart(graph):
        publisher.publish(camera_info((64, 48), 64))
    graph.start(write_rig(tmp_path, ["rgb", "thermal"], pair=True), ["both"])
    graph.diagnosis("expert_both", "views are not known to be the same")
    publisher = graph.node.create_publisher(tf2.TFMessage, "/tf_static", qos.LATCHED)
    entries = [transform("camera", "ir", (0, 0, 0))]
    publisher.publish(bytes(ROS2.serialize_cdr(make(TF_MESSAGE, entries), TF_MESSAGE)))
    graph.fuses("both")


def test_zero_stamps_a_corrected_offset_and_a_wild_stamp(graph, tmp_path):
    rig = write_rig(tmp_path, ["rgb", "depth", "thermal"])
    edit_rig(rig, depth={"time_offset_s": 0.45})
    graph.add_cameras("rgb", "depth", "thermal")
    graph.cameras["depth"].clock = lambda stamp_ns: stamp_ns - 450_000_000
    graph.cameras["thermal"].clock = lambda _: 0
    graph.start(rig)
    graph.fuses("depth,rgb,thermal")
    graph.diagnosis("expert_thermal", "ok", "no stamps, so their arrival times are used")

    wild = [(2**31 - 1) * 10**9]
    graph.cameras["rgb"].clock = lambda stamp_ns: wild.pop() if wild else stamp_ns
    graph.diagnosis("expert_rgb", "stamp was out of order")
    graph.fuses("depth,rgb,thermal")
    assert max(map(header_stamp_ns, graph.received["labels"])) < time.time_ns()

    graph.cameras["depth"].clock = lambda stamp_ns: stamp_ns - 2_000_000_000
    graph.diagnosis("expert_depth", "ok: not fused", "cameras.depth.time_offset_s: ")
    graph.fuses("rgb,thermal")


def test_simulated_time_that_loops_and_pauses(graph, tmp_path):
    clock, now_ns, step_ns = graph.node.create_publisher(Clock, "/clock", 1), [10**10], [10**8]
    graph.period_s = 0.1
    graph.add_cameras("rgb", "depth", size=(320, 240))
    for camera in graph.cameras.values():
        camera.clock = lambda _: now_ns[0]

    def advance(_):
        now_ns[0] = 10**10 + (now_ns[0] + step_ns[0]) % (2 * 10**9)
        clock.publish(Clock(clock=messages.header(now_ns[0]).stamp))

    for process in Plan(load_rig(write_rig(tmp_path)), use_sim_time=True).graph():
        graph.supervisor.start(process)
    graph.diagnosis("fusion", "nothing publishes /clock")
    graph.each_tick.append(advance)
    graph.fuses("depth,rgb")
    lap = [(10**10 + n * 10**8, "depth,rgb") for n in range(20)]

    def a_whole_lap():
        sent = [
            (header_stamp_ns(r), messages.values_of(r.status[0])["experts"])
            for r in graph.received["status"]
        ]
        return any(sent[start : start + 20] == lap for start in range(1, len(sent)))

    graph.until(a_whole_lap, "every frame of a later lap")
    for on in (False, True):
        step_ns[0] = on * 10**8
        for camera in graph.cameras.values():
            camera.on = on
        graph.diagnosis("fusion", "fusing depth, rgb" if on else "no live expert")
    assert is_right(graph.fuses("depth,rgb"))


def test_rigs_in_two_namespaces_stay_apart_and_twins_in_one_are_both_set_aside(graph, tmp_path):
    rig = write_rig(tmp_path)
    graph.add_cameras("rgb", "depth")
    graph.listen("/other/status", DiagnosticArray)
    graph.start(rig)
    with Supervisor() as elsewhere:
        for process in Plan(load_rig(rig), namespace="/other").graph(["depth"]):
            elsewhere.start(process)
        graph.fuses("depth,rgb")
        graph.next("/other/status", count=10)
        graph.fuses("depth,rgb")
        assert {
            messages.values_of(r.status[0])["experts"] for r in graph.received["/other/status"]
        } == {"depth"}
    graph.supervisor.start(replace(Plan(load_rig(rig)).expert("depth"), name="twin"))
    graph.diagnosis("expert_depth", "duplicate", "two experts use this name")
    graph.fuses("rgb")
    graph.supervisor.kill("expert_depth")
    graph.fuses("depth,rgb")


def test_nodes_start_beside_a_broken_cv_bridge_and_log_a_qos_mismatch(
    graph, tmp_path, monkeypatch, capfd
):
    (tmp_path / "cv_bridge.py").write_text("raise SystemExit('built for NumPy 1')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    graph.add_cameras("rgb")
    graph.start(write_rig(tmp_path, ["rgb"]))
    graph.fuses("rgb")
    graph.listen("confidence", profile=QoSProfile(depth=1, durability=qos.LATCHED.durability))
    log = []

    def logged():
        log.extend(capfd.readouterr().err.splitlines())
        return any(
            all(word in line for word in ("seg_fusion.fusion", "confidence", "DURABILITY"))
            for line in log
        )

    graph.until(logged, "the mismatch in the fusion node's log")
