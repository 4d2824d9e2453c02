"""Seeded damage to everything that arrives from the network: a result or our error, and soon."""

import contextlib
import copy
import json
import random
import resource
import struct
import subprocess
import sys
import tracemalloc
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.health_check import HealthCheck
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.fusion.registration import read_depth
from seg_fusion_ros.recording.messages import header_message, info_message
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding import decode
from seg_fusion_ros.sensors.image import Intrinsics
from support import forms
from support.bench import WALL, Bench
from support.builders import bands, card, heartbeat_of, image_fields

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning:PIL")

SCENE = bands(size=(16, 12))
WHOLE = (0, 1, 2, 3, 7, 255, 8192, 8193, 2**16, 2**31, 2**32 - 1)
REAL = (0.0, -1.0, 1e-40, 1e-3, 1.0, 3e38, float("nan"), float("inf"), -float("inf"))
WORDS = (
    "",
    ";",
    "rgb8",
    "32FC1",
    "64FC1",
    "nv21",
    "yuyv",
    "bayer_rggb16",
    "8UC3",
    "8UC999",
    "é" * 5000,
)
WORDS += ("32FC1; compressedDepth rvl", "16UC1; compressedDepth", "bayer_gbrg8; png", "equidistant")
JSON = (None, True, -1, 0, 1e308, 10**30, "", "x" * 3000, "\ud800", [], [[]], {}, [0] * 300, "NaN")


def damaged(message, dice):
    message = copy.deepcopy(message)
    for _ in range(dice.randint(1, 3)):
        holder = message
        while hasattr(value := getattr(holder, name := dice.choice(fields(holder))), "__dict__"):
            holder = value
        if isinstance(value, bytes):
            at, length = int(len(value) * dice.random() ** 3), dice.choice((0, 1, 4, 10**6))
            value = (
                value[:at]
                + dice.randbytes(min(length, 4) if dice.random() < 0.8 else 0)
                + value[at + length :]
            )
        elif isinstance(value, np.ndarray):
            value[dice.randrange(len(value))] = dice.choice(REAL)
        else:
            value = dice.choice({str: WORDS, float: REAL}.get(type(value), WHOLE))
        setattr(holder, name, value)
    return message


def fields(message):
    names = [name for name in vars(message) if not name.startswith("_")]
    return names + ["data"] * 3 * ("data" in names)


def damaged_json(content, dice):
    if isinstance(content, dict | list) and content and dice.random() < 0.9:
        key = dice.choice(list(content) if isinstance(content, dict) else range(len(content)))
        content = copy.copy(content)
        content[key] = damaged_json(content[key], dice)
        return content
    return dice.choice(JSON)


@pytest.fixture(autouse=True)
def small_allocations():
    """tracemalloc sees NumPy's and OpenCV's arrays."""
    Bench().join("rgb").frame()  # Loads the kernel.
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64 * 2**20


@pytest.mark.parametrize("modality", ["rgb", "depth", "thermal"])
def test_a_damaged_frame_gives_finite_features_or_our_error(modality):
    dice, made, decoded = random.Random(0), card(modality), 0
    originals = [
        *forms.lossless_rgb(SCENE["rgb"]),
        *forms.lossless_depth(SCENE["depth"]),
        *forms.lossless_thermal(SCENE["thermal"]),
        forms.compressed_depth("32FC1; compressedDepth rvl", SCENE["depth"]),
        forms.image_file("jpeg", SCENE["rgb"], "JPEG"),
        forms.yuv(SCENE["rgb"], "nv21"),
        image_fields(SCENE["labels"][:1, :1], "bayer_rggb8"),
        image_fields(SCENE["labels"][:2], "bayer_rggb8"),
    ]
    for _ in range(3000):
        with contextlib.suppress(MessageError):
            image = decode(damaged(dice.choice(originals), dice), modality)
            assert np.isfinite(HealthCheck(made).check([image], 0).weight).all()
            assert np.isfinite(preprocess(image, made.inputs[0]).features).all()
            decoded += 1
    assert 100 < decoded < 2900


def test_the_engine_goes_on_through_damaged_cards_heartbeats_tensors_and_geometry():
    dice, fused = random.Random(0), 0
    depth = Camera(name="depth", modality="depth", topic="/d/image", aligned_with="/a/image")
    other = Camera(
        name="x",
        modality="rgb",
        topic="/b/image",
        mount={"parent": "/a/image", "xyz_m": (0.1, 0, 0)},
    )
    bench = Bench(cameras=[depth]).join("rgb", cameras="/a/image")
    engine, geometry = bench.engine, bench.engine.geometry
    lens = Intrinsics(0.8, 1.07, distortion=(-0.1, 0.01))
    info = info_message(lens, (64, 48), header_message(0, ""))
    tensors = [
        image_fields(WALL, "8UC3"),
        image_fields(np.full((3, 4, 3), 1 / 3, np.float32), "32FC3"),
    ]

    def sometimes(damage, original):
        return damage(original, dice) if dice.random() < 0.2 else original

    for _ in range(600):
        text = json.dumps(sometimes(damaged_json, json.loads(card_to_json(card()))))
        camera = json.dumps(sometimes(damaged_json, other.model_dump(exclude_none=True)))
        beat = heartbeat_of(card(), text, cameras=other.topic, camera=camera, inference_ms="1")
        if dice.random() < 0.2:
            beat[dice.choice(list(beat))] = str(dice.choice((*WHOLE, *REAL, *WORDS)))
        now_s, stamp_ns = bench.now_s + 0.1, round((bench.now_s + 0.1) * 1e9)
        engine.on_heartbeat("x", beat, now_s)
        engine.on_card("x", text, now_s)
        geometry.on_info("/a/camera_info", sometimes(damaged, info))
        geometry.on_info("/b/camera_info", sometimes(damaged, info))
        image = image_fields(
            bands(dice.randrange(9))["depth"], "16UC1", header=header_message(stamp_ns, "")
        )
        if shot := read_depth(CameraFrame(depth, sometimes(damaged, image), stamp_ns)):
            engine.depths.add(shot)
        wild_ns = dice.choice([stamp_ns] * 9 + [0, -(2**61), 2**61])
        engine.on_tensor("x", sometimes(damaged, dice.choice(tensors)), wild_ns, "camera", now_s)
        frame = bench.frame(1)
        while frame is None and engine.wake_s < bench.now_s + 0.25:
            bench.now_s = max(bench.now_s, engine.wake_s)
            frame = engine.fuse(job) if (job := engine.poll(bench.now_s)) else None
        assert bench.says().message
        assert (frame.labels == 1).all()
        fused += "x" in frame.job.experts
    assert fused > 50


def png_of_zeros(side):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 16, 6, 0, 0, 0))
    return (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(bytes(10**6)))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("side", [4096, 8192, 12000, 60000])
def test_a_decompression_bomb_is_refused_before_it_is_unpacked(side):
    jpeg = bytearray(forms.image_file("jpeg", SCENE["rgb"], "JPEG").data)
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc0") + 5, side, side)
    for form, data in (
        ("png", png_of_zeros(side)),
        ("jpeg", bytes(jpeg)),
        ("16UC1; compressedDepth", bytes(12) + png_of_zeros(side)),
        ("16UC1; compressedDepth rvl", bytes(12) + struct.pack("<II", side, side) + bytes(64)),
    )[2 * (side < 8192) :]:  # Depth has the lower limit.
        with pytest.raises(MessageError, match="outside the limits of a compressed image"):
            decode(SimpleNamespace(format=form, data=data), "depth")


@pytest.mark.parametrize(
    "key", ["classes: *a29", "cameras: {rgb: {topic: *a29}}", "fusion: {<<: *m29}"]
)
def test_yaml_that_multiplies_itself_is_refused(tmp_path, key):
    lines = ["experts:", "  a0: &a0 [x, x]", "  m0: &m0 {method: auto}"]
    for level in range(1, 30):
        lines += [f"  a{level}: &a{level} [*a{level - 1}, *a{level - 1}]"]
        lines += [f"  m{level}: &m{level} {{<<: [*m{level - 1}, *m{level - 1}]}}"]
    (tmp_path / "rig.yaml").write_text("\n".join([*lines, key]))

    def confine():  # So that a failure here cannot take the machine with it.
        resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)

    command = [sys.executable, "-m", "seg_fusion_ros", "run", tmp_path / "rig.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, preexec_fn=confine)
    assert (result.returncode, "aliases" in result.stderr) == (2, True), result.stderr[-500:]


def test_ordinary_anchors_and_merges_still_work(tmp_path):
    text = "cameras:\n  rgb: &one {topic: /a, delay_s: 0.1}\n  depth: {<<: *one, topic: /b}\n"
    (tmp_path / "rig.yaml").write_text(text + "experts: {rgb: {model: indoor_rgb}}")
    assert load_rig(tmp_path / "rig.yaml").cameras["depth"].delay_s == 0.1
    (tmp_path / "rig.yaml").write_text("cameras: &self {rgb: *self}")
    with pytest.raises(FileError, match=r"rig\.yaml"):
        load_rig(tmp_path / "rig.yaml")
