"""The choice of a backend. Without a GPU, half precision runs on ONNX Runtime's CPU provider."""

import hashlib
import shutil
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.backends import open_model, open_on_first
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.runtime import CPU, CUDA, TENSORRT, Backend, gpu_backends
from seg_fusion_ros.host import Placement, has_cuda_driver
from seg_fusion_ros.rig import load_rig
from support.builders import write_expert

HAS_GPU = CUDA in onnxruntime.get_available_providers() and has_cuda_driver()
HALF = Backend(half=True)
AUTO = Placement("auto")


def test_cuda_is_used_or_refused_but_never_silently_replaced(tmp_path):
    card = write_expert(tmp_path, "rgb")
    if HAS_GPU:
        assert open_model(tmp_path, card, Placement("cuda")).network.device != "cpu"
    else:
        assert open_model(tmp_path, card, AUTO).network.device == "cpu"
        with pytest.raises(SetupError, match="no working CUDA provider"):
            open_model(tmp_path, card, Placement("cuda"))


def test_the_fastest_backend_comes_first_and_engines_are_kept_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    backends = gpu_backends([CPU, CUDA, TENSORRT], "half", "a" * 64)
    titles = ["tensorrt, half precision", "cuda, half precision", "tensorrt", "cuda"]
    assert [backend.title for backend in backends] == titles
    (name, options), *rest = backends[0].providers()
    assert [name, *dict(rest)] == [TENSORRT, CUDA, CPU]
    assert options["trt_fp16_enable"] is options["trt_engine_cache_enable"] is True
    assert options["trt_engine_cache_path"].startswith(str(tmp_path))
    other_weights = gpu_backends([TENSORRT], "half", "b" * 64)[0]
    assert len({backends[0].cache, backends[2].cache, other_weights.cache}) == 3
    assert gpu_backends([CPU, CUDA], "full", "a" * 64) == [Backend(provider=CUDA)]


@pytest.mark.parametrize("name", ["rgb", "depth", "thermal"])
def test_a_shipped_expert_passes_its_trial_in_half_precision(name):
    rig, images = load_rig("sim"), [SimulatedSplit("val").read(0).images[name]]
    expert = open_on_first([HALF], rig.folder_of(name), rig.card_of(name), AUTO)
    assert (expert.network.device, expert.skipped_backends) == ("cpu, half precision", [])
    half = expert.infer(images).tensor
    full = Model(rig.folder_of(name), rig.card_of(name)).infer(images).tensor
    assert not np.array_equal(half, full)
    assert (half.argmin(axis=2) == full.argmin(axis=2)).mean() > 0.99


def test_an_expert_with_variance_never_runs_in_half_precision(tmp_path):
    card = write_expert(tmp_path, "rgb", dropout=True)
    expert = open_on_first([HALF, Backend()], tmp_path, card, AUTO)
    assert (expert.network.device, expert.skipped_backends) == ("cpu", [])


def test_a_trial_that_fails_without_a_word_is_no_success(tmp_path, monkeypatch):
    card = write_expert(tmp_path, "rgb")
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    expert = open_on_first([HALF], tmp_path, card, AUTO)
    assert expert.skipped_backends == ["not using cpu, half precision: it ended with status 1"]


def test_a_model_that_half_precision_spoils_runs_in_full_and_keeps_its_engine(tmp_path):
    card = write_expert(tmp_path, "rgb")
    model = onnx.load(tmp_path / "model.onnx")
    graph, last = model.graph, model.graph.node[-1]
    last.output[0] = "plain"
    # Its scores come through numbers that 16 bits cannot hold.
    for name, value in (("down", 1e-9), ("up", 1e9)):
        graph.initializer.append(helper.make_tensor(name, onnx.TensorProto.FLOAT, [], [value]))
    graph.node.append(helper.make_node("Mul", ["plain", "down"], ["small"]))
    graph.node.append(helper.make_node("Sin", ["small"], ["still small"]))
    graph.node.append(helper.make_node("Mul", ["still small", "up"], [graph.output[0].name]))
    onnx.save(model, tmp_path / "model.onnx")
    digest = hashlib.sha256((tmp_path / "model.onnx").read_bytes()).hexdigest()
    card = card.model_copy(update={"weights": card.weights.model_copy(update={"sha256": digest})})

    (cache := tmp_path / "engines").mkdir()
    (cache / "built.engine").touch()
    expert = open_on_first([Backend(half=True, cache=cache), Backend()], tmp_path, card, AUTO)
    assert (cache / "built.engine").exists()
    assert expert.network.device == "cpu"
    (remark,) = expert.skipped_backends
    assert "not using cpu, half precision: its probabilities differ" in remark


@pytest.mark.skipif(HAS_GPU, reason="needs a machine where TensorRT does not start")
def test_a_backend_that_does_not_start_is_reported_and_its_engines_are_dropped(tmp_path):
    card, cache = write_expert(tmp_path, "rgb"), tmp_path / "engines"
    cache.mkdir()
    (cache / "old.engine").touch()
    backends = [Backend(provider=TENSORRT, cache=cache)]
    expert = open_on_first(backends, tmp_path, card, AUTO)
    assert expert.network.device == "cpu"
    assert expert.skipped_backends == [
        f"not using tensorrt: {TENSORRT} does not start; check its libraries"
    ]
    assert not list(cache.iterdir())
    with pytest.raises(SetupError, match="does not start"):
        open_on_first(backends, tmp_path, card, Placement("cuda"))
