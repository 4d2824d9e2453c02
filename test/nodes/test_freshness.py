"""Late, slow and still cameras, through real nodes."""

import time

import pytest
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import PointCloud2
from std_msgs.msg import Bool

from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.rig import load_rig
from support.builders import bands, edit_rig, write_rig

LOCKS = ("blind", "points/blind")


def start(graph, folder, experts=("rgb", "depth"), use_sim_time=None):
    rig = write_rig(folder, experts)
    edit_rig(rig, rgb={"lens": {"fov_deg": 90}}, depth={"topic": "/depth/image"})
    edit_rig(rig, depth={"aligned_with": "rgb"})
    graph.listen("points", PointCloud2)
    for lock in LOCKS:
        graph.listen(lock, Bool)
    for process in Plan(load_rig(rig), use_sim_time=use_sim_time).graph():
        graph.supervisor.start(process)


def locks_are(graph, closed, count=3):
    for lock in LOCKS:
        graph.next(lock, lambda message: message.data == closed, count)


def drive(graph, *names):
    """Each call shifts these cameras' images, until the returned function is called."""

    def shift(_):
        for name in names:
            graph.cameras[name].pixels = bands(round(40 * time.monotonic()) % 64)[name]

    graph.each_tick.append(shift)
    return lambda: graph.each_tick.remove(shift)


def test_old_labels_flow_but_close_the_locks_and_are_reported(graph, tmp_path):
    graph.add_cameras("rgb", "depth")
    start(graph, tmp_path)
    locks_are(graph, False)
    for late_s, level, cause in ((2, "ERROR", "s old when"), (10**6, "WARN", "set use_sim_time")):
        for camera in graph.cameras.values():
            camera.clock = lambda stamp_ns, late_s=late_s: stamp_ns - late_s * 10**9
        report = graph.diagnosis("fusion", cause, "the locks are closed")
        assert report.level == getattr(report, level)
        locks_are(graph, True)
        graph.fuses("depth,rgb")
    graph.cameras["depth"].clock = lambda stamp_ns: stamp_ns
    graph.fuses("depth")
    locks_are(graph, False)


def test_a_slow_camera_leaves_the_other_its_pace_and_its_share_is_reported(graph, tmp_path):
    graph.add_cameras("depth")
    graph.add_cameras("rgb", every=20)
    start(graph, tmp_path)
    report = graph.diagnosis("expert_rgb", "% of the frames", "frames a second", "max_age_s")
    assert 0 < int(messages.values_of(report)["fused_percent"]) < 60
    graph.fuses("depth,rgb")
    graph.fuses("depth")
    locks_are(graph, False, count=15)


def test_depth_at_2_hz_gives_a_cloud_for_each_image(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.add_cameras("depth", every=10)
    start(graph, tmp_path, ["rgb"])
    graph.next("points", count=4)
    graph.cameras["depth"].on = False
    graph.next("status", lambda one: messages.values_of(one.status[0])["points"] == "none", 3)


@pytest.mark.parametrize("experts", [("rgb", "depth"), ("rgb",)])
def test_a_parked_simulator_without_noise_is_a_still_scene_until_one_camera_moves(
    graph, tmp_path, experts
):
    graph.add_cameras("rgb", "depth")
    for camera in graph.cameras.values():
        camera.frozen = True
    start(graph, tmp_path, experts)
    for moving in ((), ("rgb", "depth")):
        park = drive(graph, *moving)
        graph.next("labels", count=10)
        park()
        graph.next("labels", count=20)
        graph.fuses(",".join(sorted(experts)))
        locks_are(graph, False)
    park = drive(graph, "rgb")
    graph.next("points/blind", lambda lock: lock.data)
    park()
    graph.next("labels", count=20)
    graph.fuses("rgb")
    graph.diagnosis("fusion", "no points")
    if "depth" in experts:
        graph.diagnosis("expert_depth", "blind: frozen", "while rgb moved")


@pytest.mark.parametrize("simulated", [True, False])
def test_cameras_that_stop_together_are_a_still_scene_under_simulated_time(
    graph, tmp_path, simulated
):
    ticks = graph.node.create_publisher(Clock, "/clock", 1)
    graph.each_tick.append(lambda now_ns: ticks.publish(Clock(clock=messages.header(now_ns).stamp)))
    graph.add_cameras("rgb", "depth")
    park = drive(graph, "rgb", "depth")
    start(graph, tmp_path, use_sim_time=simulated)
    graph.fuses("depth,rgb")
    park()
    graph.cameras["depth"].frozen = True
    graph.cameras["rgb"].frozen = not simulated  # A simulator may add noise to one camera only.
    graph.next("blind", count=12)
    locks_are(graph, not simulated)
    if simulated:
        graph.fuses("depth,rgb")
