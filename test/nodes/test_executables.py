"""The nodes as `ros2 run` starts them: from their scripts, with only ROS's arguments."""

import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from sensor_msgs.msg import CameraInfo

from seg_fusion_ros.launching import NODE_VARIABLES
from seg_fusion_ros.launching.dds import transport_environment
from seg_fusion_ros.launching.plan import Process
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.rig import load_rig
from support.builders import edit_rig, seg_fusion, write_rig
from support.graph import Camera, camera_info


def command(role, *arguments):
    """What the installed script does. test_packaging.py runs the script itself."""
    script = f"from seg_fusion_ros.nodes.__main__ import {role}_node as main; main()"
    return (sys.executable, "-c", script, "--ros-args", *map(str, arguments))


def test_they_take_a_parameter_file_and_remaps_in_a_robots_namespace(graph, tmp_path):
    rig, file = write_rig(tmp_path), tmp_path / "parameters.yaml"
    edit_rig(rig, rgb={"topic": "rgb/image"}, depth={"topic": "depth/image"})
    sections = {"/**": {"rig": str(rig)}, "/**/fusion": {"method": "bayes"}}
    file.write_text(yaml.safe_dump({k: {"ros__parameters": v} for k, v in sections.items()}))
    shared = ["--params-file", file]
    for rule in (
        "__ns:=/bot/seg_fusion",
        "rgb/image:=front/image",
        "labels:=/bot/mask",
        "/diagnostics:=diagnostics",
    ):
        shared += ["-r", rule]
    graph.cameras["rgb"] = Camera(graph.node, "rgb", topic="/bot/front/image")
    graph.cameras["depth"] = Camera(graph.node, "depth", topic="/bot/depth/image")
    infos = graph.node.create_publisher(CameraInfo, "/bot/front/camera_info", qos.LATCHED)
    infos.publish(camera_info((64, 48), 77))
    graph.supervisor.start(Process("fusion", command("fusion", *shared)))
    for name in ("rgb", "depth"):
        graph.supervisor.start(Process(name, command("expert", *shared, "-p", f"expert:={name}")))
    graph.listen("/bot/mask")
    graph.listen("/bot/seg_fusion/status", DiagnosticArray)
    graph.listen("/bot/seg_fusion/camera_info", CameraInfo)

    def is_whole(report):
        values = messages.values_of(report.status[0])
        return (values["experts"], values["method"]) == ("depth,rgb", "bayes")

    graph.next("/bot/seg_fusion/status", is_whole)
    graph.next("/bot/seg_fusion/camera_info", lambda info: info.k[0] == 77)
    assert graph.next("/bot/mask").width == 64
    assert not graph.received["labels"]
    nodes = graph.node.get_node_names_and_namespaces()
    assert sorted(name for name, namespace in nodes if namespace == "/bot/seg_fusion") == [
        "expert_depth",
        "expert_rgb",
        "fusion",
    ]

    doctor = seg_fusion("doctor", rig, "--robot-namespace", "bot")
    assert re.search(r"(?s)topic +/bot/front/image.*running +yes", doctor.stdout), doctor.stdout
    seg_fusion("doctor", "--robot-namespace", "bot", "--out", tmp_path / "new.yaml")
    assert load_rig(tmp_path / "new.yaml").file.cameras["rgb"].topic == "front/image"


def test_they_get_our_environment_but_for_what_the_user_has_set(graph, tmp_path):
    arguments = ("-p", f"rig:={write_rig(tmp_path)}", "-p", "expert:=rgb")
    own = {"OMP_NUM_THREADS": "3"}
    graph.supervisor.start(Process("rgb", command("expert", *arguments), own))
    graph.heartbeat("rgb", "no input")
    environment = psutil.Process(graph.supervisor.children["rgb"].pid).environ()
    assert (NODE_VARIABLES | transport_environment() | own).items() <= environment.items()


@pytest.mark.parametrize(
    ("role", "arguments", "cause"),
    [
        ("fusion", ["-p", "method:=best"], "choose one of"),
        ("fusion", ["-p", "min_confidence:=2"], "from 0 to 1"),
        ("fusion", ["-p", "rig:=5"], "bad parameter"),
        ("fusion", ["--params-file", Path(__file__)], "ROS refuses"),
        ("expert", ["-p", "expert:=lidar"], "lidar"),
        ("expert", [], "rgb, depth"),
    ],
)
def test_they_refuse_bad_settings_with_the_cause(role, arguments, cause):
    result = subprocess.run(command(role, *arguments), capture_output=True, text=True, timeout=60)
    assert (result.returncode, "Traceback" in result.stderr) == (2, False)
    assert cause in result.stderr


def test_the_simulator_does_not_play_beside_a_real_camera(graph):
    graph.cameras["real"] = Camera(graph.node, "rgb", topic="/camera/camera/color/image_raw")
    result = seg_fusion("play", "sim", "--rig", "sim")
    assert result.returncode == 2
    assert "publishes /camera/camera/color/image_raw, so the simulator does not" in result.stderr
