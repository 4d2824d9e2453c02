import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from seg_fusion_ros.metrics import (
    calibration_error,
    class_iou,
    confusion,
    mean_accuracy_and_precision,
    mean_iou,
)

IDS = arrays(np.uint8, (5, 6), elements=st.sampled_from([0, 1, 2, 255]))


def test_ignored_pixels_do_not_count_and_unknown_is_wrong():
    truth, predicted = np.array([[0, 0, 1, 255], [0, 255, 2, 1]], np.uint8)
    counts = confusion(truth, predicted, 3)
    assert class_iou(counts)[:2].tolist() == [50, 0]
    assert mean_iou(counts) == 25  # Class 2 is predicted, but absent from the truth.


@given(IDS, IDS)
def test_iou_is_intersection_over_union(truth, predicted):
    scores = class_iou(confusion(truth, predicted, 3))
    for k in np.unique(truth[truth != 255]):
        actual, claimed = truth == k, (predicted == k) & (truth != 255)
        assert scores[k] == pytest.approx(100 * (actual & claimed).sum() / (actual | claimed).sum())


def test_accuracy_and_precision_run_over_the_classes_present():
    counts = np.array([[6, 2, 0, 2], [0, 0, 0, 0], [2, 3, 0, 0]])
    assert mean_accuracy_and_precision(counts) == pytest.approx((30, 37.5))


@given(st.integers(0, 999))
def test_the_calibration_error_is_the_usual_one_over_15_bins(seed):
    random = np.random.default_rng(seed)
    levels, right = random.integers(0, 256, 500), random.random(500) < 0.6
    by_confidence = np.zeros((256, 2), int)
    np.add.at(by_confidence, (levels, right.astype(int)), 1)
    bins = np.digitize(levels, 17 * np.arange(1, 15))
    gaps = [abs((levels / 255 - right)[bins == b].sum()) for b in range(15)]
    assert calibration_error(by_confidence) == pytest.approx(100 * sum(gaps) / 500)
