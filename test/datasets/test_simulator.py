from itertools import combinations

import numpy as np
import pytest

from seg_fusion_ros.datasets.simulator import CLASSES, DEFAULT_CAMERA, SIZE, SPLITS, Car
from seg_fusion_ros.datasets.simulator.street import MARKING, PERSON, ROAD, SKY, Street


def pixels(seed, time_s, darkness):
    sample = Car().render(Street(seed), time_s, darkness)
    return {name: p.pixels for name, p in sample.images.items()} | {"labels": sample.labels}


def test_a_seed_and_a_time_fix_the_frame():
    first = pixels(1, 2.0, 0.5)
    for other, same in (
        (pixels(1, 2.0, 0.5), True),
        (pixels(2, 2.0, 0.5), False),
        (pixels(1, 2.5, 0.5), False),
    ):
        assert [np.array_equal(first[name], other[name]) for name in first] == [same] * 4


def test_depth_and_labels_agree_with_the_geometry():
    frame = pixels(0, 1.0, 0)
    assert set(np.unique(frame["labels"])) == set(range(len(CLASSES)))
    rows, columns = np.nonzero(np.isin(frame["labels"], (ROAD, MARKING)) & (frame["depth"] > 0))
    below_m = (
        frame["depth"][rows, columns] * ((rows + 0.5) / SIZE[1] - 0.5) / DEFAULT_CAMERA.lens.fy
    )
    assert below_m == pytest.approx(1.5, rel=0.05)
    assert not frame["depth"][frame["labels"] == SKY].any()


def test_night_darkens_rgb_alone_and_people_stay_warm():
    day, night = pixels(0, 1.0, 0), pixels(0, 1.0, 1)
    assert night["rgb"].mean() < day["rgb"].mean() / 4
    assert np.array_equal(day["labels"], night["labels"])
    assert np.array_equal(day["depth"], night["depth"])
    thermal, labels = night["thermal"], night["labels"]
    assert np.median(thermal[labels == PERSON]) > np.median(thermal[labels == ROAD]) + 100
    assert np.ptp(thermal) < 1500


def test_no_street_is_in_two_splits_or_in_the_demo():
    assert not any(set(a) & set(b) for a, b in combinations([*SPLITS.values(), [0]], 2))
