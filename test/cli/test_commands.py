import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from seg_fusion_ros.names import IMAGE
from seg_fusion_ros.recording.bags import open_bag
from support.builders import SEG_FUSION, bands, edit_rig, seg_fusion, write_dataset, write_rig


@contextmanager
def started(*arguments):
    command = [*SEG_FUSION, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run nowhere.yaml", "no such rig file"),
        ("run indoor --experts lidar", "has no 'lidar'; choose from rgb, depth"),
        ("run indoor --method [b]est", "'[b]est' is not a method"),
        ("run indoor --namespace 9!", "namespace"),
        ("play nowhere --rig indoor", "no such folder"),
        ("demo --rig indoor", "sim: has other classes than the rig indoor"),
        ("calibrate sim --rig sim", "splits are sim/train, sim/val, sim/test"),
        ("evaluate sim/val --rig sim --out x --fault rgb:fog", "the kinds are dropout, black"),
        ("pack sim x --rig indoor", "sim: has other classes than the rig"),
        ("train sim --modality sonar --out x", "not one of rgb, depth, thermal"),
        ("train sim --modality rgb --out x --size big", "not WIDTHxHEIGHT"),
    ],
)
def test_bad_input_ends_with_its_cause_and_leaves_nothing(tmp_path, arguments, message):
    if arguments.startswith("train"):
        pytest.importorskip("torch", reason="needs the torch extra")
    result = seg_fusion(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.iterdir())


def test_run_and_play_label_a_data_set_and_a_killed_expert_is_restarted(graph, tmp_path):
    rig = write_rig(tmp_path / "my rig: #1")
    split = write_dataset(tmp_path / "data", frames=2)
    graph.listen("/ground_truth/labels")
    with started("run", rig) as run, started("play", split, "--rig", rig):
        graph.fuses("depth,rgb")
        graph.next("/ground_truth/labels", lambda m: bytes(m.data) == bands()["labels"].tobytes())
        nodes = psutil.Process(run.pid).children()
        os.kill(next(n.pid for n in nodes if "__node:=expert_rgb" in n.cmdline()), signal.SIGKILL)
        graph.fuses("depth")
        graph.fuses("depth,rgb")
        nodes = psutil.Process(run.pid).children()
        run.send_signal(signal.SIGINT)
        assert "Traceback" not in run.communicate(timeout=30)[1]
    assert len(nodes) == 3
    assert not any(node.is_running() for node in nodes)


def test_play_refuses_a_rig_that_would_shift_its_arrival_times(tmp_path):
    rig = write_rig(tmp_path)
    edit_rig(rig, depth={"stamps": "arrival", "time_offset_s": -0.05})
    result = seg_fusion("play", write_dataset(tmp_path / "data", frames=2), "--rig", rig)
    assert result.returncode == 2
    assert "shifts the arrival times of depth" in " ".join(result.stderr.split())


def test_a_real_bag_plays_in_a_loop(graph, tmp_path, real_data):
    from rosbags.highlevel import AnyReader

    bag = real_data / "bags" / "spot-raw.bag"
    with AnyReader([bag]) as reader:
        topic = next(name for name in reader.topics if "depth" in name)
    rig = write_rig(tmp_path, ["depth"])
    assert topic in seg_fusion("play", bag, "--rig", rig).stderr  # It lists the bag's own topics.
    rig.write_text(rig.read_text().replace("/depth/image", topic))
    with open_bag(bag) as opened:
        recorded = {r.message.data.tobytes() for r in opened.messages({topic: IMAGE})}
    graph.listen(topic)
    with started("play", bag, "--rig", rig):
        assert graph.next(topic, lambda image: bytes(image.data) in recorded, 2 * len(recorded) + 1)


def test_a_python_without_our_libraries_is_named_with_the_fix():
    root = str(Path(__file__).parents[2])
    command = [sys.executable, "-S", "-m", "seg_fusion_ros", "demo"]
    result = subprocess.run(command, capture_output=True, text=True, env={"PYTHONPATH": root})
    assert result.returncode == 2
    assert result.stderr.startswith(f"error: {sys.executable} cannot import ")
    assert "python -m colcon build" in result.stderr


def test_outdated_libraries_are_named_with_the_python_and_the_fix(tmp_path):
    for name, version in (("pydantic", "1.10.14"), ("numpy", "1.21.5"), ("scipy", "1.100.0rc1")):
        (folder := tmp_path / f"{name}-{version}.dist-info").mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    search = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command, environment = [sys.executable, "-m", "seg_fusion_ros"], {"PYTHONPATH": search}
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert result.returncode == 2
    assert result.stderr.startswith(
        f"error: {sys.executable} has numpy 1.21.5, where 1.26 is needed, "
        "and pydantic 1.10.14, where 2.8 is needed; upgrade, or run make env"
    )


def test_ctrl_c_inside_a_c_callback_still_ends_the_command():
    script = """
import ctypes, signal, time, typer
from seg_fusion_ros.cli.main import run_reporting_errors
app = typer.Typer()
@app.command()
def work():
    ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))()
    time.sleep(20)
    print("went on")
run_reporting_errors(app, "work")
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (130, "")
    assert "Traceback" not in result.stderr
