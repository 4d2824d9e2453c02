import numpy as np
import pytest
from PIL import Image

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.evaluation import run
from seg_fusion_ros.evaluation.destination import is_shipped
from seg_fusion_ros.experts.card import Provenance, read_card
from seg_fusion_ros.files import write_yaml
from seg_fusion_ros.resources import models_folder
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.health import PictureLimits
from support.builders import in_process, seg_fusion, write_dataset, write_rig


def test_it_calibrates_from_one_modality_alone_matching_classes_by_name(tmp_path):
    rig = write_rig(tmp_path / "rig", calibrated=False)
    split = write_dataset(tmp_path / "data", folders=("depth", "labels"))
    (tmp_path / "data" / "dataset.yaml").write_text("classes: [wall, floor, chair]")
    before = read_card(rig.parent / "depth")
    result = seg_fusion("calibrate", split, "--rig", rig)
    assert result.returncode == 0, result.stderr

    stored = read_card(rig.parent / "depth").calibration
    assert np.array_equal(stored.confusion, 4 * 48 * np.array([[0, 32, 0], [16, 0, 0], [0, 0, 16]]))
    assert (stored.weights_sha256, stored.frames) == (before.weights.sha256, 4)
    assert "rgb: left as it is" in result.stdout
    assert read_card(rig.parent / "rgb").calibration is None
    assert "calibration" not in (rig.parent / "depth" / "card.previous.yaml").read_text()


def test_a_built_in_rig_is_copied_and_its_shipped_calibration_is_reproduced(tmp_path, real_data):
    shipped = {path: path.read_bytes() for path in models_folder().glob("*/*")}
    command = ("calibrate", real_data / "mfnet" / "val", "--rig", "street")
    result = seg_fusion(*command, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "few labelled pixels of guardrail (308)" in result.stdout
    assert {path: path.read_bytes() for path in models_folder().glob("*/*")} == shipped

    copy = load_rig(tmp_path / "street-calibrated" / "rig.yaml")
    for name in ("rgb", "thermal"):
        assert copy.folder_of(name).is_relative_to(tmp_path)
        ours, theirs = (r.card_of(name).calibration.confusion for r in (copy, load_rig("street")))
        assert np.abs(np.subtract(ours, theirs)).sum() < 1e-3 * np.sum(theirs)
    for ours, theirs in zip(
        *(r.joint_calibration().subsets for r in (copy, load_rig("street"))), strict=True
    ):
        assert ours.auto == theirs.auto
        assert np.allclose(ours.pool.weights, theirs.pool.weights, atol=0.03)
    assert "--force" in seg_fusion(*command, cwd=tmp_path).stderr


def test_a_bag_calibrates_like_its_folder_and_a_later_run_keeps_the_others_fits(tmp_path):
    rig, split = write_rig(tmp_path / "rig", calibrated=False), write_dataset(tmp_path / "data")
    typed = rig.read_bytes()
    in_process("pack", split, tmp_path / "bag", "--rig", rig)
    in_process("calibrate", split, "--rig", rig, "--out", tmp_path / "copy")
    in_process("calibrate", tmp_path / "bag", "--rig", rig)
    joint = load_rig(rig).joint_calibration()
    assert joint.subsets == load_rig(tmp_path / "copy" / "rig.yaml").joint_calibration().subsets
    assert [fit.experts for fit in joint.subsets] == [("rgb",), ("depth",), ("rgb", "depth")]

    in_process("calibrate", tmp_path / "bag", "--rig", rig, "--experts", "depth")
    assert [fit.experts for fit in load_rig(rig).joint_calibration().subsets] == [
        ("rgb",),
        ("depth",),
    ]
    assert "- experts: [rgb, depth]" in (rig.parent / "rig.calibration.previous.yaml").read_text()
    assert rig.read_bytes() == typed


def test_blind_calibration_frames_are_left_out_and_switch_no_check_off(tmp_path, capsys):
    rig, split = write_rig(tmp_path / "rig", calibrated=False), write_dataset(tmp_path / "data")
    Image.new("RGB", (64, 48)).save(split / "rgb" / "f3.png")
    in_process("calibrate", split, "--rig", rig)
    stored = read_card(rig.parent / "rgb").calibration
    assert (stored.frames, stored.picture_limits) == (3, (PictureLimits(),))
    assert "rgb: blind or silent in 1 more" in capsys.readouterr().out


def test_a_shipped_model_is_known_however_its_path_is_spelled(tmp_path):
    (tmp_path / "link").symlink_to(models_folder())
    assert is_shipped(tmp_path / "link" / "sim_rgb")
    assert not is_shipped(tmp_path / "sim_rgb")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (("dataset.yaml", "classes: [floor, wall, tree]"), "lacks chair and adds tree"),
        (("val/depth/f2.png", "torn"), "f2.png: is not a readable image"),
    ],
)
def test_bad_data_changes_no_card(tmp_path, damage, message):
    rig, split = write_rig(tmp_path / "rig", calibrated=False), write_dataset(tmp_path / "data")
    (tmp_path / "data" / damage[0]).write_text(damage[1])
    result = seg_fusion("calibrate", split, "--rig", rig)
    assert (result.returncode, message in result.stderr) == (2, True)
    assert read_card(rig.parent / "rgb").calibration is None


def test_one_expert_is_not_calibrated_into_a_folder_that_another_shares(tmp_path):
    rig = write_rig(tmp_path, ["rgb"])
    rig.write_text(
        rig.read_text().replace("experts:", "experts:\n  b: {model: rgb, cameras: [rgb]}")
    )
    with pytest.raises(SetupError, match="share one model folder"):
        in_process("calibrate", write_dataset(tmp_path / "data"), "--rig", rig, "--experts", "b")


def test_frames_past_a_full_cards_fingerprints_do_not_count_as_fresh(tmp_path, monkeypatch):
    rig, split = write_rig(tmp_path, ["rgb"]), write_dataset(tmp_path / "data", frames=6)
    with run.open_run(load_rig(rig), str(split)) as opened:
        prints = sorted(shot.fingerprint for shot in opened.survey.feeds["rgb"].shots)
    made = read_card(tmp_path / "rgb").model_copy(
        update={"provenance": Provenance(fingerprints=prints[2:4])}
    )
    write_yaml(tmp_path / "rgb" / "card.yaml", made)
    for most, fresh in ((3, 4), (2, 2)):
        monkeypatch.setattr(run, "MAX_FINGERPRINTS", most)
        with run.open_run(load_rig(rig), str(split)) as opened:
            assert len(opened.survey.labelled) == fresh
