"""What the launch arguments start. These tests need no `launch` package."""

import os
from pathlib import Path

import pytest
import yaml

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.folders import share_folder
from seg_fusion_ros.host import has_cuda_driver
from seg_fusion_ros.launching.arguments import ARGUMENTS, EnclosingLaunch, plan_launch
from support.builders import write_rig


def processes(parent=None, **arguments):
    return {one.name: one for one in plan_launch(arguments, parent or EnclosingLaunch()).processes}


def parameter_file(path, node="/**", **parameters):
    path.write_text(yaml.safe_dump({node: {"ros__parameters": parameters}}))
    return str(path)


@pytest.fixture
def rviz_config(tmp_path, monkeypatch):
    """The file that RViz is given under these arguments."""
    (tmp_path / "rviz2").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    return lambda *parent, **arguments: Path(
        processes(*parent, rviz="true", **arguments)["seg_fusion_rviz"].program[-1]
    )


def test_the_public_arguments_exist_and_are_described():
    public = "rig method device params_file rviz demo bag namespace use_sim_time respawn"
    assert set(ARGUMENTS) == {*public.split(), "rgb_topic", "depth_topic", "thermal_topic"}
    assert all(len(description) > 20 for _, description in ARGUMENTS.values())


def test_the_default_is_the_indoor_rig_with_respawn():
    started = processes()
    assert list(started) == ["fusion", "expert_rgb", "expert_depth"]
    assert {(one.respawn, one.namespace) for one in started.values()} == {(True, "/seg_fusion")}
    assert not processes(respawn="False")["fusion"].respawn


@pytest.mark.parametrize(
    ("middleware", "used"),
    [("rmw_zenoh_cpp", "rmw_fastrtps_cpp"), ("rmw_cyclonedds_cpp", "rmw_cyclonedds_cpp")],
)
def test_the_demo_plays_the_simulator_on_this_machine_only(monkeypatch, middleware, used):
    monkeypatch.setenv("RMW_IMPLEMENTATION", middleware)
    launch = plan_launch({"demo": "true"}, EnclosingLaunch())
    assert {"player", "expert_thermal"} <= {one.name for one in launch.processes}
    assert launch.environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
    assert launch.environment["RMW_IMPLEMENTATION"] == used
    for way_out in ("ROS_DISCOVERY_SERVER", "ROS_STATIC_PEERS", "CYCLONEDDS_URI"):
        assert launch.environment[way_out] is None
    assert not plan_launch({}, EnclosingLaunch()).environment


@pytest.mark.parametrize(
    ("pushed", "argument", "namespace"),
    [
        ("/robot1", "", "/robot1/seg_fusion"),
        ("/robot1", "front", "/robot1/front"),
        ("/robot1", "/labels", "/labels"),
        ("/", "robot1/", "/robot1"),
    ],
)
def test_the_namespace_lies_below_a_pushed_one(pushed, argument, namespace):
    for process in processes(EnclosingLaunch(namespace=pushed), namespace=argument).values():
        assert (process.namespace, process.parameters["robot_namespace"]) == (namespace, pushed)


def test_of_a_parents_arguments_only_the_rig_and_the_clock_are_ours():
    theirs = {"namespace": "", "device": "/dev/video0", "rviz": "true", "respawn": "false"}
    launch = plan_launch({}, EnclosingLaunch(theirs | {"rig": "street", "use_sim_time": "True"}))
    assert [one.name for one in launch.processes] == ["fusion", "expert_rgb", "expert_thermal"]
    for process in launch.processes:
        assert (process.namespace, process.respawn) == ("/seg_fusion", True)
        assert process.parameters["use_sim_time"] is True
        assert "device" not in process.parameters
    assert "not using the enclosing launch's device, respawn, rviz" in launch.notes[0]


def test_an_argument_overrides_the_parameter_file_and_that_the_parents_parameters(tmp_path):
    def rig(*parent_parameters, **arguments):
        parent = EnclosingLaunch({"rig": "sim_unaligned"}, "/robot1", parent_parameters)
        return Path(processes(parent, **arguments)["fusion"].parameters["rig"]).stem

    theirs = parameter_file(tmp_path / "theirs.yaml", rig="indoor")
    ours = parameter_file(tmp_path / "ours.yaml", "/robot1/seg_fusion/fusion", rig="street")
    assert rig(("rig", "sim")) == "sim"
    assert rig(("rig", "sim"), theirs) == "indoor"
    assert rig(theirs, params_file=ours) == "street"
    assert rig(theirs, params_file=ours, rig="sim") == "sim"


def test_what_no_argument_sets_is_left_to_the_parameter_file(tmp_path):
    path = parameter_file(tmp_path / "p.yaml", method="bayes", use_sim_time=True)
    launch = plan_launch({"params_file": path}, EnclosingLaunch())
    assert (launch.parameter_files, launch.notes) == ([Path(path)], [])
    assert not {"method", "use_sim_time"} & launch.processes[0].parameters.keys()


def test_a_parameter_file_that_is_wrong_or_for_other_nodes_is_named(tmp_path):
    path = tmp_path / "p.yaml"
    with pytest.raises(FileError, match=r"p\.yaml"):
        processes(params_file=str(path))
    with pytest.raises(SetupError, match="choose one of"):
        processes(params_file=parameter_file(path, method="best"))
    launch = plan_launch(
        {"params_file": parameter_file(path, "fusion", method="best")}, EnclosingLaunch()
    )
    assert launch.notes == [f"{path} sets nothing for /seg_fusion/fusion or its experts"]


def test_rviz_shows_the_rigs_own_experts_in_the_robots_namespace(rviz_config, tmp_path):
    rig = write_rig(tmp_path / "rig", ("rgb", "thermal"), pair=True)
    config = yaml.safe_load(
        rviz_config(EnclosingLaunch(namespace="/robot1"), rig=str(rig)).read_text()
    )
    manager = config["Visualization Manager"]
    shown = {one["Name"]: one["Topic"]["Value"] for one in manager["Displays"]}
    experts = {name: topic for name, topic in shown.items() if "/experts/" in topic}
    assert experts == {
        f"Expert {name}": f"/robot1/seg_fusion/experts/{name}/color"
        for name in ("rgb", "thermal", "both")
    }
    assert shown["Overlay"] == "/robot1/seg_fusion/overlay"
    assert manager["Global Options"]["Fixed Frame"] == "robot1/seg_fusion/labels_link"
    docks = bytes.fromhex(config["Window Geometry"]["QMainWindow State"])
    for name, is_open in (("Overlay", b"\1"), *((name, b"\0") for name in experts)):
        assert name.encode("utf-16-be") + is_open in docks


def test_what_a_user_saves_in_rviz_is_kept_and_is_no_installed_file(rviz_config):
    path = rviz_config()
    assert share_folder() not in path.parents
    saved = yaml.safe_load(path.read_text())
    saved["Visualization Manager"]["Displays"].append({"Class": "rviz_default_plugins/Grid"})
    path.write_text(yaml.safe_dump(saved))
    assert yaml.safe_load(rviz_config().read_text()) == saved
    assert path not in (rviz_config(rig="street"), rviz_config(namespace="other"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rviz": "maybe"}, "rviz: .*use true or false"),
        ({"method": "best"}, "choose one of"),
        ({"demo": "true", "bag": "drive"}, "choose one"),
        ({"bag": "~nobody/drive"}, "is no bag folder"),
        ({"thermal_topic": "/ir"}, "has 0 thermal cameras"),
        ({"namespace": "robot-1"}, "namespace: .* is not like"),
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
