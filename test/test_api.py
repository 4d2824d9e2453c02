import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from seg_fusion_ros.api import UNKNOWN, Fuser, SegFusionError, evaluate
from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.experts.tensor import from_probabilities
from support.bench import Bench
from support.builders import CLASSES, bands, card, edit_rig, write_dataset, write_expert, write_rig

EXAMPLE = Path(__file__).parents[1] / "examples" / "without_ros.py"
SOFTMAX = np.full((4, 4, 3), 1 / 3)


def test_the_example_runs_where_ros_cannot_be_imported(tmp_path):
    script = (
        "import runpy, sys; sys.modules.update(rclpy=None, sensor_msgs=None, std_msgs=None); "
        f"runpy.run_path({str(EXAMPLE)!r})"
    )
    arguments = [write_dataset(tmp_path / "data"), write_rig(tmp_path)]
    said = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert "fused: ('depth',) left out: {'rgb': 'black" in said
    assert "at the bottom: floor\nchair, with" in said
    assert float(said.split()[-2]) > 85


@pytest.mark.parametrize("method", ["auto", "average", "bayes", "dirichlet", "pooled"])
def test_arrays_are_fused_as_the_node_fuses_them(tmp_path, method):
    random, bench = np.random.default_rng(0), Bench(method=method)
    softmaxes = {name: random.dirichlet([0.5] * 3, (12, 16)) for name in ("rgb", "depth")}
    softmaxes["depth"][:4] = 0
    for name, softmax in softmaxes.items():
        bench.join(name, card(name), from_probabilities(softmax.astype(np.float32)))
    expected = bench.frame()
    fused = Fuser(write_rig(tmp_path), method).fuse(softmaxes, list(expected.job.view.size))
    assert fused.experts == ("depth", "rgb")
    assert np.array_equal(fused.labels, expected.labels)
    np.testing.assert_allclose(fused.confidence, expected.confidence / 255, atol=1e-6)


def test_an_uncalibrated_expert_is_left_out_unless_it_is_alone(tmp_path):
    rig = write_rig(tmp_path)
    write_expert(tmp_path / "depth", "depth", calibrated=False)
    fuser = Fuser(rig)
    both = fuser.fuse({"rgb": SOFTMAX, "depth": SOFTMAX})
    assert (fuser.classes, both.experts) == (tuple(CLASSES), ("rgb",))
    assert "uncalibrated" in both.left_out["depth"]
    assert fuser.fuse({"depth": SOFTMAX}).experts == ("depth",)


def test_images_are_segmented_in_either_unit_and_blind_ones_give_unknown():
    sample, fuser = SimulatedSplit("val").read(0), Fuser("sim")
    images = {name: image.pixels for name, image in sample.images.items()}
    fused = fuser.segment(images)
    assert fused.experts == ("depth", "rgb", "thermal")
    assert (fused.labels == sample.labels).mean() > 0.9
    millimetres = np.rint(1000 * images["depth"]).astype(">u2")
    assert (fuser.segment(images | {"depth": millimetres}).labels == fused.labels).mean() > 0.99
    nothing = fuser.segment({"rgb": 0 * images["rgb"]})
    assert (nothing.experts, list(nothing.left_out)) == ((), ["rgb"])
    assert (nothing.labels == UNKNOWN).all()


@pytest.mark.parametrize(
    ("call", "inputs", "cause"),
    [
        ("fuse", {}, "nothing to fuse"),
        ("fuse", {"lidar": SOFTMAX}, "has no 'lidar'"),
        ("fuse", {"rgb": SOFTMAX.T}, r"rgb: has the shape \(3, 4, 4\)"),
        ("fuse", {"rgb": 2 * SOFTMAX}, "rgb: .*do not sum to 1"),
        ("fuse", {"rgb": np.ones_like(SOFTMAX)}, "rgb: .*do not sum to 1"),
        ("fuse", {"rgb": np.full_like(SOFTMAX, 0.98)}, "rgb: .*do not sum to 1"),
        ("fuse", {"rgb": np.nan * SOFTMAX}, "rgb: .*NaN"),
        ("fuse", {"rgb": [[1], [1, 2]]}, "not an array of numbers"),
        ("segment", {}, "no expert has"),
        ("segment", {"lidar": bands()["rgb"]}, "not one of rgb, depth"),
        ("segment", {"rgb": bands()["rgb"] / 255}, "of float64; give"),
        ("segment", [bands()["rgb"]], "give a dictionary"),
        ("segment", {"depth": bands()["rgb"]}, "depth: "),
        ("segment", {"rgb": bands()["rgb"], "depth": bands()["depth"][:9]}, "another shape"),
    ],
)
def test_bad_input_names_its_cause(tmp_path, call, inputs, cause):
    with pytest.raises(SegFusionError, match=cause):
        getattr(Fuser(write_rig(tmp_path)), call)(inputs)


def test_evaluate_writes_only_when_asked_and_never_over_a_report(tmp_path, monkeypatch):
    split, rig = write_dataset(tmp_path / "data"), write_rig(tmp_path)
    monkeypatch.chdir(tmp_path)
    before = set(tmp_path.rglob("*"))
    report = evaluate(split, rig, experts=["rgb"])
    assert (report["frames"], "depth" in report["results"]) == (4, False)
    assert set(tmp_path.rglob("*")) == before
    evaluate(split, rig, faults="rgb:black", out="report")
    assert (tmp_path / "report" / "report.html").exists()
    with pytest.raises(SegFusionError, match="report"):
        evaluate(split, rig, out="report")


def test_an_aligned_camera_may_have_another_shape(tmp_path):
    edit_rig(rig := write_rig(tmp_path), depth={"aligned_with": "rgb"})
    images = {"rgb": bands()["rgb"], "depth": bands(size=(64, 56))["depth"]}
    fused = Fuser(rig).segment(images)
    assert fused.experts == ("depth", "rgb")
    assert (fused.labels == bands()["labels"]).mean() > 0.9


def test_a_network_of_two_cameras_takes_their_images_as_one_view(tmp_path):
    rig = write_rig(tmp_path, pair=True)
    edit_rig(rig, rgb={"lens": {"fov_deg": 69}}, depth={"lens": {"fov_deg": 70}})
    fuser, images = Fuser(rig), {name: bands()[name] for name in ("rgb", "depth")}
    assert fuser.segment(images).experts == ("both",)
    with pytest.raises(SegFusionError, match="depth: has another shape"):
        fuser.segment(images | {"depth": images["depth"][:9]})
