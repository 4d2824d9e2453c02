from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from seg_fusion_ros.recording.messages import header_message, info_message
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import (
    CameraModel,
    cell_centres,
    matrix_of,
    project,
    rays,
    rays_through,
)
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.image import Intrinsics
from seg_fusion_ros.sensors.poses import FrameTree, Pose
from support.builders import transform

SIZE = (640, 480)
PINHOLE = Intrinsics(0.8, 1.07, 0.48, 0.52)
LENSES = [
    PINHOLE,
    replace(PINHOLE, distortion=(-0.28, 0.07, 0.002, -0.001, 0.01)),
    replace(PINHOLE, distortion=(0.5, -2.6, 0.001, 0.0, 1.5, 0.4, -2.4, 1.4)),
    replace(PINHOLE, fx=0.5, fy=0.67, distortion=(-0.01, 0.04, -0.04, 0.007), fisheye=True),
]
TRIPLES = st.tuples(*[st.floats(-1, 1)] * 3)


def info(lens=PINHOLE, size=SIZE, **changes):
    return replace(info_message(lens, size, header_message(0, "")), **changes)


def geometry_of(lenses=(PINHOLE, PINHOLE), **second):
    cameras = [
        Camera(name="rgb", modality="rgb", topic="/a/image"),
        Camera(**{"name": "ir", "modality": "thermal", "topic": "/b/image", **second}),
    ]
    geometry = Geometry(cameras)
    for camera, lens in zip(cameras, lenses, strict=True):
        geometry.on_info(camera.info_topic, lens if hasattr(lens, "k") else info(lens))
    return geometry


def relate(geometry, frame_id="b", size=SIZE):
    topic = list(geometry.cameras)[1]
    return geometry.relate(View(topic, size, frame_id), View("/a/image", SIZE, "a"))


@pytest.mark.parametrize("lens", LENSES)
def test_a_lens_projects_as_opencv_does_and_its_rays_lead_back(lens):
    points = rays(lens, (9, 7)).astype(float) * 3
    assert project(lens, points) == pytest.approx(cell_centres((9, 7)), abs=1e-5)
    model = cv2.fisheye if lens.fisheye else cv2
    flat, zero = np.ascontiguousarray(points.reshape(3, 1, -1).T), np.zeros(3)
    terms = np.array(lens.distortion or [0.0] * 5)
    pixels = model.projectPoints(flat, zero, zero, matrix_of(lens, SIZE), terms)[0][:, 0]
    assert (pixels + 0.5) / SIZE == pytest.approx(cell_centres((9, 7)).reshape(2, -1).T, abs=1e-5)
    read = CameraModel.of(info(lens), rectified=False).lens
    assert project(read, points) == pytest.approx(project(lens, points))


def test_points_behind_a_camera_or_past_its_polynomial_land_nowhere():
    barrel = replace(PINHOLE, distortion=(-0.3,))  # x/z = 1.8 would come back to the middle.
    uv = project(barrel, np.array([[0.3, 1.8, 0.0], [0, 0, 0], [1, 1, -1]]))
    assert np.isnan(uv[0]).tolist() == [False, True, True]


@given(TRIPLES, TRIPLES, TRIPLES, TRIPLES)
def test_frames_relate_through_their_common_root_as_their_matrices_do(a_m, a_angles, b_m, b_angles):
    tree, point = FrameTree(), np.array([0.3, -2.0, 5.0])
    assert tree.add([transform("/base", "a", a_m, 90 * np.array(a_angles))])
    assert tree.between("b", "a") is None
    tree.add(
        [transform("base", "link", b_m), transform("link", "b", (0, 0, 0), 90 * np.array(b_angles))]
    )
    a, b = (
        Rotation.from_euler("xyz", 90 * np.array(t), degrees=True) for t in (a_angles, b_angles)
    )
    expected = a.inv().apply(b.apply(point) + b_m - a_m)
    assert tree.between("b", "a").apply(point) == pytest.approx(expected, abs=1e-6)
    assert Pose.of_angles(b_m, 90 * np.array(b_angles)).apply(point) == pytest.approx(
        b.apply(point) + b_m, abs=1e-6
    )


def test_malformed_and_circular_transforms_do_no_harm():
    tree, broken = FrameTree(), transform("a", "c")
    broken.transform.rotation.w = 0.0
    tree.add(
        [transform("a", "b"), transform("b", "a"), broken, transform("a", "d", (np.nan, 0, 0))]
    )
    assert tree.between("c", "a") is tree.between("d", "a") is None


def test_other_frames_are_never_taken_as_aligned_until_something_says_how_they_relate():
    geometry = geometry_of()
    with pytest.raises(
        GeometryError, match=r"'b' is in 'a'.*tf_static.*cameras.ir a mount.*aligned_with: rgb"
    ):
        relate(geometry)
    geometry.on_transforms(SimpleNamespace(transforms=[transform("a", "b", (0.1, 0, 0))]))
    assert relate(geometry).pose.position_m.tolist() == [0.1, 0, 0]
    assert relate(geometry_of((None, None), aligned_with="/a/image")) is None


def test_a_mount_overrules_tf_and_a_shared_frame_and_needs_both_lenses():
    mount = {"parent": "/a/image", "xyz_m": (0, 0.2, 0)}
    geometry = geometry_of(mount=mount)
    geometry.on_transforms(SimpleNamespace(transforms=[transform("a", "b", (0.1, 0, 0))]))
    assert relate(geometry).pose == relate(geometry, "a").pose == Pose.of(np.eye(3), (0, 0.2, 0))
    back = geometry.relate(View("/a/image", SIZE, "a"), View("/b/image", SIZE, "b"))
    assert back.pose.position_m.tolist() == [0, -0.2, 0]
    with pytest.raises(GeometryError, match=r"/b/camera_info is uncalibrated.*cameras.ir a lens"):
        relate(geometry_of((PINHOLE, None), mount=mount), "a")
    stated = relate(geometry_of((PINHOLE, None), mount=mount, lens={"fov_deg": 90}))
    assert (stated.lens.fx, stated.lens.fy) == pytest.approx((0.5, 2 / 3))


def test_one_frame_is_one_view_unless_the_lenses_or_the_shapes_differ():
    assert relate(geometry_of(), "a", (160, 120)) is None
    assert relate(geometry_of((PINHOLE, None)), "/a") is None
    narrow = relate(geometry_of((PINHOLE, replace(PINHOLE, fx=1.2, fy=1.6))), "a")
    assert (narrow.lens.fx, narrow.has_parallax) == (1.2, False)
    with pytest.raises(GeometryError, match=r"another shape.*is for 640x480 images, not 640x360"):
        relate(geometry_of(), "a", (640, 360))


def test_a_rectified_topic_goes_by_p_and_a_stereo_pairs_second_camera_by_its_shift():
    right = info(LENSES[1], p=np.array([400, 0, 319.5, -48, 0, 400, 239.5, 0, 0, 0, 1, 0.0]))
    pair = relate(geometry_of((PINHOLE, right), topic="/right/image_rect_color/compressed"), "a")
    assert pair.lens == Intrinsics(400 / 640, 400 / 480)
    assert pair.pose.position_m == pytest.approx([0.12, 0, 0])
    assert relate(geometry_of((PINHOLE, right), topic="/direct/image"), "a").lens.distortion


def test_crop_binning_and_a_region_of_interest_keep_each_ray_on_its_pixel():
    def column_and_row(message, size, **entry):
        lens = geometry_of((None, message), **entry).lens(View("/b/image", size, ""))
        return (project(lens, np.array([0.1, 0.2, 1])) * size).tolist()

    x, y = column_and_row(info(), SIZE)
    assert column_and_row(info(), (320, 240)) == pytest.approx([x / 2, y / 2])
    assert column_and_row(info(), (630, 478), crop={"left": 10, "top": 2}) == pytest.approx(
        [x - 10, y - 2]
    )
    assert column_and_row(info(), SIZE, crop={"top": 2}) == pytest.approx([x, y])
    region = replace(info().roi, x_offset=100, y_offset=40, width=400, height=400)
    assert column_and_row(info(roi=region), (200, 200)) == pytest.approx(
        [(x - 100) / 2, (y - 40) / 2]
    )


def test_an_unknown_distortion_is_refused_rather_than_ignored():
    with pytest.raises(ValueError, match="'omni', 5 terms"):
        CameraModel.of(info(LENSES[1], distortion_model="omni"), rectified=False)


def test_having_no_frame_id_does_not_make_two_sizes_one_view():
    views = View("/b/image", (160, 120), ""), View("/a/image", SIZE, "")
    with pytest.raises(GeometryError, match="aligned_with: rgb"):
        geometry_of((PINHOLE, None)).relate(*views)


def test_cameras_in_one_folder_do_not_take_each_others_camera_info():
    geometry = geometry_of((info(header=header_message(0, "a")),) * 2, topic="/a/thermal")
    assert geometry.lens(View("/a/image", SIZE, "a")).fx == 0.8
    with pytest.raises(GeometryError, match="is another camera's"):
        geometry.lens(View("/a/thermal", (160, 120), "b"))


def test_a_fisheye_has_rays_past_a_distorted_angle_of_90_degrees():
    lens = Intrinsics(0.26, 0.345, distortion=(0.05, 0.03), fisheye=True)
    angles = np.radians([0, 40, 80, 87])
    points = np.stack([np.tan(angles), 0 * angles, 1 + 0 * angles])
    np.testing.assert_allclose(rays_through(lens, project(lens, points)), points, atol=1e-4)
