"""The launch file under `ros2 launch`, alone and inside a robot's own launch file."""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import pytest
from diagnostic_msgs.msg import DiagnosticArray

from seg_fusion_ros.files.folders import share_folder
from seg_fusion_ros.nodes import messages
from support.builders import edit_rig, write_rig
from support.graph import Camera

pytest.importorskip("ros2launch", reason="needs a full ROS install")

OURS = share_folder() / "launch" / "fusion.launch.py"
PARENT = """
from launch import LaunchDescription
from launch.actions import *
from launch.event_handlers import OnProcessExit
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import *

def ours(**arguments):
    source = PythonLaunchDescriptionSource({ours!r})
    return IncludeLaunchDescription(source, launch_arguments=arguments.items())

def generate_launch_description():
    return LaunchDescription([ExecuteProcess(cmd=["sleep", "600"]), {actions}])
"""


class Launcher:
    def __init__(self, folder):
        self.folder, self.child = folder, None

    def start(self, file, *arguments):
        main = "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"
        with (self.folder / "launch.log").open("w") as log:
            self.child = subprocess.Popen(
                [sys.executable, "-u", "-c", main, "launch", file, *arguments],
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def start_parent(self, actions, *arguments):
        file = self.folder / "robot.launch.py"
        file.write_text(PARENT.format(ours=str(OURS), actions=actions))
        self.start(file, *arguments)

    @property
    def log(self):
        return (self.folder / "launch.log").read_text()


@pytest.fixture
def launcher(tmp_path):
    launcher = Launcher(tmp_path)
    yield launcher
    with suppress(ProcessLookupError):
        os.killpg(launcher.child.pid, signal.SIGKILL)
    launcher.child.wait()
    print(launcher.log)


def fuses(graph, namespace, experts, method):
    def names_them(report):
        values = messages.values_of(report.status[0])
        return (values["experts"], values["method"]) == (experts, method)

    graph.listen(f"{namespace}/status", DiagnosticArray)
    graph.next(f"{namespace}/status", names_them, count=3)


def test_two_robots_each_have_their_own_cameras_settings_and_labels(graph, launcher, tmp_path):
    rig, file = write_rig(tmp_path, ["rgb"]), tmp_path / "two.yaml"
    edit_rig(rig, rgb={"topic": "rgb/image"})
    file.write_text(f"/**: {{ros__parameters: {{method: average, rig: {rig}}}}}")
    graph.cameras[1] = Camera(graph.node, "rgb", topic="/one/front", size=(64, 48))
    graph.cameras[2] = Camera(graph.node, "rgb", topic="/two/rgb/image", size=(80, 60))
    launcher.start_parent(f"""
        GroupAction([PushRosNamespace("one"), SetRemap("rgb/image", "front"),
                     SetParameter("method", "bayes"), ours(rig="{rig}")]),
        GroupAction([PushRosNamespace("two"), SetParametersFromFile("{file}"), ours()]),
    """)
    for robot, method, width in (("one", "bayes", 64), ("two", "average", 80)):
        fuses(graph, f"/{robot}/seg_fusion", "rgb", method)
        graph.listen(f"/{robot}/seg_fusion/labels")
        assert graph.next(f"/{robot}/seg_fusion/labels").width == width
    assert not graph.received["labels"]


def test_arguments_pass_neither_from_the_parent_nor_to_what_follows(graph, launcher, tmp_path):
    rig, file = write_rig(tmp_path, ["rgb"]), tmp_path / "parameters.yaml"
    file.write_text("/seg_fusion/fusion: {ros__parameters: {method: bayes}}")
    graph.add_cameras("rgb")
    launcher.start_parent(
        f"""
        DeclareLaunchArgument("namespace", default_value=""), DeclareLaunchArgument("device"),
        ours(rig="{rig}", params_file="{file}"),
        DeclareLaunchArgument("respawn", default_value="theirs"),
        LogInfo(msg=["after:", *map(LaunchConfiguration, ["namespace", "device", "respawn"])]),
        """,
        "device:=/dev/video0",
    )
    fuses(graph, "/seg_fusion", "rgb", "bayes")
    assert "after:/dev/video0theirs\n" in launcher.log


@pytest.mark.parametrize(
    ("actions", "said"),
    [
        ('ours(method="best")', "not started: "),
        ('SetParameter("min_confidence", 2.0), ours()', "the other nodes of /seg_fusion stop"),
        ('SetParameter("enabled", "maybe"), ours()', "the other nodes of /seg_fusion go on"),
    ],
)
def test_a_refusal_is_final_and_leaves_the_robot_running(graph, launcher, actions, said):
    later = 'TimerAction(period=4.0, actions=[LogInfo(msg="still running")])'
    refused = f"RegisterEventHandler(OnProcessExit(on_exit=lambda *_: {later}))"
    launcher.start_parent(f'{refused}, ExecuteProcess(cmd=["true"]), {actions}')
    graph.until(lambda: said in launcher.log, "the refusal")
    timers = launcher.log.count("process has finished") + launcher.log.count("process has died")
    graph.until(lambda: launcher.log.count("still running") >= timers, "the time for a restart")
    started = [line.split()[1] for line in launcher.log.splitlines() if "process started" in line]
    assert len(started) == len(set(started))
    assert launcher.child.poll() is None


def test_launched_alone_it_fails_when_the_fusion_node_refuses(launcher, tmp_path):
    file = tmp_path / "parameters.yaml"
    file.write_text("/**: {ros__parameters: {min_confidence: 2.0}}")
    launcher.start(OURS, f"params_file:={file}")
    assert launcher.child.wait(60) == 1
    assert "from 0 to 1" in launcher.log
