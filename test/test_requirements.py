"""What make env asks of pip on top of an installed ROS."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def make_env(folder, numpy_source):
    """With a stand-in for the system's NumPy, and one for pip that notes its arguments."""
    for name in ("Makefile", "setup.py", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    (folder / "numpy.py").write_text(numpy_source)
    (folder / "python").write_text('#!/bin/sh\necho "$@" >>asked\n')
    (folder / "python").chmod(0o755)
    settings = [f"PYTHON={sys.executable}", "BIN=.", "VENV_OPTIONS=--without-pip"]
    environment = os.environ | {"ROS_DISTRO": "any", "MAKEFLAGS": ""}
    return subprocess.run(["make", "env", *settings], cwd=folder, env=environment).returncode


@pytest.mark.parametrize(
    ("system", "allowed", "refused"),
    [("1.21.5", "1.26.4", ["2.0.0"]), ("2.3.4", "2.4.0", ["1.26.4", "3.0.0"])],
)
def test_pip_must_keep_numpys_major_version_and_a_working_colcon(
    tmp_path, system, allowed, refused
):
    assert make_env(tmp_path, f"__version__ = '{system}'") == 0
    words = (tmp_path / "asked").read_text().splitlines()[-1].split()
    lines = (tmp_path / words[words.index("--constraint") + 1]).read_text().splitlines()
    pins = [Requirement(line) for line in lines if line and not line.startswith("#")]
    versions = {pin.name: pin.specifier for pin in pins}
    assert list(versions["numpy"].filter([allowed, *refused])) == [allowed]
    assert list(versions["setuptools"].filter(["59.6.0", "79.0.1", "80.0.0"])) == [
        "59.6.0",
        "79.0.1",
    ]
    assert "packaging" in words
    assert "21.3" not in versions["packaging"]


def test_nothing_is_installed_if_the_systems_numpy_is_unknown(tmp_path):
    assert make_env(tmp_path, "raise ImportError") != 0
    assert (tmp_path / ".venv").exists()
    assert not (tmp_path / "asked").exists()
