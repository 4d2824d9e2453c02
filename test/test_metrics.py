import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from seg_fusion_ros.metrics import class_iou, confusion, mean_iou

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
