import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.recfunctions import structured_to_unstructured

from seg_fusion_ros.fusion.cloud import MAX_POINTS, CostmapSampler, ground_plane
from seg_fusion_ros.sensors.camera_model import rays
from seg_fusion_ros.sensors.image import Intrinsics
from support.builders import CLASSES

FLOOR, WALL, CHAIR = range(3)
HEIGHT_M, WALL_M = 0.8, 4.0


def room(size=(640, 480)):
    """A level camera faces a wall. Returns labels, lens and metres."""
    lens = Intrinsics.centred(0.8, size)
    down = rays(lens, size)[1]
    metres = np.minimum(HEIGHT_M / np.maximum(down, 1e-6), WALL_M).astype(np.float32)
    return np.where(metres < WALL_M, FLOOR, WALL).astype(np.uint8), lens, metres


def sample(labels, lens, metres, classes=CLASSES):
    points = CostmapSampler(classes).sample(labels, 255 - labels, lens, metres)
    return structured_to_unstructured(points.xyz), points


def cells(xyz):
    return {tuple(cell) for cell in np.floor(xyz[:, ::2] / 0.05).astype(int).tolist()}


@given(
    size=st.sampled_from([(1, 1), (3, 700), (64, 48), (330, 250), (640, 480)]),
    farthest_m=st.sampled_from([0.5, 5, 1e4]),
    holes=st.sampled_from([0, 0.5, 1]),
    seed=st.integers(0, 99),
)
def test_any_frame_gives_few_enough_of_its_own_points(size, farthest_m, holes, seed):
    random = np.random.default_rng(seed)
    labels = random.choice(np.uint8([0, 1, 2, 255]), size[::-1])
    metres = random.uniform(0.1, farthest_m, labels.shape).astype(np.float32)
    metres[random.random(labels.shape) < holes] = random.choice([0, np.nan])
    lens = Intrinsics.centred(0.8, size)
    xyz, points = sample(labels, lens, metres)
    assert len(xyz) <= MAX_POINTS
    assert len(xyz) or holes or size == (1, 1)
    assert np.array_equal(points.confidence, 255 - points.labels)
    known = (metres > 0) & (labels != 255)
    own = np.column_stack([(rays(lens, size) * metres)[:, known].T, labels[known]])
    kept = np.column_stack([xyz, points.labels])
    assert np.isin(*(np.ascontiguousarray(a, "f4").view("V16") for a in (kept, own))).all()


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080)])
def test_a_thin_pole_and_the_whole_wall_survive_the_thinning(size):
    labels, lens, metres = room(size)
    pole = (metres > 3) & (np.abs(rays(lens, size)[0] * 3 - 0.525) < 0.012)
    labels[pole], metres[pole] = CHAIR, 3.02
    xyz, points = sample(labels, lens, metres)
    assert cells(xyz[points.labels == CHAIR]) == {(10, 60)}
    wall = cells((rays(lens, size) * metres)[:, labels == WALL].T)
    assert len(wall - cells(xyz[points.labels == WALL])) <= 2 < len(wall) / 20


def test_floor_that_took_the_label_of_a_wall_is_dropped_and_a_flat_thing_is_kept():
    labels, lens, metres = room()
    foot = np.flatnonzero(labels[:, 0] == FLOOR)[0]
    labels[foot : foot + 5] = WALL
    labels[420:440, 300:340] = CHAIR
    xyz, points = sample(labels, lens, metres)
    assert xyz[points.labels == WALL, 2].min() == WALL_M
    assert (points.labels == CHAIR).any()
    xyz, points = sample(labels, lens, metres, ("a", "b", "c"))  # No class is the ground.
    assert xyz[points.labels == WALL, 2].min() < WALL_M - 0.1


def test_points_between_a_thing_and_the_floor_behind_it_are_dropped_and_a_thin_thing_is_kept():
    labels, lens, metres = room((320, 240))
    labels[180:200, 100:141], labels[180:200, 200] = CHAIR, CHAIR
    metres[180:200, 100:140], metres[180:200, 140], metres[180:200, 200] = 1.0, 2.0, 1.5
    xyz, points = sample(labels, lens, metres)
    assert set(xyz[points.labels == CHAIR, 2]) == {1.0, 1.5}


@given(pitch=st.floats(-0.2, 1.2), height_m=st.floats(0.9, 2), seed=st.integers(0, 99))
def test_the_ground_is_found_under_a_table_that_is_labelled_as_ground(pitch, height_m, seed):
    random = np.random.default_rng(seed)
    up = np.array([0, -np.cos(pitch), -np.sin(pitch)])
    axes = np.array([[1, 0, 0], [0, -np.sin(pitch), np.cos(pitch)], up])
    above_m = np.repeat([0, 0.75], [500, 300]) + random.normal(0, 0.005, 800)
    points = np.column_stack([random.uniform(1, 3, (800, 2)), above_m - height_m]) @ axes
    normal, found_m = ground_plane(points, points, random)
    np.testing.assert_allclose([*normal, found_m], [*up, height_m], atol=0.02)
    assert ground_plane(points[:5], points, random) is None
