import weakref
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.fusion.cloud import CloudQueue, DepthSource, ground_metres
from seg_fusion_ros.fusion.job import drop_uncertain
from seg_fusion_ros.fusion.registration import DepthImage
from seg_fusion_ros.fusion.settings import FusionSettings, GroundPlane
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import rays
from seg_fusion_ros.sensors.geometry import CameraPair, Geometry, View
from seg_fusion_ros.sensors.image import Intrinsics
from seg_fusion_ros.sensors.poses import Pose
from seg_fusion_ros.sensors.warping import Depth, measured_metres
from support.bench import Bench
from support.builders import CLASSES, card, uniform_tensor

LENS, SIZE = Intrinsics.centred(0.5, (64, 48)), (64, 48)
RGB = Camera(name="rgb", modality="rgb", topic="/rgb/image", lens={"fov_deg": 90})
DEPTH = Camera(name="depth", modality="depth", topic="/depth/image", aligned_with="/rgb/image")


@given(st.floats(0.2, 3), st.floats(0, 80), st.floats(-30, 30), st.floats(-0.15, 0.15))
def test_ground_points_lie_on_the_ground_and_within_range(height_m, pitch, roll, shift_m):
    ground = GroundPlane(height_m=height_m, pitch_deg=pitch, roll_deg=roll)
    in_level = Pose.of_angles((0, 0, 0), (-pitch, 0, 0)) @ Pose.of_angles((0, 0, 0), (0, 0, roll))
    mount = Pose.of_angles((shift_m, shift_m, 0), (3, -5, 2))
    metres = ground_metres(ground, mount, LENS, SIZE)
    points = (rays(LENS, SIZE) * metres)[:, metres > 0]
    assert points.size
    assert np.linalg.norm(points, axis=0).max() <= ground.range_m + 1e-3
    np.testing.assert_allclose((in_level @ mount.inverse()).apply(points)[1], height_m, atol=1e-3)


def test_a_positive_pitch_looks_down_and_a_positive_roll_lowers_the_right():
    metres = ground_metres(GroundPlane(height_m=1, pitch_deg=45, roll_deg=10), Pose(), LENS, SIZE)
    assert metres[23:25, 31:33].mean() == pytest.approx(2**0.5, abs=0.01)
    assert metres[24, 60] < metres[24, 3]


def test_depth_from_beside_lands_where_the_target_sees_it_and_its_shadow_stays_empty():
    metres = np.full((48, 64), 8, np.float32)
    metres[:, 24:32] = 1  # From 0.25 m to the right, a post appears 8 pixels further left.
    depth = Depth(metres, CameraPair(LENS, LENS, Pose.of(np.eye(3), (0.25, 0, 0))))
    row = measured_metres(depth, LENS, SIZE)[24]
    np.testing.assert_allclose(row[[10, 22, 32, 39, 44]], [8, 8, 1, 1, 8], rtol=1e-5)
    assert not row[26:32].any()


def ranged(cameras, **settings):
    bench = Bench(cameras=cameras).join("rgb", cameras="/rgb/image")
    depth_source = DepthSource(bench.engine.geometry, cameras[0].topic, FusionSettings(**settings))
    depth_source.start(0)

    def step(lag_s=None):
        job, source = bench.frame(ticks=1).job, depth_source.source
        if lag_s is not None:
            stamp_ns = job.stamp_ns - round(lag_s * 1e9)
            metres = np.full((48, 64), 2 + bench.now_s / 1000, np.float32)
            view = View(DEPTH.topic, SIZE, "camera")
            depth_source.depths.add(DepthImage(view, stamp_ns, stamp_ns, metres))
        work = depth_source.distances(job, source, bench.now_s)
        return source, work and round(float(work()[-1, 0]), 1)

    return depth_source, step


def test_a_cloud_is_of_the_kind_that_was_announced_or_there_is_none():
    _, step = ranged([RGB, DEPTH], ground_plane={"height_m": 1, "pitch_deg": 0})
    assert step(0) == ("depth", 2)
    assert [step() for _ in range(3)] == [("depth", None)] * 3
    assert [step(), step(0), step(0)] == [*[("ground plane", 1.4)] * 2, ("depth", 2)]


@pytest.mark.parametrize(
    ("cameras", "lag_s", "cause"),
    [
        ([RGB], None, "has no depth camera"),
        ([RGB, DEPTH], 0.2, "within fusion.max_skew_s"),
        ([RGB.model_copy(update={"lens": None}), DEPTH], 0, "CameraInfo"),
    ],
)
def test_without_fitting_depth_or_a_lens_there_is_no_cloud_but_a_cause(cameras, lag_s, cause):
    depth_source, step = ranged(cameras)
    assert [step(lag_s) for _ in range(5)][-1] == ("none", None)
    assert cause in depth_source.problem


@pytest.mark.parametrize(("every", "remark"), [(5, False), (10, True)])
def test_each_image_of_a_slow_depth_camera_gives_a_cloud(every, remark):
    depth_source, step = ranged([RGB, DEPTH], ground_plane={"height_m": 1, "pitch_deg": 0})
    made = [step(None if frame % every else 0) for frame in range(5 * every)]
    assert made[-2 * every :] == [("depth", 2), *[("depth", None)] * (every - 1)] * 2
    assert ("points/blind closes" in depth_source.problem) == remark
    assert [step() for _ in range(every)][-1] == ("ground plane", 1.4)


def test_still_depth_serves_only_while_its_expert_sends_tensors():
    bench = Bench(cameras=[RGB, DEPTH]).join("rgb", cameras=RGB.topic)
    bench.join("depth", cameras=DEPTH.topic)
    depth_source = DepthSource(bench.engine.geometry, RGB.topic, FusionSettings())

    def serves():
        job, metres = bench.frame(ticks=1).job, np.ones(SIZE[::-1], np.float32)
        view = View(DEPTH.topic, SIZE, "camera")
        depth_source.depths.add(DepthImage(view, job.stamp_ns, job.stamp_ns, metres))
        return bool(depth_source.distances(job, "depth", bench.now_s))

    assert all(serves() for _ in range(5))
    bench.mute.add("depth")
    bench.frame()
    assert bench.engine.states(bench.now_s)["depth"].state == "ok"
    assert not serves()


def clouds_of(depth_every, late_ms, busy_ms=0, depth_until_ms=3000):
    """(frame's stamp, its depth's stamps, time) in ms, for 3 s of labels at 40 Hz."""
    queue, made, free_ms = CloudQueue(FusionSettings()), [], 0
    for now_ms in range(3000):
        if now_ms % 25 == 0:
            queue.add_frame(now_ms, now_ms * 10**6, now_ms / 1000)
        if (stamp_ms := now_ms - late_ms) % (25 * depth_every) == 0 and now_ms < depth_until_ms:
            queue.add_depth(stamp_ms, stamp_ms * 10**6, now_ms / 1000)
        if now_ms >= free_ms and (outcome := queue.poll(now_ms / 1000)):
            made.append((*outcome, now_ms))
            free_ms = now_ms + busy_ms
    return made


@given(st.integers(1, 9), st.integers(-400, 190), st.integers(0, 90))
def test_slow_early_or_late_depth_keeps_meeting_its_labels(depth_every, late_ms, busy_ms):
    made = clouds_of(depth_every, late_ms, busy_ms)
    assert all(earlier[0] < later[0] for earlier, later in pairwise(made))
    assert all(abs(near - stamp) <= 50 for stamp, depths, _ in made for near in depths)
    served_ms = [500, *(at_ms for _, depths, at_ms in made if depths and at_ms > 500), 3000]
    assert np.diff(served_ms).max() <= 25 * depth_every + 2 * busy_ms + 100


def test_depth_is_not_hoarded_while_no_labels_come():
    queue, images = CloudQueue(FusionSettings()), weakref.WeakValueDictionary()
    for tenth in range(30):
        queue.add_depth(images.setdefault(tenth, np.ones(1)), tenth * 10**8, tenth / 10)
    assert list(images) == [27, 28, 29]


def test_a_frame_waits_for_its_own_depth_but_not_for_a_silent_camera():
    made = clouds_of(1, 10, depth_until_ms=1000)
    assert all(stamp in depths and at == stamp + 10 for stamp, depths, at in made[1:30])
    assert all((depths, at) == ([], stamp) for stamp, depths, at in made[-60:])


def test_the_ground_plane_is_not_guessed_for_a_camera_whose_place_is_unknown():
    reference = Camera(name="front", modality="rgb", topic="/front/image")
    depth_source, step = ranged([reference, RGB], ground_plane={"height_m": 1, "pitch_deg": 0})
    assert [step(), step()] == [("none", None)] * 2
    assert "the ground plane is the reference camera's" in depth_source.problem
    mounted = RGB.model_validate(
        RGB.model_dump() | {"mount": {"parent": reference.topic, "xyz_m": (0, -1, 0)}}
    )
    mount = Geometry([reference, mounted]).pose_of(reference.topic, View(RGB.topic, SIZE, "rgb"))
    assert mount.position_m.tolist() == [0, 1, 0]


@given(st.floats(0, 1))
def test_only_pixels_under_the_least_confidence_are_forgotten(least):
    labels, confidence = np.zeros((1, 256), np.uint8), np.arange(256, dtype=np.uint8)[None]
    weak = confidence < 255 * least
    drop_uncertain(labels, confidence, least)
    assert np.array_equal(labels, 255 * weak)
    assert np.array_equal(confidence[0], np.arange(256) * ~weak[0])


def test_disagreement_is_the_margin_of_the_expert_that_objects_most():
    bench = Bench(method="average").join("rgb", tensor=uniform_tensor([0.05, 0.9, 0.05]))
    bench.join("same", tensor=uniform_tensor([0.2, 0.6, 0.2]))
    assert not bench.frame().disagreement().any()
    objector = uniform_tensor([0.7, 0.2, 0.1])
    objector[:, 0] = 0
    frame = bench.join("other", tensor=objector).frame()
    shown = frame.disagreement()
    assert shown.shape == frame.labels.shape
    assert not shown[:, 0].any()
    assert shown[0, -1] == pytest.approx(255 * 0.5, abs=6)


def test_an_expert_does_not_object_to_classes_that_it_cannot_tell_apart():
    bench = Bench(method="average").join("rgb", tensor=uniform_tensor([0.05, 0.9, 0.05]))
    partial = card(classes=("other", CLASSES[2]))
    frame = bench.join("some", partial, uniform_tensor([0.6, 0.4])).frame()
    assert frame.job.experts == ["rgb", "some"]
    assert not frame.disagreement().any()
