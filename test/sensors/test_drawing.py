from itertools import combinations

import cv2
import numpy as np
import pytest

from seg_fusion_ros.experts.classes import palette_of, with_colors
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.image import CameraImage


@pytest.mark.parametrize("size", [(1, 1), (8, 8), (64, 48), (640, 480)])
@pytest.mark.parametrize("count", [2, 150])
def test_the_overlay_fits_any_size_and_class_count(size, count):
    palette = palette_of(with_colors([f"class {k}" for k in range(count)]))
    labels = np.random.default_rng(0).integers(0, count, size[::-1]).astype(np.uint8)
    image = CameraImage("depth", np.ones((10, 10), np.float32))
    assert palette.overlay(labels, image, "bayes: depth").shape == (*labels.shape, 3)


def test_the_overlay_names_the_experts_and_shows_each_class_in_its_legend():
    classes = with_colors(["floor", "wall", "chair"])
    unknown = np.full((240, 320), 255, np.uint8)
    one, two = (palette_of(classes).overlay(unknown, None, title) for title in ("a", "a + b"))
    assert (one[:20] != two[:20]).any()
    assert not one[40:].any()  # The floor in front of the robot stays in pair.
    assert all((one[20:40] == entry.color).all(axis=2).any() for entry in classes)


@pytest.mark.parametrize("rig", ["indoor", "street", "sim", None])
def test_any_two_classes_can_be_told_apart(rig):
    classes = load_rig(rig).classes() if rig else with_colors(list("abcdefghijklmnopqrst"))
    lab = cv2.cvtColor(np.float32([[one.color for one in classes]]) / 255, cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(one - other) for one, other in combinations(lab, 2)) > 25
