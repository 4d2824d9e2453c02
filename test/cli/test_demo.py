import json
import signal
import subprocess

import cv2
import psutil
import pytest

from support.builders import SEG_FUSION, seg_fusion


def play(out, *arguments):
    result = seg_fusion("demo", "--out", out, *arguments)
    assert result.returncode == 0, result.stderr
    phases = json.loads((out / "summary.json").read_text())["phases"]
    assert f"labels topic with every expert live: {phases[0]['miou']:.1f}" in result.stdout
    return phases


def test_the_phases_are_played_scored_and_recorded(tmp_path):
    phases = play(tmp_path, "--seconds", 12)
    assert [(p["phase"], p["method"], p["experts"]) for p in phases] == [
        ("day", "pooled", "depth,rgb,thermal"),
        ("night falls", "pooled", "depth,rgb,thermal"),
        ("thermal killed", "pooled", "depth,rgb"),
        ("thermal returns", "pooled", "depth,rgb,thermal"),
        ("method bayes", "bayes", "depth,rgb,thermal"),
    ]
    assert all(phase["miou"] > 50 for phase in phases)
    assert phases[3]["expert_miou"]["rgb"] < phases[0]["expert_miou"]["rgb"] - 5
    video = cv2.VideoCapture(str(tmp_path / "demo.mp4"))
    assert video.get(cv2.CAP_PROP_FRAME_COUNT) >= 180
    assert video.read()[1][100:400].std() > 20


def test_on_nyuv2_the_labels_topic_beats_both_experts(tmp_path, real_data):
    one_lap = ("--fault", "depth:dropout@11.6", "--seconds", 12)
    healthy = play(tmp_path, "--rig", "indoor", "--data", real_data / "nyuv2" / "test", *one_lap)[0]
    assert healthy["frames_played"] == 116
    assert healthy["miou"] > max(healthy["expert_miou"].values()) > 35


def test_on_mfnet_a_blinded_camera_is_set_aside_and_returns(tmp_path, real_data):
    data = real_data / "mfnet" / "val"
    phases = play(
        tmp_path, "--rig", "street", "--data", data, "--fault", "rgb:noise@2-4", "--seconds", 6
    )
    assert [(p["phase"], p["method"], p["experts"], p["frames_played"]) for p in phases] == [
        ("all experts", "pooled", "rgb,thermal", 20),
        ("rgb:noise", "thermal alone", "thermal", 20),
        ("recovered", "pooled", "rgb,thermal", 20),
    ]
    assert phases[1]["miou"] == pytest.approx(phases[1]["expert_miou"]["thermal"], abs=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_isolates_its_nodes_and_leaves_none_behind(tmp_path, domain, number):
    command = [*SEG_FUSION, "demo", "--out", tmp_path, "--seconds", "5"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes) as demo:
        try:
            assert any("night falls" in line for line in demo.stdout)
            nodes = psutil.Process(demo.pid).children()
            environments = [node.environ() for node in nodes]
        finally:
            demo.send_signal(number)
        assert "Traceback" not in demo.stdout.read()
    assert len(nodes) == 5
    assert (tmp_path / "demo.mp4").exists() == (number == signal.SIGINT)
    for environment in environments:
        assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
        assert environment["ROS_DOMAIN_ID"] != str(domain)
    _, alive = psutil.wait_procs(nodes, timeout=0 if number == signal.SIGINT else 10)
    assert all(node.status() == psutil.STATUS_ZOMBIE for node in alive)
