import contextlib

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.calibration.extrinsics import fit_camera, parse_pairs, parse_position
from seg_fusion_ros.datasets.simulator import cameras_of, capture
from seg_fusion_ros.datasets.simulator.street import Street
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import Lens
from seg_fusion_ros.sensors.camera_model import cell_centres, project, rays_through
from seg_fusion_ros.sensors.poses import Pose
from support.bags import drive
from support.builders import in_process, write_rig

SIZE = (160, 120)
UV = cell_centres((3, 3)).reshape(2, -1)


@given(
    st.tuples(*[st.floats(-20, 20)] * 2, st.floats(-180, 180)),
    st.floats(0.92, 1.08),
    st.integers(0, 99),
)
def test_the_fit_finds_a_camera_at_any_roll_from_a_rough_field_of_view(rpy_deg, misstated, seed):
    random, pose = np.random.default_rng(seed), Pose.of_angles((0.1, -0.05, 0), rpy_deg)
    lens = Lens(fov_deg=50, distortion=[-0.15]).intrinsics(SIZE)
    points = pose.apply(rays_through(lens, UV) * random.permutation(np.geomspace(1, 20, 9)))
    fit = fit_camera(points, UV, Lens(fov_deg=50 * misstated).intrinsics(SIZE), SIZE, None, True)
    assert (
        np.abs(np.subtract(fit.position_m, pose.position_m)[:2]).max()
        < 3 * fit.position_sigma_m
        < 0.15
    )
    others = cell_centres((5, 4)).reshape(2, -1)
    unseen = pose.apply(rays_through(lens, others) * 3)
    landed = project(fit.lens, Pose.of_angles(fit.position_m, fit.rpy_deg).inverse().apply(unseen))
    assert np.abs(landed - others).max() * SIZE[0] < 2


def test_pairs_that_no_camera_explains_are_refused():
    lens = Lens(fov_deg=50).intrinsics(SIZE)
    points, slipped = rays_through(lens, UV) * 5, UV.copy()
    slipped[0, 6] += 0.2
    for chosen, places, cause in (
        (points, slipped, "pair 7 is 3[0-9] pixels off"),
        (points, np.stack([1 - UV[0], UV[1]]), "mirrored"),
        (points[:, :2], UV[:, :2], "at least 3"),
        (points, 0.5 + UV / 20, "too close together"),
    ):
        with pytest.raises(SetupError, match=cause):
            fit_camera(chosen, places, lens, SIZE, (0, 0, 0), True)


@given(st.text("0123456789,:.-() e", max_size=16))
def test_any_text_gives_places_or_our_error(text):
    with contextlib.suppress(SetupError):
        places = parse_pairs([text], (640, 480), SIZE)
        assert ((places >= 0) & (places <= 1)).all()
    with contextlib.suppress(SetupError):
        assert np.abs(parse_position(text)).max() <= 10


def test_pairs_read_as_people_type_them():
    spellings = ["319.5,239.5:79.5,59.5", " (319.5, 239.5) : (79.5, 59.5) "]
    assert (parse_pairs(spellings, (640, 480), SIZE) == 0.5).all()
    with pytest.raises(SetupError, match="the reference's pixel comes first"):
        parse_pairs(["79,59:319,239"], (640, 480), SIZE)


def test_from_a_bag_and_whole_pixels_it_recovers_the_simulators_thermal_camera(tmp_path, capsys):
    true = load_rig("sim_unaligned")
    in_process("pack", "sim", tmp_path / "bag", "--rig", true.path, "--seconds", 0.2)
    content = yaml.safe_load(true.path.read_text())
    content["cameras"]["thermal"] = {"topic": "/thermal/image_raw", "camera_info": "/none"}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(content))
    command = [
        "align",
        tmp_path / "bag",
        "--rig",
        tmp_path / "rig.yaml",
        "--camera",
        "Thermal",
        "--out",
        tmp_path / "out",
    ]
    in_process(*command)
    assert Image.open(tmp_path / "out/camera_thermal.png").size == SIZE

    cameras = cameras_of(true)
    depth_m = capture(cameras["thermal"], Street(0), 0, 0).images["depth"].pixels
    for x, y in (
        (8, 30),
        (150, 25),
        (10, 112),
        (80, 115),
        (152, 110),
        (40, 80),
        (120, 85),
        (20, 55),
    ):
        place = (np.array([x, y]) + 0.5) / SIZE
        point = cameras["thermal"].pose.apply(
            rays_through(cameras["thermal"].lens, place) * (depth_m[y, x] or 100)
        )
        u, v = np.rint(project(cameras["rgb"].lens, point) * cameras["rgb"].size - 0.5)
        command += ["--pair", f"{u},{v}:{x},{y}"]
    with pytest.raises(SetupError, match="give --fov"):
        in_process(*command)
    in_process(*command, "--fov", 51)
    assert "do not fix the camera's position" in capsys.readouterr().out  # None is nearer than 4 m.
    in_process(*command, "--fov", 51, "--position", "0.1,0,0", "--force")
    fitted = load_rig(tmp_path / "out/rig.yaml")
    assert f"fov_deg: {fitted.cameras['thermal'].lens.fov_deg}" in capsys.readouterr().out
    assert fitted.cameras["thermal"].lens.fov_deg == pytest.approx(48, abs=1.5)
    assert fitted.cameras["thermal"].mount.rpy_deg == pytest.approx((1, -2, 0.5), abs=0.3)
    assert fitted.card_of("thermal") == true.card_of("thermal")

    edges = (np.asarray(Image.open(tmp_path / "out/edges.png")) == (0, 255, 0)).all(axis=2)
    labels = capture(cameras["rgb"], Street(0), 0, 0).labels
    borders = np.any([labels != np.roll(labels, s, a) for s in (-3, 3) for a in (0, 1)], axis=0)
    assert borders[edges].mean() > 0.7 > 2 * borders.mean()
    with pytest.raises(FileError, match="exists"):
        in_process(*command, "--fov", 51)


def test_a_cut_off_bag_serves_and_is_called_partial(tmp_path, capsys):
    bag, rig = drive(tmp_path / "bag"), write_rig(tmp_path / "rig")
    file = next(path for path in bag.iterdir() if path.suffix in (".db3", ".mcap"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    in_process("align", bag, "--rig", rig, "--camera", "depth", "--out", tmp_path / "out")
    assert "The bag is partial" in capsys.readouterr().out


def test_a_moment_past_the_end_is_refused(tmp_path):
    bag, rig = drive(tmp_path / "bag", 3), write_rig(tmp_path / "rig")
    for at in ("9", "inf"):
        with pytest.raises(FileError, match=f"has no frame of /depth/image from {at} s on"):
            in_process(
                "align", bag, "--rig", rig, "--camera", "depth", "--out", tmp_path, "--at", at
            )
