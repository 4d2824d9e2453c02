"""Calibrating and replaying experts with two cameras or with dropout."""

import json

import pytest
from PIL import Image

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.rig import Overrides, load_rig
from support.builders import in_process, seg_fusion, write_dataset, write_rig


def evaluate(split, rig, *options):
    out = rig.parent / "report"
    in_process("evaluate", split, "--rig", rig, "--out", out, "--force", *options)
    return json.loads((out / "report.json").read_text())


@pytest.fixture
def split(tmp_path):
    return write_dataset(tmp_path / "data", frames=24)


def test_replay_hands_over_to_the_working_camera_and_back(tmp_path, split):
    rig = write_rig(tmp_path, pair=True)
    report = evaluate(split, rig, "--fault", "depth:dropout@0.8-1.5")
    assert list(report["results"])[:3] == ["rgb", "depth", "both"]
    states = {name: [s["state"] for s in spans] for name, spans in report["timeline"].items()}
    assert states["both"] == ["fused", "no frame", "standing by", "fused"]
    assert states["rgb"] == ["standing by", "fused", "standing by"]
    (fault,) = report["faults"]
    assert (fault["availability"], fault["best_other_expert"]) == (100, "rgb")
    assert fault["miou"]["both"] == 0 < 80 < fault["miou"]["auto"]


def test_a_late_camera_does_not_delay_the_labels_and_may_be_named_in_a_fault(tmp_path, split):
    rig = write_rig(tmp_path, pair=True)
    options = ("--experts", "rgb,both", "--fault", "depth:delay=0.7@0.5")
    (fault,) = evaluate(split, rig, *options)["faults"]
    assert (fault["availability"], fault["worst_latency_ms"] < 200) == (100, True)


def test_calibration_offers_only_the_pool_for_experts_that_share_a_camera(tmp_path, split):
    rig = write_rig(tmp_path, pair=True)
    in_process("calibrate", split, "--rig", rig)
    loaded = load_rig(rig)
    assert len(loaded.card_of("both").calibration.picture_limits) == 2
    tried = {fit.experts: fit.cross_validated_miou for fit in loaded.joint_calibration().subsets}
    assert "bayes" in tried["rgb", "depth"]
    assert not {"bayes", "dirichlet", "average"} & {
        *tried["rgb", "both"],
        *tried["rgb", "depth", "both"],
    }
    assert evaluate(split, rig)["results"]["auto"]["miou"] > 80


def test_a_splits_labels_may_be_larger_than_its_images(tmp_path, split):
    for path in (split / "labels").iterdir():
        Image.open(path).resize((128, 96), Image.Resampling.NEAREST).save(path)
    assert evaluate(split, write_rig(tmp_path, pair=True))["results"]["both"]["miou"] > 80


def test_the_rig_lists_an_experts_cameras_in_any_order_but_lists_them_all(tmp_path):
    rig = write_rig(tmp_path, pair=True)
    text = rig.read_text()
    rig.write_text(text.replace("- rgb\n    - depth", "[depth, rgb]").replace(":\n    [", ": ["))
    assert load_rig(rig).file.experts["both"].cameras == ("depth", "rgb")
    assert [camera.name for camera in load_rig(rig).cameras_of("both")] == ["rgb", "depth"]
    rig.write_text(text.replace("    - depth\n", ""))
    with pytest.raises(FileError, match=r"reads rgb and depth, but .*experts\.both\.cameras"):
        load_rig(rig).card_of("both")


def test_variance_is_compared_where_experts_supply_it_and_refused_where_none_does(tmp_path, split):
    sampling, plain = write_rig(tmp_path / "a", dropout=True), write_rig(tmp_path / "b")
    first, again = evaluate(split, sampling), evaluate(split, sampling)
    assert first == again
    assert first["results"]["variance"]["miou"] > 80
    assert first["results"]["variance"]["log_loss"] != first["results"]["average"]["log_loss"]
    assert evaluate(split, sampling, "--folds", 2)["results"]["variance"]["miou"] > 80

    with pytest.raises(SetupError, match="none of these experts supplies variance"):
        evaluate(split, plain, "--method", "variance")
    with pytest.raises(SetupError, match="no expert of this rig supplies variance"):
        Plan(load_rig(plain, Overrides(method="variance"))).graph()
    assert Plan(load_rig(sampling, Overrides(method="variance"))).graph()


def test_the_demo_kills_the_expert_that_serves(tmp_path, split):
    options = ("--data", split, "--seconds", 6, "--out", tmp_path / "demo")
    result = seg_fusion("demo", "--rig", write_rig(tmp_path, pair=True), *options)
    assert result.returncode == 0, result.stderr
    phases = json.loads((tmp_path / "demo/summary.json").read_text())["phases"]
    assert {phase["phase"]: phase["experts"] for phase in phases}["both killed"] == "depth,rgb"
