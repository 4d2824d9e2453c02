import gzip
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.recording.bags import open_bag
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding import Reading, decode, encode, form_of
from seg_fusion_ros.sensors.image import CameraImage, resize_nearest
from support import forms
from support.builders import image_fields

SHAPES = st.tuples(st.integers(1, 5), st.integers(1, 5))
RED = np.full((8, 8, 3), (255, 0, 0), np.uint8)
LOSSLESS = {
    "rgb": forms.lossless_rgb,
    "depth": forms.lossless_depth,
    "thermal": forms.lossless_thermal,
}


@given(arrays(np.uint8, st.tuples(st.integers(1, 5), st.integers(1, 5), st.just(3))))
def test_every_lossless_form_of_colour_gives_the_same_image(rgb):
    for message in forms.lossless_rgb(rgb):
        assert np.array_equal(decode(message, "rgb").pixels, rgb), form_of(message)


@given(arrays(np.uint16, SHAPES))
def test_every_lossless_form_of_depth_gives_the_same_metres(millimetres):
    expected = millimetres * np.float32(0.001)
    for message in forms.lossless_depth(millimetres):
        assert np.array_equal(decode(message, "depth").pixels, expected), form_of(message)


@given(arrays(np.uint16, SHAPES, elements=st.integers(23000, 38000)))
def test_counts_kelvin_and_celsius_give_the_same_image(centikelvin):
    for message in forms.lossless_thermal(centikelvin):
        assert np.array_equal(decode(message, "thermal").pixels, centikelvin), form_of(message)


@pytest.mark.parametrize("modality", LOSSLESS)
def test_a_scene_gives_one_tensor_in_all_of_them(modality):
    rig, scene = load_rig("sim"), SimulatedSplit("val").read(0).images[modality]
    expert = Model(rig.folder_of(modality), rig.card_of(modality))
    pixels = resize_nearest(encode(scene)[0], (128, 96))
    images = (decode(message, modality) for message in LOSSLESS[modality](pixels))
    tensors = [
        expert.infer([CameraImage(modality, p.pixels, scene.intrinsics)]).tensor for p in images
    ]
    assert len(np.unique(tensors[0].argmin(axis=2))) > 3
    assert all(np.array_equal(tensor, tensors[0]) for tensor in tensors)


@pytest.mark.parametrize("encoding", ["yuv422_yuy2", "yuyv", "yuv422", "uyvy", "nv12", "nv21"])
def test_red_stays_red_in_yuv(encoding):
    assert decode(forms.yuv(RED, encoding), "rgb").pixels == pytest.approx(RED, abs=2)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_red_stays_red_in_a_mosaic_raw_or_compressed(pattern):
    values = forms.mosaic(RED, pattern)
    for message in (
        image_fields(values, f"bayer_{pattern}8"),
        forms.padded(values * np.uint16(257), f"bayer_{pattern}16", big=True),
        forms.compressed(f"bayer_{pattern}8; png compressed ", values),
    ):
        assert np.array_equal(decode(message, "rgb").pixels, RED)


@pytest.mark.parametrize("form", ["rgb8; jpeg compressed bgr8", "jpeg", "jpg"])
def test_a_jpeg_is_an_ordinary_file_whatever_it_was_made_from(form):
    assert decode(forms.image_file(form, RED, "JPEG"), "rgb").pixels == pytest.approx(RED, abs=2)


@pytest.mark.parametrize("original", ["yuv422_yuy2", "bayer_rggb8", "mono16"])
def test_a_grey_payload_is_grey_whatever_encoding_the_format_names(original):
    grey = np.tile(np.arange(0, 240, 30, dtype=np.uint8), (8, 1))
    message = forms.image_file(f"{original}; jpeg compressed mono8", grey, "JPEG")
    assert decode(message, "thermal").pixels == pytest.approx(grey, abs=2)
    assert np.array_equal(decode(message, "rgb").pixels[:, :, 2], decode(message, "thermal").pixels)


def test_byte_order_counts_for_16_bits_only():
    pixel = np.array([[3, 0xE8]], np.uint8)
    assert decode(image_fields(pixel, "mono16", width=1, is_bigendian=1), "thermal").pixels == 1000
    assert (decode(image_fields(pixel, "mono8", is_bigendian=1), "thermal").pixels == pixel).all()


@pytest.mark.parametrize("codec", ["", " png", " rvl"])
def test_inverse_depth_is_undone_and_zero_is_invalid(codec):
    message = forms.compressed_depth(f"32FC1; compressedDepth{codec}", np.uint16([[4041, 0]]))
    assert decode(message, "depth").pixels.tolist() == [[2, 0]]


def test_an_rvl_stream_worked_by_hand():
    data = bytes(12) + bytes.fromhex("04000000 01000000 0010a122")
    message = SimpleNamespace(format="16UC1; compressedDepth rvl", data=data)
    assert 1000 * decode(message, "depth").pixels[0] == pytest.approx([0, 0, 5, 4])


def test_values_that_are_no_measurement_become_invalid_depth_or_a_typical_temperature():
    values = np.float32([[2, np.nan, np.inf, -np.inf, -1, 1e38]])
    assert decode(image_fields(values, "32FC1"), "depth").pixels.tolist() == [[2, 0, 0, 0, 0, 0]]
    assert not decode(image_fields(values * np.nan, "32FC1"), "depth").pixels.any()
    celsius = image_fields(np.float32([[20, 21, 22, np.nan, np.inf]]), "32FC1")
    assert decode(celsius, "thermal").pixels.tolist() == [[29315, 29415, 29515, 29415, 29415]]


def thermal_stream(*frames, **keys):
    camera = Camera(name="thermal", modality="thermal", topic="/thermal", **keys)
    messages = (image_fields(np.float32([frame]), "32FC1") for frame in frames)
    return [camera.decode(message).pixels[0].tolist() for message in messages]


@pytest.mark.parametrize("counts", [[700, 800, 900], [450, 500, 550], [200, 300, 4000]])
def test_counts_in_floats_stay_counts(counts):
    assert thermal_stream(counts) == [counts]


def test_a_camera_keeps_its_thermal_unit_while_the_scene_changes():
    assert thermal_stream([0, 0], [790, 810], [290, 310], [90, 110])[1:] == [
        [790, 810],
        [290, 310],
        [90, 110],
    ]
    assert thermal_stream([20, 30], [160, 200])[1] == [43315, 47315]
    assert thermal_stream([20.5, 21, 900]) == [[29365, 29415, 65535]]
    assert thermal_stream([290, 310], [790, 810], [290, 310])[1:] == [[790, 810], [290, 310]]
    assert thermal_stream([290, 310], thermal_unit="Counts") == [[290, 310]]


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_the_bits_that_a_colour_camera_uses_are_found_and_kept_in_the_dark(bits):
    camera, ramp = Camera(name="rgb", modality="rgb", topic="/rgb"), np.arange(256)[None]
    for grey in (0 * ramp, ramp, ramp // 32):
        values = np.uint16((grey << bits - 8) + (grey > 0))
        assert np.array_equal(camera.decode(image_fields(values, "mono16")).pixels[:, :, 0], grey)


@given(st.binary(max_size=40), st.integers(0, 60))
def test_any_zstd_payload_is_read_or_refused(junk, at):
    whole = forms.zstd_image(RED, "rgb8").data
    message = SimpleNamespace(format="zstd", data=whole[:at] + junk + whole[at + len(junk) :])
    try:
        assert decode(message, "rgb").pixels.size == RED.size
    except MessageError:
        assert form_of(message).endswith("zstd")


def test_disparity_is_valid_inside_its_window_and_from_its_minimum_on():
    message = forms.disparity(np.float32([[2, 2, 2, 16, 0]] * 2), window=(1, 1, 4, 1), invalid=-3.5)
    message.min_disparity = 1.0
    image = decode(message, "depth")
    assert image.pixels.tolist() == [[0] * 5, [0, 2, 2, 0, 0]]
    assert image.intrinsics.fx == 64 / 5


def test_the_rig_mends_what_a_message_says_wrongly():
    millimetres = image_fields(np.full((2, 2), 543, np.float32), "32FC1")
    assert decode(millimetres, "depth", Reading(depth_unit_m=0.001)).pixels == pytest.approx(0.543)
    twelve = image_fields(16 * np.uint16(forms.mosaic(RED, "rggb")), "bayer_rggb16")
    assert np.array_equal(decode(twelve, "rgb", Reading(bits=12)).pixels, RED)
    grey = image_fields(forms.mosaic(RED, "grbg"), "8UC1")
    assert np.array_equal(decode(grey, "rgb", Reading(encoding="bayer_grbg8")).pixels, RED)
    unnamed = image_fields(RED[:, :, ::-1], "8UC3")
    assert np.array_equal(decode(unnamed, "rgb", Reading(encoding="BGR8")).pixels, RED)
    lepton = image_fields(np.repeat(np.arange(122, dtype=np.uint16)[:, None], 160, 1), "mono16")
    cropped = decode(lepton, "thermal", Reading(crop={"bottom": 2}))
    assert (cropped.size, cropped.pixels.max()) == ((160, 120), 119)


@given(arrays(np.uint16, SHAPES), st.sampled_from([None, 0.001, 0.0001]), st.integers(0, 2))
def test_what_we_encode_decodes_to_the_same(millimetres, unit_m, rows):
    image = CameraImage("depth", millimetres * np.float32(0.001))
    reading = Reading(depth_unit_m=unit_m, crop={"top": rows, "right": 1})
    again = decode(image_fields(*encode(image, reading)), "depth", reading)
    assert np.array_equal(again.pixels, image.pixels)


def test_depth_beyond_16_bits_is_published_as_invalid_not_wrapped():
    pixels, encoding = encode(CameraImage("depth", np.array([[1.5, 70]], np.float32)))
    assert (pixels.tolist(), encoding) == ([[1500, 0]], "16UC1")


def depth_image(**changes):
    image = image_fields(np.zeros((2, 4), np.uint16), "16UC1")
    return SimpleNamespace(**vars(image) | changes)


def cut(message, length):
    return SimpleNamespace(format=message.format, data=message.data[:length])


NOISE = np.random.default_rng(0).integers(1, 255, (64, 64), np.uint8)
RVL = forms.compressed_depth("16UC1; compressedDepth rvl", np.uint16(NOISE))


@pytest.mark.parametrize(
    ("message", "modality", "cause"),
    [
        (depth_image(step=4), "depth", "step is 4, but 4 16UC1 pixels need 8"),
        (depth_image(data=bytes(15)), "depth", "data has 15 bytes, but step x height is 16"),
        (depth_image(width=0), "depth", "the size 0x2 is outside"),
        (depth_image(height=10**6), "depth", "outside 1 to 8192"),
        (depth_image(encoding="z16"), "depth", "'z16' is unknown"),
        (depth_image(encoding="h264"), "depth", "H.264 video.*republish"),
        (forms.compressed("rgb8; hevc", NOISE, "bmp"), "rgb", "H.265 video.*republish"),
        (cut(forms.zstd_image(RED, "rgb8"), 30), "rgb", "zstd data is cut off"),
        (cut(forms.zstd_image(RED, "rgb8"), 9), "rgb", "zstd data lacks the header"),
        (forms.zstd_image(RED, "rgb8", lambda _: b"junk" * 9), "rgb", "zstd data is damaged"),
        (forms.zstd_image(RED, "rgb8", lambda _: gzip.compress(bytes(10**6))), "rgb", "larger"),
        (image_fields(np.float32([[1e5, 2e5]]), "32FC1"), "thermal", "outside 16 bits"),
        (depth_image(), "rgb", "'16UC1' is not rgb"),
        (depth_image(encoding="yuyv", width=3), "rgb", "cannot have the odd size 3x2"),
        (depth_image(encoding="nv21"), "rgb", "1.5 x step x height is 24"),
        (image_fields(RED, "rgb8"), "depth", "'rgb8' is not depth; publish 16UC1 or 32FC1"),
        (image_fields(RED, "8UC3"), "rgb", "whether red or blue comes first"),
        (image_fields(RED, "rgb8"), "thermal", "in colour.*white hot"),
        (forms.compressed("16UC1; jpeg compressed mono8", NOISE, "jpg"), "depth", "not depth"),
        (cut(forms.compressed("jpeg", NOISE, "jpg"), 2000), "rgb", "JPEG data is cut off"),
        (cut(forms.compressed("png", NOISE), 2000), "rgb", "PNG data is cut off"),
        (forms.compressed("bmp", NOISE, "bmp"), "rgb", "not a JPEG, PNG or TIFF"),
        (cut(RVL, 2000), "depth", "RVL data ends after 0 of 4096 pixels"),
        (cut(RVL, 14), "depth", "too few for its header"),
        (forms.compressed_depth("16UC1; compressedDepth zip", NOISE), "depth", "not .* as 'zip'"),
        (forms.disparity(np.ones((2, 2)), t=0), "depth", "baseline t is not set"),
        (forms.disparity(np.ones((2, 2))), "rgb", "a DisparityImage is not rgb"),
    ],
)
def test_a_malformed_frame_is_named(message, modality, cause):
    with pytest.raises(MessageError, match=cause):
        decode(message, modality)


def test_a_real_robots_frames_decode_alike_from_each_of_its_bags(real_data):
    def images(name):
        with open_bag(real_data / "bags" / f"spot-{name}.bag") as bag:
            return {
                r.topic.partition("/image")[0]: decode(
                    r.message, "depth" if "depth" in r.topic else "rgb"
                ).pixels
                for r in bag.messages(bag.kinds)
            }

    raw, packed, depth = map(images, ("raw", "compressed", "compressed-depth"))
    ((topic, metres),) = depth.items()
    assert 0.3 < np.median(metres[metres > 0]) < 10
    assert np.array_equal(raw.pop(topic), metres)
    assert np.array_equal(packed.pop(topic), metres)
    assert len(raw) == 3
    for name, pixels in raw.items():
        assert np.abs(pixels.astype(int) - packed[name]).mean() < 8
    colour = raw["/spot/camera/hand_color"].astype(int)
    errors = [
        np.abs(c - packed["/spot/camera/hand_color"]).mean() for c in (colour, colour[:, :, ::-1])
    ]
    assert errors[0] < errors[1] / 1.5
