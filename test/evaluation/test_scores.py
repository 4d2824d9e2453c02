from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.evaluation.comparison import condition_of
from seg_fusion_ros.evaluation.scores import block_of, blocks_for, gain_interval, score_frame
from seg_fusion_ros.experts.tensor import from_probabilities
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.kernels import reference
from seg_fusion_ros.fusion.methods import average
from seg_fusion_ros.fusion.methods.rule import RuleSet
from seg_fusion_ros.fusion.registration import Registration
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.metrics import confusion, mean_iou, overlaps


@given(
    st.integers(0, 999),
    st.sampled_from([0, 0.4]),
    st.sampled_from([(17, 11), (90, 7), (4, 3), (80, 60)]),
    st.sampled_from([1, 40]),
)
def test_a_frames_score_agrees_with_its_labels_and_confidence(seed, holes, size, run):
    random = np.random.default_rng(seed)
    p = random.dirichlet(np.ones(3), (2, 4, 5)) * (random.random((2, 4, 5, 1)) >= holes)
    answers = tuple(StampedTensor("", 0, 0, from_probabilities(one)) for one in p)

    def rules(members):
        rule = average.rule([None] * len(members), 3)
        return replace(rule, temperature=0.7, confidence_bias=np.array([0.5, 0, -0.5]))

    labels, confidence = reference.fuse([a.tensor for a in answers], rules, size)
    frame = FusedFrame(
        Job(
            0, None, None, answers, RuleSet("", "", "", rules), Registration((None, None), None, 5)
        ),
        labels,
        confidence,
    )
    truth = (
        random.choice(np.uint8([0, 1, 2, 255]), labels.size)
        .repeat(run)[: labels.size]
        .reshape(labels.shape)
    )
    score = score_frame(frame, truth, 3)
    assert np.array_equal(score.counts, confusion(truth, labels, 3))
    right = (truth == labels) & (truth != 255)
    assert np.array_equal(
        score.by_confidence[:, :, 1].sum(0), np.bincount(confidence[right], minlength=256)
    )

    # Where the label is the truth, the log loss is that of the confidence.
    known = labels != 255
    expected = -np.log(confidence[known] / 255).sum() + (~known).sum() * np.log(3)
    assert score_frame(frame, labels * known, 3).log_loss == pytest.approx(expected, rel=0.01)


def test_no_output_is_all_wrong_and_a_uniform_guess():
    score = score_frame(None, np.uint8([[0, 1, 255]]), 2)
    assert (mean_iou(score.counts), score.log_loss) == (0, pytest.approx(2 * np.log(2)))


@given(st.integers(1, 10**6))
def test_frames_fill_a_bounded_number_of_blocks(frames):
    assert (block_of(0, frames), block_of(frames - 1, frames) + 1) == (0, blocks_for(frames))
    assert blocks_for(frames) <= min(frames, 200)


def test_the_interval_is_paired_and_covers_a_true_tie_about_as_often_as_it_says():
    random, covered = np.random.default_rng(0), 0

    def blocks(accuracies):
        return np.array([overlaps(1000 * np.array([[a, 1 - a], [1 - a, a]])) for a in accuracies])

    for _ in range(100):
        scenes = random.uniform(0.6, 0.9, 30)
        low, high = gain_interval(*(blocks(scenes + random.normal(0, 0.01, 30)) for _ in "ab"))
        covered += low <= 0 <= high
        assert high - low < 3  # Unpaired, the scenes' own spread would make it about 12.
    assert 85 <= covered < 100
    assert gain_interval(blocks(scenes + 0.01), blocks(scenes))[0] > 0
    assert gain_interval(blocks(scenes[:2]), blocks(scenes[:2])) is None


@pytest.mark.parametrize(
    ("name", "condition"),
    [
        ("00131D.png", "day"),
        ("00741n.PNG", "night"),
        ("Night_drive-003", "night"),
        ("17.5_day.png", "day"),
        ("monday_3.png", None),
        ("garden.png", None),
    ],
)
def test_day_and_night_are_read_from_a_frames_name(name, condition):
    assert condition_of(name) == condition
