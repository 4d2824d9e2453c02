"""The documented formats are enough for an expert that shares no code with the package."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from seg_fusion_ros.launching.dds import transport_environment
from seg_fusion_ros.launching.plan import Process
from support.builders import bands, write_rig
from support.graph import pixels_of

EXAMPLE = Path(__file__).parents[2] / "examples/cpp_expert"


@pytest.fixture
def warm_things(tmp_path):
    prefixes = [sys.prefix, *os.environ.get("AMENT_PREFIX_PATH", "").split(os.pathsep)]
    found = [p for p in prefixes if Path(p, "include/rcutils/rcutils/sha256.h").exists()]
    if not found or not shutil.which("g++") or not shutil.which("make"):
        pytest.skip("needs g++, make and the headers of ROS 2 Jazzy or later")
    python = Path(*sysconfig.get_config_vars("LIBDIR", "INSTSONAME"))
    if not python.exists() or ".so" not in python.suffixes:
        pytest.skip("needs a shared libpython, which the ROS wheels' libraries refer to")
    program, extra = tmp_path / "warm_things", f"-Wl,--no-as-needed,-rpath,{python.parent} {python}"
    subprocess.run(
        ["make", "-C", EXAMPLE, f"PREFIX={found[0]}", f"OUT={program}", f"LDLIBS={extra}"],
        check=True,
    )
    return Process("warm", (str(program),), transport_environment())


def test_it_adds_people_to_the_labels_and_leaves_the_rest_alone(graph, tmp_path, warm_things):
    classes, trust = ("floor", "wall", "person"), {"trust_uncalibrated": ["warm"]}
    graph.add_cameras("rgb")
    graph.add_cameras("thermal", topic="/thermal/image_raw")
    graph.cameras["rgb"].pixels = bands(shift=8)["rgb"]
    graph.cameras["thermal"].pixels = np.full((48, 64), 30000, np.uint16)
    graph.cameras["thermal"].pixels[:, 40:] = 30400
    graph.start(write_rig(tmp_path, ("rgb",), trust, classes=classes))
    alone = pixels_of(graph.fuses("rgb"))
    assert set(alone[:, 44:52].ravel()) == {1}

    graph.supervisor.start(warm_things)
    both = pixels_of(graph.fuses("rgb,warm"))
    assert set(both[:, 44:].ravel()) == {2}
    assert np.array_equal(both[:, 14:36], alone[:, 14:36])
    assert set(both[:, 14:36].ravel()) == {0, 1}

    graph.cameras["rgb"].on = False
    only = pixels_of(graph.fuses("warm"))
    assert (set(only[:, :36].ravel()), set(only[:, 44:].ravel())) == ({255}, {2})
    graph.cameras["thermal"].on = False
    graph.diagnosis("expert_warm", "no input")
