"""The faults here are made without the injector, and with other parameters than its own."""

from functools import cache

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from seg_fusion_ros.datasets.simulator import Car
from seg_fusion_ros.datasets.simulator.street import Street
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.sensors.health import (
    LOOSEST,
    MIN_WEIGHT,
    ImageLimits,
    Measures,
    blindness,
    loosened,
    measure,
    weight,
)
from seg_fusion_ros.sensors.image import MODALITIES, CameraImage, resize, resize_nearest


@cache
def scene(modality, darkness=0.0):
    return Car().render(Street(7), 3.0, darkness).images[modality].pixels


def health(modality, pixels, limits=None):
    return blindness(measure(CameraImage(modality, pixels)), modality, limits or ImageLimits())


def weight_of(modality, pixels):
    return weight(measure(CameraImage(modality, pixels)), modality)


def with_noise(values, sigma, dtype=np.uint8):
    noisy = values + np.random.default_rng(0).normal(0, sigma, values.shape)
    return np.clip(noisy, 0, np.iinfo(dtype).max).astype(dtype)


def through_jpeg(pixels):
    return cv2.imdecode(cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 60])[1], -1)


@pytest.mark.parametrize("size", [(80, 60), (160, 120), (424, 240), (1280, 720)])
@pytest.mark.parametrize("darkness", [0.0, 1.0])
@pytest.mark.parametrize("modality", MODALITIES)
def test_a_scene_is_healthy_by_day_and_night_at_any_size(modality, darkness, size):
    scale = resize_nearest if modality == "depth" else resize
    assert health(modality, scale(scene(modality, darkness), size)) is None


@pytest.mark.parametrize("size", [(320, 240), (848, 480), (1280, 720)])
def test_each_kind_of_blind_colour_image_is_named(size):
    rgb = resize(scene("rgb"), size)
    glow = np.linspace(40, 90, size[0])[None, :, None] ** 1.1 * np.ones(rgb.shape)
    stamped = 0 * rgb
    cv2.putText(stamped, "12:00:00", (0, size[1] // 20), 0, size[1] / 900, (255,) * 3)
    defocused = cv2.blur(cv2.blur(rgb, (size[0] // 25,) * 2), (size[0] // 25,) * 2)
    images = [
        ("black", with_noise(0 * rgb + 4, 3)),
        ("black", stamped),
        ("saturated", with_noise(40.0 * rgb, 1)),
        ("noise", with_noise(0 * rgb + 128, 60)),
        ("noise", through_jpeg(with_noise(0 * rgb + 128, 70))),
        ("covered", with_noise(0 * rgb + 90, 2)),
        ("covered blurred", with_noise(glow, 2)),
        ("blurred", with_noise(defocused, 3)),
        ("blurred", through_jpeg(cv2.GaussianBlur(rgb, (0, 0), size[0] / 80))),
    ]
    for number, (kinds, pixels) in enumerate(images):
        assert health("rgb", pixels) in kinds.split(), number


def test_blind_thermal_and_depth_images_are_named():
    counts, depth_m = scene("thermal"), scene("depth")
    solid_m = np.where(depth_m > 0, depth_m, np.float32(40))
    random = np.random.default_rng(0)
    assert health("thermal", with_noise(0 * counts + 29000, 4, np.uint16)) == "covered"
    assert health("thermal", 0 * counts + 65535) == "saturated"
    assert health("thermal", cv2.GaussianBlur(counts, (0, 0), 7)) == "blurred"
    assert health("depth", depth_m * (random.random(depth_m.shape) < 0.005)) == "no returns"
    assert health("depth", 0 * depth_m + 10) == "saturated"
    assert health("depth", random.uniform(0.3, 6, depth_m.shape).astype("f4")) == "noise"
    assert health("depth", cv2.GaussianBlur(solid_m, (0, 0), 7)) == "blurred"


def test_depth_with_holes_a_flat_wall_and_a_bare_corridor_are_healthy():
    depth_m, random = scene("depth"), np.random.default_rng(0)
    y, x = np.abs(np.mgrid[-1:1:480j, -1.3:1.3:640j]).astype(np.float32)
    corridor_m = np.minimum(np.minimum(1 / x, 1.2 / y), 5).round(3)
    speckled_m = depth_m * (random.random(depth_m.shape) < 0.5)
    for pixels in (speckled_m, depth_m * (np.arange(480) < 100), 0 * depth_m + 2, corridor_m):
        assert health("depth", pixels) is None
    assert weight_of("depth", speckled_m) == 1


@pytest.mark.parametrize(("name", "other"), [("nyuv2", "depth"), ("mfnet", "thermal")])
def test_real_frames_are_healthy_and_keep_their_weight(real_data, name, other):
    split = open_split(str(real_data / name / "val"), ["rgb", other], labelled=True)
    for index in range(len(split)):
        for modality, image in split.read(index).images.items():
            assert health(modality, image.pixels) is None
            assert weight_of(modality, image.pixels).min() > 0.8


def test_the_weight_falls_with_milder_faults_and_only_under_a_cover():
    rgb = scene("rgb")
    assert weight_of("rgb", rgb) == 1
    for milder, worse in [
        (cv2.blur(rgb, (13, 1)), cv2.blur(rgb, (25, 1))),
        (cv2.blur(rgb, (1, 9)), cv2.blur(rgb, (1, 25))),
        (with_noise(rgb, 30), with_noise(rgb, 70)),
        (rgb // 5, rgb // 12),
    ]:
        assert 1 > weight_of("rgb", milder).mean() > weight_of("rgb", worse).mean() > 0.29
    taped = rgb.copy()
    taped[-150:] = with_noise(0 * rgb[-150:] + 12, 2)
    graded = weight_of("rgb", taped)
    assert (graded[-8:] == np.float32(MIN_WEIGHT)).all()
    assert (graded[:12] == 1).all()


@given(st.sampled_from(MODALITIES), st.integers(1, 700), st.integers(1, 700), st.integers(0, 255))
def test_any_size_and_content_gives_a_weight_in_range(modality, width, height, top):
    shape = (height, width, 3) if modality == "rgb" else (height, width)
    pixels = np.random.default_rng(top).integers(0, top + 1, shape, np.uint8)
    graded = weight_of(modality, pixels.astype(np.float32) if modality == "depth" else pixels)
    assert ((graded >= np.float32(MIN_WEIGHT)) & (graded <= 1)).all()


@given(st.lists(st.tuples(*[st.floats(0, 9)] * 4), min_size=1, max_size=30))
def test_calibration_only_loosens_the_limits_and_only_so_far(rows):
    limits = loosened([Measures(0, *row) for row in rows])
    for key, default in ImageLimits():
        low, high = sorted((default, getattr(LOOSEST, key)))
        assert low <= getattr(limits, key) <= high


def test_a_soft_camera_passes_once_calibrated_and_no_card_can_tighten_a_limit():
    soft = cv2.GaussianBlur(scene("rgb"), (0, 0), 4.5)
    assert health("rgb", soft) == "blurred"
    assert health("rgb", soft, loosened([measure(CameraImage("rgb", soft))])) is None
    with pytest.raises(ValidationError):
        ImageLimits(min_sharpness=0.5)
