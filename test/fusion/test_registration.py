"""The engine with a wide camera, rgb, and a second one of half its width of view, ir."""

import numpy as np
import pytest

from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.heartbeat import Level
from seg_fusion_ros.fusion.registration import read_depth
from seg_fusion_ros.recording.messages import header_message
from seg_fusion_ros.sensors.camera import Camera
from support.bench import Bench
from support.builders import bands, card, image_fields, uniform_tensor

RGB = Camera(name="rgb", modality="rgb", topic="/a/image", lens={"fov_deg": 90})
DEPTH = Camera(name="depth", modality="depth", topic="/d/image", aligned_with=RGB.topic)
SURE_OF_A_CHAIR = uniform_tensor([0.001, 0.001, 0.998], (16, 12))


def narrow(x_m=0.0):
    mount = {"parent": RGB.topic, "xyz_m": (x_m, 0, 0)}
    return Camera(name="ir", modality="rgb", topic="/b/image", lens={"fov_deg": 53.13}, mount=mount)


def bench_of(*cameras, beat=None, **settings):
    bench = Bench(cameras=[RGB, *cameras], **settings).join("rgb", cameras=RGB.topic)
    bench.frames = {"rgb": "a", "ir": "b"}
    size = {"source_width": "32", "source_height": "24"}
    return bench.join("ir", tensor=SURE_OF_A_CHAIR, cameras="/b/image", **size, **beat or {})


def chair_columns(frame):
    columns = np.flatnonzero(frame.labels[24] == 2)
    return columns[0], columns[-1] + 1


@pytest.mark.parametrize("method", ["auto", "average", "bayes", "dirichlet", "pooled"])
def test_each_pixel_is_fused_from_those_that_see_it_and_is_unknown_if_none_does(method):
    bench = bench_of(narrow(), method=method)
    frame, alone = bench.frame(), Bench(method=method).join("rgb").frame()
    assert (frame.job.experts, frame.job.registration.title) == (["ir", "rgb"], "one point")
    assert (frame.labels[0, 0], frame.confidence[0, 0]) == (1, alone.confidence[0, 0])
    assert frame.confidence[24, 32] != alone.confidence[24, 32]
    del bench.experts["rgb"]
    frame = bench.frame(8)
    assert (frame.job.experts, frame.job.view.frame_id, frame.labels.shape) == (
        ["ir"],
        "a",
        (48, 64),
    )
    expected = np.full((48, 64), 255)
    expected[12:36, 16:48] = 2
    assert np.array_equal(frame.labels, expected)
    assert not frame.confidence[expected == 255].any()


def test_variances_are_warped_with_their_tensors():
    bench = bench_of(narrow(), method="variance")
    for name, (beat, tensor, _) in list(bench.experts.items()):
        bench.join(
            name, card(dropout=True), tensor, **{k: v for k, v in beat.items() if k != "card_hash"}
        )
    bench.variances = {"rgb": 1e-3, "ir": 1e-6}
    frame = bench.frame()
    assert (frame.job.rule_set.title, frame.labels[0, 0]) == ("variance", 1)
    assert chair_columns(frame) == pytest.approx((16, 48), abs=2)


def test_depth_serves_while_it_is_live_and_sound_and_the_stated_plane_otherwise():
    bench = bench_of(narrow(0.5), DEPTH, plane_distance_m=1000)

    def frame_with(millimetres, ticks=4):
        for _ in range(ticks):
            stamp_ns = round((bench.now_s + 0.1) * 1e9)
            if millimetres is not None:
                message = image_fields(
                    np.uint16(millimetres()), "16UC1", header=header_message(stamp_ns, "d")
                )
                if shot := read_depth(CameraFrame(DEPTH, message, 0)):
                    bench.engine.depths.add(shot)
            frame = bench.frame(1)
        return frame.job.registration.title, chair_columns(frame)[0]

    random, shape = np.random.default_rng(0), bands()["depth"].shape
    measured, assumed = (
        ("depth", pytest.approx(24, abs=2)),
        ("plane at 1000 m", pytest.approx(16, abs=2)),
    )
    assert frame_with(lambda: random.integers(2000, 2003, shape)) == measured
    assert bench.engine.views.depth_topics() == [DEPTH.topic]
    assert frame_with(None) == assumed
    assert frame_with(lambda: random.integers(500, 9000, shape)) == assumed
    assert frame_with(lambda: np.full(shape, 2000), 1) == measured
    assert frame_with(lambda: np.full(shape, 2000)) == assumed  # It has frozen.


def test_cameras_at_one_point_need_no_depth():
    bench = bench_of(narrow(), DEPTH)
    bench.frame()
    assert bench.engine.views.depth_topics() == []


def test_a_camera_of_unknown_place_is_left_out_and_serves_in_its_own_frame_only_when_alone():
    bench = bench_of()
    assert bench.frame().job.experts == ["rgb"]
    assert bench.says("ir").level == Level.WARN
    assert "left out: cannot be registered" in bench.says("ir").message
    assert "give cameras.ir a mount, as seg-fusion align does" in bench.says("ir").message
    reference = bench.experts.pop("rgb")
    frame = bench.frame(8)
    assert (frame.job.experts, frame.job.view.frame_id, frame.labels.shape) == (
        ["ir"],
        "b",
        (24, 32),
    )
    assert "the labels are in the frame 'b'" in bench.says().message
    bench.experts["rgb"] = reference
    assert (bench.frame(3).job.experts, bench.engine.job.view.frame_id) == (["rgb"], "a")


def test_an_expert_from_another_rig_brings_its_geometry_unless_ours_has_some():
    beat = {"camera": narrow(0.5).model_dump_json()}
    assert chair_columns(bench_of(beat=beat, plane_distance_m=2).frame()) == pytest.approx(
        (24, 56), abs=2
    )
    assert chair_columns(
        bench_of(narrow(), beat=beat, plane_distance_m=2).frame()
    ) == pytest.approx((16, 48), abs=2)


def test_a_reference_that_is_blind_from_the_start_still_gives_the_labels_their_view():
    bench = bench_of(narrow()).join("rgb", cameras=RGB.topic, state="blind", frame_id="a")
    bench.mute = {"rgb"}
    frame = bench.frame()
    assert (frame.job.experts, frame.job.view.frame_id, frame.labels.shape) == (
        ["ir"],
        "a",
        (48, 64),
    )


def test_a_camera_that_looks_elsewhere_is_left_out_and_does_not_pass_for_a_working_one():
    mount = {"parent": RGB.topic, "rpy_deg": (90, 0, 90)}
    bench = bench_of(Camera(**narrow().model_dump() | {"mount": mount}))
    assert bench.frame().job.experts == ["rgb"]
    assert "rotated by 120 degrees, it sees nothing" in bench.says("ir").message
    del bench.experts["rgb"]
    assert (bench.frame(8).labels == 2).all()


def test_without_the_reference_all_are_registered_into_one_view_even_if_its_expert_is_left_out():
    bench = Bench(cameras=[RGB, narrow()]).join("a", card(calibrated=False), cameras=RGB.topic)
    bench.join("b", cameras="/lensless/image").join("c", cameras="/b/image")
    assert bench.frame().job.experts == ["b", "c"]


def test_a_mount_that_a_restarted_expert_no_longer_tells_of_is_forgotten():
    bench = bench_of(beat={"camera": narrow().model_dump_json()})
    assert bench.frame().job.experts == ["ir", "rgb"]
    assert bench.join("ir", cameras="/b/image", instance="second").frame().job.experts == ["rgb"]
