import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import digamma

from seg_fusion_ros.calibration.cells import CellSample
from seg_fusion_ros.calibration.dirichlet import (
    BETAS,
    DELTAS,
    Tally,
    fit_dirichlet,
    search_dirichlet,
)
from seg_fusion_ros.experts.tensor import from_probabilities
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import CARD_RULES
from seg_fusion_ros.fusion.methods.rule import Statistics
from seg_fusion_ros.metrics import class_iou, mean_iou
from support.builders import calibration, uniform_tensor


@pytest.fixture(scope="module")
def cityscapes(real_data):
    return json.loads((real_data / "vectors" / "cityscapes-confusions.json").read_text())


def test_the_published_dirichlet_fits_are_reproduced(real_data):
    vector = json.loads((real_data / "vectors" / "dirichlet-fit.json").read_text())
    means = np.array(vector["mean_log"]), np.array(vector["mean_log_other"])
    assert len(vector["cases"]) == 5
    for case in vector["cases"]:
        alpha = fit_dirichlet(*means, case["beta"], case["delta"])
        assert alpha == pytest.approx(case["alpha"], rel=1e-5, abs=1e-5)


def test_the_published_bayes_decision_table_is_reproduced(cityscapes):
    experts = []
    for name in ("rgb", "depth"):
        stored = calibration(12).model_copy(update={"confusion": cityscapes["development"][name]})
        experts.append(Statistics.of(stored, range(12)))
    rule = CARD_RULES["bayes"](experts, 12)
    answers = [from_probabilities(np.eye(12)[index]) for index in np.indices((12, 12))]
    table, _ = open_kernel("cpu").fuse(answers, lambda _: rule, (12, 12))
    assert table.tolist() == cityscapes["bayes_label_by_rgb_then_depth"]


@pytest.mark.parametrize("name", ["rgb", "depth", "bayes"])
def test_the_published_scores_are_reproduced(cityscapes, name):
    counts = np.array(cityscapes["test"][name])
    published = 100 * cityscapes["test_miou_as_published"][name]
    assert class_iou(counts)[1:].mean() == pytest.approx(published)
    counts[0] = 0  # Void pixels ignored, as our metric does with 255.
    assert mean_iou(counts) == pytest.approx(
        100 * cityscapes["test_miou_ignoring_void_pixels"][name]
    )


@given(st.lists(st.floats(0.05, 50), min_size=2, max_size=20))
def test_the_plain_fit_recovers_the_distribution(alpha):
    mean_log = digamma(alpha) - digamma(sum(alpha))
    assert fit_dirichlet(mean_log, mean_log, 0, 0) == pytest.approx(alpha, rel=1e-4)


@given(st.integers(0, 999), st.integers(2, 40), st.sampled_from(BETAS), st.sampled_from(DELTAS))
def test_the_gradient_vanishes_at_every_point_of_the_grid(seed, classes, beta, delta):
    draws = np.random.default_rng(seed).dirichlet(np.full(classes, 0.1), (2, 5))
    own, other = np.log(np.maximum(draws, 1e-7)).mean(axis=1)
    alpha = fit_dirichlet(own, other, beta, delta)
    gradient = (1 - beta) * (digamma(alpha.sum()) - digamma(alpha)) + own - beta * other
    assert gradient - 2 * delta * alpha == pytest.approx(0, abs=1e-4)


def test_the_fit_recovers_an_experts_counts_and_concentrations_from_frames():
    random, alpha = np.random.default_rng(0), np.array([[6, 1, 0.7], [2, 3, 1], [1, 1, 4]])
    tally, sample, counts = Tally.empty(3), CellSample(1, 3), np.zeros((3, 3), int)
    for frame in range(12):
        truth = random.integers(0, 3, (80, 100))
        gammas = random.gamma(alpha[truth])
        tensor = from_probabilities(gammas / gammas.sum(axis=2, keepdims=True))
        np.add.at(counts, (truth, tensor.argmin(axis=2)), 4)
        labels = np.kron(truth, np.ones((2, 2))).astype(np.uint8)
        tally += Tally.of_frame(tensor, labels)
        sample.add(frame, [tensor], labels)
    assert np.allclose(tally.dirichlet(0, 0).alpha, alpha, rtol=0.03)
    assert np.array_equal(tally.counts, counts)
    assert np.allclose(Tally.of_cells(sample.cells(), 0).log_sums, tally.log_sums / 4)
    # The outputs really are Dirichlet, so the search must not pick a heavily shrunk fit.
    assert search_dirichlet(tally, sample.cells()).delta <= 0.03


def test_ignored_pixels_and_pixels_without_evidence_are_not_counted():
    tensor, labels = uniform_tensor([0.8, 0.1, 0.1], (3, 1)), np.array([[0, 255, 1]], np.uint8)
    tensor[0, 0] = 0
    assert Tally.of_frame(tensor, labels).counts.tolist() == [[0, 0, 0], [1, 0, 0], [0, 0, 0]]
    sample = CellSample(2, 3)
    sample.add(0, [None, tensor], labels)
    assert (sample.cells().truth.tolist(), sample.cells().seen_by([0]).any()) == ([1], False)


def test_the_sample_is_bounded_and_even_over_frames_and_keeps_every_rare_cell():
    sample, labels = CellSample(1, 3), np.zeros((200, 200), np.uint8)
    labels[0, :5] = 2
    for frame in range(10):
        sample.add(frame, [uniform_tensor([0.8, 0.1, 0.1], (200, 200))], labels)
    cells = sample.cells()
    assert np.bincount(cells.truth).tolist() == [40_000, 0, 50]
    assert np.bincount(cells.truth, cells.weight) == pytest.approx([399_950, 0, 50])
    assert np.bincount(cells.frame) == pytest.approx([4000] * 10, rel=0.05)
