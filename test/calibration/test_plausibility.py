"""Wrong labels against hard scenes, on made-up images of blocks."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seg_fusion_ros.calibration.plausibility import doubt_of
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import from_probabilities

CLASSES = tuple("abcdefgh")


def scenes(seed, frames=8):
    return np.random.default_rng(seed).integers(0, 8, (frames, 12, 16)).astype(np.uint8)


def answers(truth, skill, seed=1000):
    right = np.random.default_rng(seed).random(truth.shape) < skill
    return np.where(right, truth, scenes(seed + 1, len(truth)))


def doubt(truth, **experts):
    tensors = {name: from_probabilities(np.eye(8)[given]) for name, given in experts.items()}
    frames = [({name: own[i] for name, own in tensors.items()}, t) for i, t in enumerate(truth)]
    return doubt_of(dict.fromkeys(experts, ClassMapping.whole(8)), CLASSES, frames)


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(0.15, 1), st.integers(3, 8))
def test_weak_and_useless_experts_and_one_lost_class_raise_no_doubt(seed, skill, frames):
    truth = scenes(seed, frames)
    weak = answers(truth, skill)
    assert not doubt(truth, weak=np.where(weak == 2, 5, weak), useless=answers(truth, 0, 2000))


@settings(max_examples=15)
@given(st.permutations(range(8)).filter(lambda order: order != sorted(order)))
def test_any_other_order_of_the_ids_is_noticed_and_blamed_on_who_has_it(order):
    truth, table = scenes(0), np.array(order, np.uint8)
    good = answers(truth, 0.7)
    assert "the label ids seem" in doubt(table[truth], rgb=good, depth=good)
    assert "the classes of 'depth' seem" in doubt(truth, rgb=good, depth=table[good])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda truth: truth - 1, "off by one, too low"),
        (lambda truth: truth[:, ::-1], "upside down"),
        (lambda truth: np.roll(truth, -1, axis=0), "frame after theirs"),
        (lambda truth: np.roll(truth, 1, axis=0), "frame before theirs"),
        (lambda truth: scenes(7), "check that the labels belong to these images"),
    ],
)
def test_the_cause_is_named(change, cause):
    assert cause in doubt(change(scenes(0)), rgb=answers(scenes(0), 0.7))


def test_many_frames_of_a_parked_camera_are_one_scene():
    truth = np.repeat(scenes(0, 1), 30, axis=0)
    assert "too few frames" in doubt(truth, rgb=answers(truth, 0.98))
