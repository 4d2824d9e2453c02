import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import DepthInput, RgbInput, ThermalInput
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.experts.tensor import PROBABILITY, has_evidence
from seg_fusion_ros.sensors.image import CameraImage, Intrinsics
from support.builders import bands, card, write_expert

SIZE = {"width": 32, "height": 24}


@given(st.integers(0, 50000), st.integers(1, 50))
def test_thermal_looks_the_same_in_8_bits_and_in_any_narrow_range_of_counts(offset, gain):
    grey = np.random.default_rng(0).integers(0, 256, (48, 64)).astype(np.uint8)
    eight, sixteen = (
        preprocess(CameraImage("thermal", pixels), ThermalInput(**SIZE)).features
        for pixels in (grey, grey.astype(np.uint16) * gain + offset)
    )
    assert np.ptp(eight) == pytest.approx(4)
    assert np.allclose(eight, sixteen, atol=1e-3)


def test_a_constant_thermal_frame_stays_finite():
    flat = CameraImage("thermal", np.full((5, 5), 51200, np.uint16))
    assert np.isfinite(preprocess(flat, ThermalInput(**SIZE)).features).all()


def test_colour_order_and_normalisation_come_from_the_card():
    red = CameraImage("rgb", np.tile(np.uint8([255, 0, 0]), (9, 9, 1)))
    spec = RgbInput(**SIZE, order="bgr", mean=(0, 0, 0.5), std=(1, 1, 0.25))
    assert preprocess(red, spec).features[:, 0, 0].tolist() == [0, 0, 2]


@given(st.floats(-0.4, 0.4), st.floats(-0.4, 0.4), st.floats(0.7, 2), st.floats(0.4, 0.6))
def test_a_plane_gives_its_own_normal_at_any_focal_length(x, y, focal, centre):
    normal = np.array([x, y, 1]) / np.linalg.norm([x, y, 1])
    camera = Intrinsics(focal, focal * 4 / 3, centre, 1 - centre)
    rays_x = ((np.arange(32) + 0.5) / 32 - camera.cx) / camera.fx
    rays_y = ((np.arange(24)[:, None] + 0.5) / 24 - camera.cy) / camera.fy
    depth_m = (2 / (normal[0] * rays_x + normal[1] * rays_y + normal[2])).astype(np.float32)
    features = preprocess(CameraImage("depth", depth_m, camera), DepthInput(**SIZE)).features
    assert np.allclose(features[:2, 4:-4, 4:-4].T / 2, normal[:2], atol=1e-3)


def test_depth_abstains_in_holes(tmp_path):
    expert = Model(tmp_path, write_expert(tmp_path, "depth"))
    depth_m = np.full((48, 64), 3, np.float32)
    depth_m[:, :16] = depth_m[20, 40] = 0
    tensor = expert.infer([CameraImage("depth", depth_m)]).tensor
    assert (has_evidence(tensor) == (np.arange(8) >= 2)).all()
    assert np.allclose(PROBABILITY[tensor[:, 2:]].sum(axis=2), 1, atol=0.04)


def test_a_weight_flattens_the_probabilities_where_it_applies_and_keeps_the_answer(tmp_path):
    expert, images = (
        Model(tmp_path, write_expert(tmp_path, "rgb")),
        [CameraImage("rgb", bands()["rgb"])],
    )
    whole = expert.infer(images).tensor
    weighed = expert.infer(images, np.float32([[0.5] * 4 + [1] * 4])).tensor
    assert np.array_equal(weighed[:, 4:], whole[:, 4:])
    assert np.array_equal(weighed.argmin(axis=2), whole.argmin(axis=2))
    rooted = np.sqrt(PROBABILITY[whole[:, :4]])
    assert np.allclose(
        PROBABILITY[weighed[:, :4]], rooted / rooted.sum(2, keepdims=True), atol=0.04
    )


def test_a_cropped_expert_has_no_evidence_outside_its_crop(tmp_path):
    expert = Model(tmp_path, write_expert(tmp_path, "rgb", crop={"left": 0.25, "right": 0.25}))
    tensor = expert.infer([CameraImage("rgb", bands()["rgb"])]).tensor
    assert has_evidence(tensor)[0].tolist() == [False] * 4 + [True] * 8 + [False] * 4
    assert (tensor[:, 4:12].argmin(axis=2) == 1).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"classes": ("a", "b")}, "gave 3 classes, not 2"), ({"width": 64}, "inference failed")],
)
def test_a_card_that_does_not_fit_its_network_fails_at_load(tmp_path, changes, message):
    wrong = card(sha256=write_expert(tmp_path, "rgb").weights.sha256, **changes)
    with pytest.raises(FileError, match=f"card.yaml: does not fit model.onnx: .*{message}"):
        Model(tmp_path, wrong)
