import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.decoding import (
    decode,
    encode,
    intrinsics_from_matrix,
    intrinsics_to_matrix,
)
from seg_fusion_ros.sensors.picture import MODALITIES, Picture
from support.builders import image_fields

SIDES = st.integers(1, 5)
ENCODINGS = ["rgb8", "bgr8", "16UC1", "32FC1", "mono8", "mono16", "yuyv", ""]


@given(arrays(np.uint8, st.tuples(SIDES, SIDES, st.just(3))))
def test_rgb8_and_bgr8_give_the_same_picture(rgb):
    assert (decode(image_fields(rgb, "rgb8"), "rgb").pixels == rgb).all()
    assert (decode(image_fields(rgb[:, :, ::-1], "bgr8"), "rgb").pixels == rgb).all()


@given(arrays(np.uint16, st.tuples(SIDES, SIDES)), st.integers(0, 5), st.booleans())
def test_row_padding_and_byte_order_leave_the_values_alone(counts, padding, big):
    rows = counts.astype(">u2" if big else "<u2").view(np.uint8)
    padded = np.pad(rows, ((0, 0), (0, padding)), constant_values=7)
    image = image_fields(padded, "mono16", width=counts.shape[1], is_bigendian=big)
    assert (decode(image, "thermal").pixels == counts).all()


def test_the_encoding_picks_the_unit_of_depth_and_bad_values_become_invalid():
    millimetres = image_fields(np.array([[2000, 0, 0, 0, 0]], np.uint16), "16UC1")
    metres = image_fields(np.array([[2, np.nan, np.inf, -np.inf, -1]], np.float32), "32FC1")
    for image in (millimetres, metres):
        assert decode(image, "depth").pixels.tolist() == [[2, 0, 0, 0, 0]]


def test_depth_beyond_16_bits_is_published_as_invalid_not_wrapped():
    pixels, encoding = encode(Picture("depth", np.array([[1.5, 70]], np.float32)))
    assert (pixels.tolist(), encoding) == ([[1500, 0]], "16UC1")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"step": 4}, "step is 4, but 4 16UC1 pixels need 8"),
        ({"data": bytes(15)}, "data has 15 bytes, but step x height is 16"),
        ({"width": 0}, "the size 0x2 is outside"),
        ({"height": 10**6}, "outside 1 to 8192"),
        ({"encoding": "rgb8"}, "'rgb8' is not depth; publish 16UC1 or 32FC1"),
    ],
)
def test_a_malformed_frame_is_named(changes, message):
    image = image_fields(np.zeros((2, 4), np.uint16), "16UC1")
    vars(image).update(changes)
    with pytest.raises(MessageError, match=message):
        decode(image, "depth")


@given(SIDES, SIDES, st.integers(0, 20), st.sampled_from(ENCODINGS), st.data())
def test_any_fields_give_a_finite_picture_or_our_error(width, height, step, encoding, data):
    payload = data.draw(st.binary(min_size=max(step * height - 1, 0), max_size=step * height))
    image = image_fields(np.zeros((height, width)), encoding, step=step, data=payload)
    for modality in MODALITIES:
        with contextlib.suppress(MessageError):
            picture = decode(image, modality)
            assert picture.size == (width, height)
            assert np.isfinite(picture.pixels).all()


def test_intrinsics_survive_the_trip_and_an_uncalibrated_camera_has_none():
    k = [500, 0, 310, 0, 510, 245, 0, 0, 1]
    camera = intrinsics_from_matrix(k, (640, 480))
    assert intrinsics_to_matrix(camera, (640, 480)).ravel() == pytest.approx(k)
    assert intrinsics_from_matrix([0] * 9, (640, 480)) is None
    assert intrinsics_from_matrix([np.nan, *k[1:]], (640, 480)) is None
