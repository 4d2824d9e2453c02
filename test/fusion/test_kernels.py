"""One suite for every kernel and method, against the float64 reference."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.tensor import from_probabilities, has_evidence
from seg_fusion_ros.fusion.kernels import open_kernel, reference
from seg_fusion_ros.fusion.methods import CARD_RULES
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.methods.rule import Statistics
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.sampling import resample
from seg_fusion_ros.fusion.variance import certainties
from seg_fusion_ros.host import has_cuda_driver
from seg_fusion_ros.rig import load_rig
from support.builders import uniform_tensor


@pytest.fixture(
    params=["numba", "torch on the CPU", "torch on CUDA", "triton interpreted", "triton on CUDA"]
)
def kernel(request):
    if request.param == "numba":
        return open_kernel("cpu")
    torch = pytest.importorskip("torch", reason="needs the torch extra")
    if request.param == "torch on the CPU":
        from seg_fusion_ros.fusion.kernels.torch_kernel import TorchKernel

        return TorchKernel("cpu")
    if request.param.endswith("CUDA"):
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        return open_kernel("cuda", request.param.split()[0])
    if has_cuda_driver():
        pytest.skip("one process cannot both interpret and compile Triton")
    pytest.importorskip("triton", reason="needs Triton")
    from seg_fusion_ros.fusion.kernels.triton_kernel import TritonKernel

    return TritonKernel("cpu")


def random_case(seed, method, experts, classes, grid, holes):
    random = np.random.default_rng(seed)
    tensors = []
    for _ in range(experts):
        p = random.dirichlet(np.full(classes, 0.3), grid[::-1])
        p[random.random(grid[::-1]) < holes] = 0
        tensors.append(from_probabilities(p))
    eye = np.eye(classes)
    statistics = [
        Statistics(
            random.uniform(1, 99, eye.shape) + 500 * eye, random.uniform(0.1, 2, eye.shape) + eye
        )
        for _ in range(experts)
    ]
    if experts > 2:
        statistics[1] = None

    @cache
    def rules(members):
        rule = CARD_RULES[method]([statistics[i] for i in members], classes)
        # Each subset has its own temperature, and a small bias keeps exact ties away.
        nudge = np.random.default_rng(members).uniform(0, 1e-3, classes)
        shift = 2000 * nudge - 1 if len(members) % 2 else None
        return replace(
            rule, temperature=1 + sum(members) / 4, bias=rule.bias + nudge, confidence_bias=shift
        )

    return tensors, rules


@pytest.mark.parametrize("method", CARD_RULES)
@settings(max_examples=30)
@given(
    seed=st.integers(0, 999),
    experts=st.integers(1, 4),
    classes=st.sampled_from([2, 3, 13, 19]),
    grid=st.tuples(st.integers(1, 24), st.integers(1, 5)),
    size=st.tuples(st.integers(1, 50), st.integers(1, 50)),
    holes=st.sampled_from([0, 0.3, 0.8]),
)
def test_it_agrees_with_the_reference(kernel, method, seed, experts, classes, grid, size, holes):
    tensors, rules = random_case(seed, method, experts, classes, grid, holes)
    labels, confidence = kernel.fuse(tensors, rules, size)
    true_labels, true_confidence = reference.fuse(tensors, rules, size)
    assert (labels.shape, labels.dtype, confidence.dtype) == (size[::-1], np.uint8, np.uint8)
    same = labels == true_labels
    assert same.mean() >= 0.999
    assert np.abs(confidence.astype(int) - true_confidence)[same].max() <= 1


@given(seed=st.integers(0, 999), experts=st.integers(1, 3), holes=st.sampled_from([0, 0.4]))
def test_certainties_weight_the_average_as_in_equation_3(kernel, seed, experts, holes):
    tensors, _ = random_case(seed, "average", experts, 5, (9, 7), holes)
    variances = 10 ** np.random.default_rng(seed).uniform(-9, -1, (experts, 7, 9))
    factors = certainties(list(np.float32(variances)), (9, 7))
    p = np.exp(np.array(tensors) / -16) * np.any(tensors, axis=3, keepdims=True)
    weighted = (p / variances[..., None]).sum(axis=0)
    known = weighted.any(axis=2)
    expected = weighted[known] / weighted[known].sum(axis=1, keepdims=True)

    def rules(members):
        return CARD_RULES["average"]([None] * len(members), 5)

    for fuse in (kernel.fuse, reference.fuse):
        labels, confidence = fuse(tensors, rules, (9, 7), factors)
        chosen = expected[np.arange(len(expected)), labels[known]]
        assert np.allclose(chosen, expected.max(axis=1), 1e-4)
        assert np.abs(confidence[known] - 255 * chosen).max() < 0.6
        assert (labels[~known] == 255).all()


def test_the_first_start_leaves_compiling_to_a_child(tmp_path):
    script = (
        "from seg_fusion_ros.fusion.kernels import cpu, open_kernel; open_kernel('cpu');"
        "print(len(cpu.sweep.stats.cache_hits), len(cpu.sweep.stats.cache_misses))"
    )
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert subprocess.check_output([sys.executable, "-c", script], env=cold).split() == [b"1", b"0"]


@pytest.mark.parametrize(("experts", "classes", "holes"), [(16, 3, 0.2), (1, 255, 0)])
def test_it_takes_255_classes_and_16_experts(kernel, experts, classes, holes):
    tensors, rules = random_case(0, "dirichlet", experts, classes, (3, 2), holes)
    assert (
        kernel.fuse(tensors, rules, (7, 5))[0] == reference.fuse(tensors, rules, (7, 5))[0]
    ).all()


@pytest.mark.parametrize("method", CARD_RULES)
def test_a_tensor_without_evidence_changes_nothing(kernel, method):
    (tensor, _), rules = random_case(1, method, 2, 5, (8, 6), 0)
    alone = kernel.fuse([tensor], rules, (32, 24))
    assert np.array_equal(kernel.fuse([tensor, 0 * tensor], rules, (32, 24)), alone)


@pytest.mark.parametrize("fuse", ["kernel", "reference"])
def test_a_hole_is_unknown_and_does_not_bleed_into_its_neighbours(kernel, fuse):
    tensor = uniform_tensor([0.2, 0.8], (3, 1))
    tensor[0, 1] = 0
    rule = CARD_RULES["average"]([None], 2)
    run = kernel.fuse if fuse == "kernel" else reference.fuse
    labels, confidence = run([tensor], lambda _: rule, (12, 1))
    assert labels.tolist() == [[1] * 4 + [255] * 4 + [1] * 4]
    assert confidence.tolist() == [[204] * 4 + [0] * 4 + [204] * 4]


@given(st.integers(0, 999), st.tuples(st.integers(1, 20), st.integers(1, 20)))
def test_a_resampled_tensor_says_what_the_reference_would_upsample(seed, size):
    (tensor,), _ = random_case(seed, "average", 1, 4, (5, 4), 0.3)
    labels, _ = reference.fuse([tensor], lambda _: CARD_RULES["average"]([None], 4), size)
    resampled, known = resample(tensor, size), labels != 255
    assert (has_evidence(resampled) == known).all()
    chosen = np.take_along_axis(resampled[known], labels[known][:, None].astype(int), 1)[:, 0]
    assert (chosen == resampled[known].min(axis=1)).all()


@cache
def real_tensors():
    rig, images = load_rig("sim"), SimulatedSplit("val").read(1).images
    names, cards = rig.expert_names, [rig.card_of(name) for name in rig.expert_names]
    params = [
        ExpertParams.of(n, card, rig.class_names(), (n,))
        for n, card in zip(names, cards, strict=True)
    ]
    tensors = [
        Model(rig.folder_of(name), card).infer([images[name]]).tensor[16:32, 16:48]
        for name, card in zip(names, cards, strict=True)
    ]
    return RuleCache(rig.class_names(), rig.joint_calibration()), tuple(params), tensors


@pytest.mark.parametrize("experts", [1, 3])
@pytest.mark.parametrize("method", [*CARD_RULES, "pooled"])
def test_it_agrees_on_real_tensors_and_calibrations(kernel, method, experts):
    book, params, tensors = real_tensors()
    case = (tensors[:experts], book.rule_set(method, params[:experts]).rules, (128, 64))
    assert (kernel.fuse(*case)[0] == reference.fuse(*case)[0]).mean() >= 0.999


def test_a_frame_without_any_evidence_is_unknown(kernel):
    tensors, rules = random_case(0, "average", 2, 3, (20, 2), 1)
    labels, confidence = kernel.fuse(tensors, rules, (40, 4))
    assert (labels == 255).all()
    assert not confidence.any()
