"""Real processes over real DDS, while experts and cameras fail and return."""

import signal

import pytest
from diagnostic_msgs.msg import DiagnosticStatus

from seg_fusion_ros.nodes import messages
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import bands, write_rig
from support.graph import pixels_of


def is_right(labels):
    return (pixels_of(labels) == bands()["labels"]).mean() > 0.9


@pytest.mark.parametrize(("victim", "survivor"), [("rgb", "depth"), ("depth", "rgb")])
def test_labels_flow_through_every_kind_of_death_and_the_expert_rejoins(
    graph, tmp_path, victim, survivor
):
    rig, node = write_rig(tmp_path), f"expert_{victim}"
    graph.add_cameras("rgb", "depth")
    graph.start(rig)
    assert is_right(graph.fuses("depth,rgb"))

    graph.supervisor.kill(node)
    assert is_right(graph.fuses(survivor))
    graph.diagnosis(node, "dead", "no heartbeat")
    graph.start(rig, [victim], fusion=False)
    graph.fuses("depth,rgb")

    graph.supervisor.children[node].send_signal(signal.SIGSTOP)
    graph.diagnosis(node, "dead")
    assert is_right(graph.fuses(survivor))
    graph.supervisor.children[node].send_signal(signal.SIGCONT)
    graph.fuses("depth,rgb")

    graph.cameras[victim].on = False
    graph.diagnosis(node, "no input", f"/{victim}/image")
    assert is_right(graph.fuses(survivor))
    graph.cameras[victim].on = True
    graph.fuses("depth,rgb")

    stamps = [header_stamp_ns(labels) for labels in graph.received["labels"]]
    assert stamps == sorted(set(stamps))


def test_experts_that_ran_first_are_found_and_found_again_after_a_restart(graph, tmp_path):
    rig = write_rig(tmp_path)
    graph.add_cameras("rgb", "depth")
    graph.start(rig, fusion=False)
    graph.heartbeat("rgb", "ok")
    graph.heartbeat("depth", "ok")
    graph.start(rig, experts=[])
    graph.fuses("depth,rgb")

    graph.supervisor.kill("fusion")
    graph.node.observe(0.3)  # Take in what it had sent.
    graph.start(rig, experts=[])
    assert is_right(graph.fuses("depth,rgb"))


def test_an_expert_outside_the_rig_joins_and_a_slow_camera_does_not_set_the_pace(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.add_cameras("thermal", every=3, size=(32, 24))
    graph.start(write_rig(tmp_path / "known", ["rgb"]))
    graph.fuses("rgb")
    graph.start(write_rig(tmp_path / "new", ["thermal"]), fusion=False)
    assert is_right(graph.fuses("rgb,thermal"))

    graph.listen("experts/thermal/probabilities")
    graph.next("experts/thermal/probabilities")
    graph.received["status"].clear()
    graph.next("experts/thermal/probabilities", count=10)
    reports = [messages.values_of(report.status[0]) for report in graph.received["status"]]
    skews_ms = [float(one["skew_ms"]) for one in reports if one["experts"] == "rgb,thermal"]
    assert len(skews_ms) > 15
    assert min(skews_ms) == 0 < max(skews_ms)  # Thermal's last tensor serves between its frames.


def test_with_no_live_expert_there_are_no_labels_and_the_diagnostics_say_why(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.start(write_rig(tmp_path), ["rgb"])
    graph.fuses("rgb")
    graph.cameras["rgb"].on = False
    why = ("no live expert", "rgb: no input", "depth: absent")
    assert graph.diagnosis("fusion", *why).level == DiagnosticStatus.ERROR
    graph.received["labels"].clear()
    graph.next("/diagnostics", count=2)
    assert graph.received["labels"] == []


def test_size_and_frame_stay_when_the_reference_dies(graph, tmp_path):
    rig = write_rig(tmp_path)
    rig.write_text(
        rig.read_text().replace("topic: /depth/image", "{topic: /depth/image, aligned_with: rgb}")
    )
    graph.add_cameras("rgb", size=(128, 96))
    graph.add_cameras("depth")
    graph.cameras["rgb"].frame_id, graph.cameras["depth"].frame_id = "rgb_frame", "depth_frame"
    graph.start(rig, ["depth"])
    stand_in = graph.fuses("depth")
    assert (stand_in.width, stand_in.header.frame_id) == (64, "depth_frame")
    graph.start(rig, ["rgb"], fusion=False)
    graph.fuses("depth,rgb")
    graph.supervisor.kill("expert_rgb")
    labels = graph.fuses("depth")
    assert (labels.width, labels.height, labels.header.frame_id) == (128, 96, "rgb_frame")


def test_approximate_sync_follows_the_live_set(graph, tmp_path):
    pytest.importorskip("message_filters", reason="needs a full ROS install")
    rig = write_rig(tmp_path, fusion={"sync": "approximate"})
    graph.add_cameras("rgb", "depth")
    graph.start(rig)
    assert is_right(graph.fuses("depth,rgb"))
    graph.supervisor.kill("expert_rgb")
    assert is_right(graph.fuses("depth"))
    graph.start(rig, ["rgb"], fusion=False)
    graph.fuses("depth,rgb")
