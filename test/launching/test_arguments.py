"""What the launch arguments start. These tests need no `launch` package."""

import os
from pathlib import Path

import pytest
import yaml

from seg_fusion_ros.devices import has_cuda_driver
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching import ARGUMENTS, launch_processes
from support.builders import write_rig


def processes(**arguments):
    defaults = {name: default for name, (default, _) in ARGUMENTS.items()}
    return {process.name: process for process in launch_processes(defaults | arguments)}


def test_the_public_arguments_exist_and_are_described():
    public = "rig method device rviz demo bag namespace use_sim_time respawn"
    assert set(ARGUMENTS) == {*public.split(), "rgb_topic", "depth_topic", "thermal_topic"}
    assert all(len(description) > 20 for _, description in ARGUMENTS.values())


def test_the_default_is_the_indoor_rig_with_respawn():
    started = processes()
    assert list(started) == ["fusion", "expert_rgb", "expert_depth"]
    assert all(process.respawn for process in started.values())
    assert not processes(respawn="False")["fusion"].respawn


def test_the_demo_plays_the_simulator_on_this_machine_only():
    started = processes(demo="true")
    assert {"player", "expert_thermal"} <= started.keys()
    for process in started.values():
        assert process.environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


def test_a_users_own_environment_is_left_alone(monkeypatch):
    assert {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"} <= processes()[
        "fusion"
    ].environment.keys()
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", "1")
    ours = [value for value in processes()["fusion"].environment.values() if os.path.isfile(value)]
    assert len(ours) == (os.environ.get("ROS_DISTRO") != "humble")
    monkeypatch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", "mine.xml")
    assert processes()["fusion"].environment.keys() <= {
        "OPENBLAS_NUM_THREADS",
        "MALLOC_MMAP_THRESHOLD_",
    }


def test_rviz_follows_the_namespace(tmp_path, monkeypatch):
    (tmp_path / "rviz2").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    command = processes(rviz="true", namespace="robot1/")["rviz2"].command
    for topic in ("overlay", "points", "experts/rgb/color"):
        assert f"/seg_fusion/{topic}:=/robot1/{topic}" in command
    assert os.path.isfile(command[command.index("-d") + 1])


def test_rviz_has_a_display_for_an_expert_of_any_name(tmp_path, monkeypatch):
    (tmp_path / "rviz2").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    rig = write_rig(tmp_path / "rig", pair=True)
    command = processes(rviz="true", rig=str(rig), namespace="robot1")["rviz2"].command
    config = yaml.safe_load(Path(command[command.index("-d") + 1]).read_text())
    shown = {d["Name"]: d["Topic"]["Value"] for d in config["Visualization Manager"]["Displays"]}
    assert shown["Expert both"] == "/seg_fusion/experts/both/color"
    assert f"{shown['Expert both']}:=/robot1/experts/both/color" in command


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rviz": "maybe"}, "rviz: .*use true or false"),
        ({"method": "best"}, "choose one of"),
        ({"demo": "true", "bag": "drive"}, "choose one"),
        ({"bag": "~nobody/drive"}, "is no bag folder"),
        ({"thermal_topic": "/ir"}, "has 0 thermal cameras"),
        pytest.param(
            {"device": "cuda"},
            "no NVIDIA GPU",
            marks=pytest.mark.skipif(has_cuda_driver(), reason="needs a machine without a GPU"),
        ),
    ],
)
def test_a_bad_argument_stops_before_anything_starts(arguments, message):
    with pytest.raises(SetupError, match=message):
        processes(**arguments)


@pytest.mark.skipif(os.environ.get("ROS_DISTRO") == "humble", reason="Humble gets no profile")
def test_only_picture_senders_on_one_machine_get_shared_memory(monkeypatch):
    def with_segments(**arguments):
        return {
            name
            for name, process in processes(**arguments).items()
            for value in process.environment.values()
            if value.endswith(".xml") and "segment_size" in Path(value).read_text()
        }

    assert with_segments() == {"fusion"}
    monkeypatch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET")  # Nothing is started.
    assert with_segments() == set()
    assert with_segments(demo="true") == {"fusion", "player"}
