"""A launch_testing test. test_launch.py runs it, confined to this machine."""

import os
import subprocess
import sys
import unittest
from pathlib import Path

import launch_testing
from launch import LaunchDescription
from launch.actions import IncludeLaunchDescription
from launch.launch_description_sources import PythonLaunchDescriptionSource

from seg_fusion_ros.files.folders import share_folder

sys.path.append(str(Path(__file__).parents[1]))
from support.graph import running_graph

ROS2 = [sys.executable, "-c", "import sys, ros2cli.cli; sys.exit(ros2cli.cli.main())"]


def generate_test_description():
    assert os.environ.get("ROS_AUTOMATIC_DISCOVERY_RANGE") == "LOCALHOST", "run it through pytest"
    source = PythonLaunchDescriptionSource(str(share_folder() / "launch" / "fusion.launch.py"))
    arguments = {"demo": "true", "method": "bayes", "rgb_topic": "/front/image"}
    include = IncludeLaunchDescription(source, launch_arguments=arguments.items())
    return LaunchDescription([include, launch_testing.actions.ReadyToTest()])


def param_set(value):
    command = [*ROS2, "param", "set", "--no-daemon", "--spin-time", "3"]
    command += ["/seg_fusion/fusion", "method", value]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return result.stdout + result.stderr


class TestRunning(unittest.TestCase):
    def test_labels_flow_and_ros2_param_set_switches_the_method(self):
        with running_graph() as graph:
            assert graph.fuses("depth,rgb,thermal", "bayes").width == 480
            assert graph.heartbeat("rgb", "ok")["cameras"] == "/front/image"
            assert "successful" in param_set("average")
            assert "'best' is not a method" in param_set("best")
            graph.fuses("depth,rgb,thermal", "average")


@launch_testing.post_shutdown_test()
class TestStopped(unittest.TestCase):
    def test_every_node_ends_cleanly(self, proc_info):
        launch_testing.asserts.assertExitCodes(proc_info)
