"""Each method against its formula, written out independently."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from seg_fusion_ros.fusion.kernels.reference import fuse_cells
from seg_fusion_ros.fusion.methods import CARD_RULES
from seg_fusion_ros.fusion.methods.rule import Statistics, smoothed
from support.builders import uniform_tensor

CASES = given(st.integers(0, 999), st.integers(1, 4))


def case(seed, experts, classes=4):
    random = np.random.default_rng(seed)
    prior = random.dirichlet(np.full(classes, 3))
    likelihoods = random.dirichlet(np.ones(classes), (experts, classes))
    alphas = random.uniform(0.2, 4, (experts, classes, classes))
    statistics = [
        Statistics(1e6 * prior[:, None] * m, a) for m, a in zip(likelihoods, alphas, strict=True)
    ]
    tensors = [uniform_tensor(p, (1, 1)) for p in random.dirichlet(np.ones(classes), experts)]
    outputs = [np.exp(tensor[0, 0] / -16) for tensor in tensors]
    return prior, likelihoods, statistics, tensors, outputs


def fused(method, statistics, tensors):
    rule = CARD_RULES[method](statistics, tensors[0].shape[2])
    return np.exp(fuse_cells(tensors, lambda _: rule)[0][0, 0])


@CASES
def test_average_is_the_mean(seed, experts):
    _, _, statistics, tensors, outputs = case(seed, experts)
    assert fused("average", statistics, tensors) == pytest.approx(sum(outputs) / np.sum(outputs))


@CASES
def test_bayes_multiplies_one_prior_by_a_column_per_expert(seed, experts):
    prior, likelihoods, statistics, tensors, outputs = case(seed, experts)
    columns = [m[:, y.argmax()] for m, y in zip(likelihoods, outputs, strict=True)]
    joint = prior * np.prod(columns, axis=0)
    assert fused("bayes", statistics, tensors) == pytest.approx(joint / joint.sum())


@CASES
def test_dirichlet_multiplies_one_prior_by_a_density_per_expert(seed, experts):
    prior, _, statistics, tensors, outputs = case(seed, experts)
    score = np.log(prior)
    for expert, y in zip(statistics, outputs, strict=True):
        # SciPy wants y on the simplex, which 8 bits miss by a little.
        score += [stats.dirichlet.logpdf(y / y.sum(), alpha) for alpha in expert.alpha]
        score += (expert.alpha - 1).sum(axis=1) * np.log(y.sum())
    assert fused("dirichlet", statistics, tensors) == pytest.approx(special.softmax(score))


@pytest.mark.parametrize("method", CARD_RULES)
def test_an_uncalibrated_expert_alone_is_taken_at_its_word(method):
    tensor = uniform_tensor([0.1, 0.6, 0.3], (1, 1))
    assert fused(method, [None], [tensor]) == pytest.approx([0.1, 0.6, 0.3], abs=0.02)


@pytest.mark.parametrize("method", ["bayes", "dirichlet"])
def test_a_trusted_expert_that_only_repeats_the_prior_changes_nothing(method):
    prior, _, statistics, tensors, _ = case(3, 1)
    both = fused(method, [*statistics, None], [*tensors, uniform_tensor(prior, (1, 1))])
    assert both == pytest.approx(fused(method, statistics, tensors), abs=0.02)


def test_a_class_that_calibration_never_saw_can_still_be_predicted():
    counts = smoothed(np.array([[9000.0, 900, 9], [100, 900, 2], [0, 0, 0]]))
    expert = Statistics(counts, np.ones((3, 3)))
    assert fused("bayes", [expert], [uniform_tensor([0.1, 0.1, 0.8], (1, 1))]).argmax() == 2
