import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("tool", ["pip", "colcon"])
def test_an_install_holds_launch_config_and_models_and_runs_outside_the_checkout(tmp_path, tool):
    source, prefix = tmp_path / "source", tmp_path / "prefix"
    source.mkdir()
    for name in ("seg_fusion_ros", "launch", "config", "models", "resource"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "package.xml"):
        shutil.copy(ROOT / name, source)
    if tool == "pip":
        offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
        build, script = ["pip", "install", *offline, "--prefix", prefix, source], "bin/seg-fusion"
    else:
        build = ["colcon", "build", "--merge-install", "--install-base", prefix]
        script = "lib/seg_fusion_ros/seg-fusion"
    subprocess.run([sys.executable, "-m", *build], cwd=source, check=True)
    shutil.rmtree(source)

    share = prefix / "share" / "seg_fusion_ros"
    for pattern in ("launch/*.launch.py", "config/**/*.*", "models/*/*", "package.xml"):
        shipped = {path.relative_to(ROOT) for path in ROOT.glob(pattern)}
        assert shipped == {path.relative_to(share) for path in share.glob(pattern)} != set()
    assert (prefix / "share/ament_index/resource_index/packages/seg_fusion_ros").exists()

    packages = next(prefix.glob("lib/python*/*-packages"))
    search = os.pathsep.join(filter(None, [str(packages), os.environ.get("PYTHONPATH")]))
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": search}, "text": True}
    where = "from seg_fusion_ros.files.folders import share_folder; print(share_folder())"
    assert subprocess.check_output([sys.executable, "-c", where], **options).strip() == str(share)
    said = subprocess.check_output([prefix / script, "demo", "--seconds", "3"], **options)
    assert "mIoU on the labels topic" in said
    for node in ("fusion_node", "expert_node"):
        command = [(prefix / script).with_name(node), "--ros-args", "-p", "rig:=nowhere"]
        refusal = subprocess.run(command, capture_output=True, timeout=60, **options)
        assert (refusal.returncode, "nowhere" in refusal.stderr) == (2, True)
    assert (packages / "seg_fusion_ros" / "evaluation" / "report_page.html").is_file()
