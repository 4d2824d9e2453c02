import os
import subprocess
import sys
from pathlib import Path

import pytest

import seg_fusion_ros
from seg_fusion_ros.experts.runtime import TENSORRT, gpu_backends
from seg_fusion_ros.files.folders import can_keep_ros_log, folder_with_room
from seg_fusion_ros.launching.plan import Plan, Process
from seg_fusion_ros.launching.rviz import users_config
from seg_fusion_ros.rig import load_rig
from support.builders import write_rig
from support.disks import on_disks

PACKAGE = Path(seg_fusion_ros.__file__).parent
SHARED = (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"))
UNUSABLE = Path(os.devnull, "home")


@pytest.fixture
def private(tmp_path, monkeypatch):
    """The user's folder among the temporary files, for a user without a home."""
    for name in ("ROS_HOME", "ROS_LOG_DIR", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(UNUSABLE))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path / f"seg_fusion_ros-{os.geteuid()}"


def test_the_nodes_fuse_where_nothing_can_be_written(graph, tmp_path, private):
    disks = dict.fromkeys((PACKAGE, tmp_path, *SHARED), "read-only")
    graph.add_cameras("rgb")
    for node in Plan(load_rig(write_rig(tmp_path, ["rgb"]))).graph():
        graph.supervisor.start(Process(node.name, on_disks(disks, node.command)))
    assert graph.fuses("rgb").width == 64


def test_with_a_full_home_the_second_start_finds_the_compiled_code(tmp_path, private):
    script = (
        "import numpy; from seg_fusion_ros.fusion.kernels.cpu.cells import distinct_subsets as f;"
        "f(numpy.ones(16, 'f'), 1); print(len(f.stats.cache_hits))"
    )
    disks = {PACKAGE: "read-only", tmp_path / "home": "full"}
    command = on_disks(disks, ["env", f"HOME={tmp_path / 'home'}", sys.executable, "-c", script])
    assert [int(subprocess.check_output(command)) for _ in range(2)] == [0, 1]
    assert list(private.rglob("*.nbc"))


def test_without_a_home_rvizs_file_and_the_engines_lie_among_the_temporary_files(private):
    config = users_config("sim", ["rgb"], "/seg_fusion")
    assert config.is_relative_to(private)
    config.write_text("saved")
    assert users_config("sim", ["rgb"], "/seg_fusion").read_text() == "saved"
    assert gpu_backends([TENSORRT], "full", "a" * 64)[0].cache.is_relative_to(private)


@pytest.mark.parametrize("kind", ["open to all", "a link"])
def test_a_folder_that_others_could_fill_with_code_is_not_used(tmp_path, private, kind):
    if kind == "a link":
        private.symlink_to(tmp_path)
    else:
        private.mkdir()
        private.chmod(0o777)
    assert folder_with_room(UNUSABLE / "numba").parent.parent in SHARED


def test_the_usual_places_serve_while_they_have_room(tmp_path, private, monkeypatch):
    assert folder_with_room(UNUSABLE, tmp_path / "usual") == tmp_path / "usual"
    assert not private.exists()
    assert not can_keep_ros_log()
    monkeypatch.setenv("HOME", str(tmp_path))
    assert can_keep_ros_log()
    monkeypatch.delenv("HOME")
    assert not can_keep_ros_log()
