from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.datasets.simulator import cameras_of, capture
from seg_fusion_ros.datasets.simulator.street import Street
from seg_fusion_ros.experts.tensor import from_probabilities, has_evidence
from seg_fusion_ros.fusion.sampling import resample, sample_at
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera_model import cell_centres
from seg_fusion_ros.sensors.geometry import CameraPair
from seg_fusion_ros.sensors.image import Intrinsics, resize_nearest
from seg_fusion_ros.sensors.poses import Pose
from seg_fusion_ros.sensors.warping import Depth, lookup, thinned

GRID = (80, 60)
LENS = Intrinsics(1.0, 4 / 3)


def beside(x_m):
    return CameraPair(LENS, LENS, Pose.of(np.eye(3), (x_m, 0, 0)))


def wall_and_post(shift=0.0):
    """A post at 1 m over the middle fifth of the target's view, before a wall at 10 m."""
    across = cell_centres((160, 120))[0] - shift
    return np.where(np.abs(across - 0.5) < 0.1, 1, 10).astype(np.float32)


@given(st.floats(-0.3, 0.3), st.floats(1, 50), st.booleans())
def test_parallax_is_baseline_over_distance_from_depth_or_from_the_plane(x_m, distance_m, measured):
    depth = Depth(np.full((120, 160), distance_m, np.float32), None) if measured else None
    uv = lookup(beside(x_m), GRID, depth, 3.0 if measured else distance_m)
    expected = cell_centres(GRID) - np.reshape([x_m / distance_m, 0], (2, 1, 1))
    clear = np.abs(np.abs(expected[0] - 0.5) - 0.5) > 1e-5
    expected[:, np.abs(expected[0] - 0.5) > 0.5] = np.nan
    assert np.allclose(uv[:, clear], expected[:, clear], atol=1e-5, equal_nan=True)


@pytest.mark.parametrize("depth_x_m", [0.0, 0.1, -0.05])
def test_a_camera_abstains_on_what_a_nearer_thing_hides_from_it(depth_x_m):
    depth = Depth(wall_and_post(-depth_x_m), beside(depth_x_m) if depth_x_m else None)
    across, seen_at = cell_centres(GRID)[0, 30], lookup(beside(0.1), GRID, depth, 5.0)[0, 30]

    def between(low, high):
        return (across > low) & (across < high)

    assert seen_at[between(0.42, 0.58)] == pytest.approx(across[between(0.42, 0.58)] - 0.1)
    assert np.isnan(seen_at[between(0.325, 0.385)]).all()
    for clear in (between(0.1, 0.28), between(0.68, 0.95)):
        assert seen_at[clear] == pytest.approx(across[clear] - 0.01)


def test_a_floor_seen_at_a_grazing_angle_does_not_hide_itself():
    below = np.maximum(cell_centres((160, 120))[1] - 0.5, 1e-3) / LENS.fy
    floor = Depth((0.3 / below * (below > 0.01)).astype(np.float32), None)
    for position_m in ((0.1, 0, 0), (0, -0.05, 0)):
        uv = lookup(CameraPair(LENS, LENS, Pose.of(np.eye(3), position_m)), GRID, floor, 5.0)
        assert not np.isnan(uv[:, 5:48, 16:-4]).any()


def test_the_simulators_views_land_on_one_another():
    eyes, street = cameras_of(load_rig("sim_unaligned")), Street(3)
    eyes["thermal"] = replace(eyes["thermal"], pose=Pose.of_angles((0.5, -0.2, 0), (2, -4, 3)))
    seen = {name: capture(eye, street, 1.0, 0) for name, eye in eyes.items()}
    pairs = {name: CameraPair(eye.lens, eyes["rgb"].lens, eye.pose) for name, eye in eyes.items()}
    depth = Depth(thinned(seen["depth"].images["depth"].pixels), pairs["depth"])
    truth = resize_nearest(seen["rgb"].labels, GRID)
    tensor = from_probabilities(np.eye(9)[seen["thermal"].labels])

    def wrong(tensor):
        return (tensor.argmin(axis=2) != truth)[has_evidence(tensor)].mean()

    by_depth, by_plane = (
        sample_at(tensor, lookup(pairs["thermal"], GRID, d, 5.0)) for d in (depth, None)
    )
    assert 0.4 < has_evidence(by_depth).mean() < 0.6
    assert wrong(by_depth) < 0.04
    assert min(wrong(by_plane), wrong(resample(tensor, GRID))) > 3 * wrong(by_depth)


@given(st.integers(0, 999), st.tuples(st.integers(1, 9), st.integers(1, 9)))
def test_sampling_at_a_grids_own_uv_is_resampling(seed, grid):
    random = np.random.default_rng(seed)
    tensor = from_probabilities(
        random.dirichlet(np.ones(4), (5, 7)) * (random.random((5, 7, 1)) > 0.3)
    )
    uv = (cell_centres(grid) + 1e-6).astype(np.float32)
    assert sample_at(tensor, uv) == pytest.approx(resample(tensor, grid).astype(int), abs=1)
    assert not sample_at(tensor, uv * np.nan).any()


def test_resizing_labels_invents_no_class():
    assert resize_nearest(np.uint8([[0, 8]]), (8, 1)).tolist() == [[0] * 4 + [8] * 4]
