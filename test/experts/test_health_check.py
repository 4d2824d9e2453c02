from itertools import groupby
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.health_check import HealthCheck
from seg_fusion_ros.experts.pipeline import ExpertConfig, ExpertPipeline, Inference
from seg_fusion_ros.host import Placement
from seg_fusion_ros.recording.messages import header_message, image_message
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry
from seg_fusion_ros.sensors.image import CameraImage
from support.builders import bands, card

BLACK = None


class ShiftModel:
    """Its tensor is the shift of the image that it ran on."""

    def __init__(self):
        self.shift, self.runs = None, []

    def infer(self, images, weight, sample):
        self.runs.append(self.shift)
        return Inference(self.shift)


def watch(shifts, hz=10, made=None, tolerate=(), **options):
    """Each image is the bands at a shift. Returns a letter a frame, and the network's runs."""
    camera, model, letters = Camera(name="rgb", modality="rgb", topic="/rgb"), ShiftModel(), ""
    config = ExpertConfig("rgb", Path(), made or card(), (camera,), Placement(), tolerate)
    pipeline = ExpertPipeline(config, model, Geometry([camera]), **options)
    for number, shift in enumerate(shifts):
        pixels = 0 * bands()["rgb"] if shift is BLACK else bands(shift)["rgb"]
        pixels[0, 0] = number % 5  # A telemetry counter, which goes on in a frozen image.
        model.shift, message = shift, image_message(pixels, "rgb8", header_message(0, "camera"))
        output = pipeline.process([CameraFrame(camera, message, round(number * 1e9 / hz))])
        assert output.tensor == (shift if output.health.usable else None)
        letters += "." if output.health.usable else output.health.blind_cause[:1] or "-"
    return letters, model.runs


def test_a_freeze_loses_its_vote_at_once_is_named_after_half_a_second_and_ends_by_itself():
    assert watch([1, 2, 3, *[3] * 8, 4, 5, 6, 7])[0] == "...-----fffff.."


@pytest.mark.parametrize("hz", [1, 9, 27])
def test_a_camera_that_shows_each_image_three_times_is_healthy_and_inferred_once(hz):
    letters, runs = watch([number // 3 + 1 for number in range(30)], hz)
    assert (letters, runs) == (".--" + "." * 27, list(range(1, 11)))


def test_such_a_camera_can_still_freeze():
    assert watch([1, 1, 1, 2, 2, 2, *[3] * 20], 27)[0][6:] == "..." + "-" * 11 + "f" * 6


def test_a_parked_robot_is_healthy_for_its_sensors_noise():
    health_check, random = HealthCheck(card()), np.random.default_rng(0)
    for number in range(100):
        pixels = bands()["rgb"] + (random.random((48, 64, 3)) < 0.001)
        assert health_check.check([CameraImage("rgb", pixels)], number * 10**8).usable


@pytest.mark.parametrize(
    ("clock", "before", "may_be_still"),
    [
        ("real", [], True),
        ("real", [*[1] * 9, 2, 3], True),
        ("real", [1, 2, 3], False),
        ("real", [*[BLACK] * 9, 1, 2, 3], False),
        ("simulated", [1, 2, 3], True),
        (None, [], False),
    ],
)
def test_repeats_may_be_a_still_scene_from_the_start_or_under_simulated_time(
    clock, before, may_be_still
):
    assert watch([*before, *[4] * 20], clock=clock)[0][-1] == ("." if may_be_still else "f")


def test_a_camera_that_stalled_at_its_start_can_freeze_once_it_has_shown_noise():
    health_check, random = HealthCheck(card(), clock="real"), np.random.default_rng(0)
    noises = random.integers(9, size=(20, 240, 320, 3), dtype=np.uint8)
    for number, at in enumerate([*[0] * 10, *range(20), *[19] * 10]):
        image = CameraImage("rgb", bands(0, (320, 240))["rgb"] + noises[at])
        health = health_check.check([image], number * 10**8)
        assert health.usable == (number < 30)


def test_under_simulated_time_a_shift_is_motion_and_noise_is_not():
    health_check, random, moves = (
        HealthCheck(card(), clock="simulated"),
        np.random.default_rng(0),
        [],
    )
    for number, shift in enumerate([0] * 5 + [16, 32] + [32] * 5):
        noise = random.integers(20, size=(480, 640, 3), dtype=np.uint8)
        image = CameraImage("rgb", bands(shift, (640, 480))["rgb"] + noise)
        moves.append(health_check.check([image], number).moved_ns)
    assert moves == [0] * 5 + [None] * 2 + [6] * 5


def test_a_tolerated_kind_is_not_blindness():
    assert watch([1] * 20 + [BLACK], tolerate=["frozen"]) == ("." * 20 + "b", [1])


def test_a_flickering_fault_does_not_flap():
    shifts = [BLACK if number % 5 == 0 else number % 60 + 1 for number in range(200)]
    assert len([*groupby(watch(shifts)[0])]) <= 3


@given(st.lists(st.booleans(), max_size=40), st.sampled_from([5, 30]))
def test_a_bad_image_never_votes_and_a_healthy_camera_always_returns(broken, hz):
    pattern = [*broken, *[False] * (2 * hz + 2)]
    letters, _ = watch(
        [BLACK if bad else number % 60 + 1 for number, bad in enumerate(pattern)], hz
    )
    assert all(letter != "." for letter, bad in zip(letters, pattern, strict=True) if bad)
    assert letters[-1] == "."


def test_depth_in_the_wrong_unit_has_no_returns_and_the_cause_names_the_units():
    health = HealthCheck(card("depth")).check(
        [CameraImage("depth", np.float32(bands()["depth"]))], 0
    )
    assert health.blind_cause.startswith("no returns: depth is about 3000 m, outside 0.1 to 65 m")
    assert "depth_unit_m" in health.blind_cause


def test_an_expert_with_two_cameras_sees_as_well_as_the_worse_and_names_it():
    def judge(rgb, depth_mm):
        images = [CameraImage("rgb", rgb), CameraImage("depth", depth_mm / np.float32(1000))]
        return HealthCheck(card("rgb,depth")).check(images, 0)

    rgb, depth = bands()["rgb"], bands()["depth"]
    assert (judge(rgb, depth).usable, judge(rgb, depth).weight.min()) == (True, 1)
    assert (judge(rgb // 20 + 60, depth).usable, judge(rgb // 20 + 60, depth).weight.max() < 1) == (
        True,
        True,
    )
    assert not judge(0 * rgb, depth).usable
    assert judge(0 * rgb, depth).blind_cause.endswith("(its rgb camera)")
    assert judge(rgb, 0 * depth).blind_cause.endswith("(its depth camera)")
