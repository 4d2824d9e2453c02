import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image

from seg_fusion_ros.calibration.store import is_shipped
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import MAX_FINGERPRINTS, Provenance, read_card
from seg_fusion_ros.files.folders import models_folder
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.health import ImageLimits
from support.builders import contents, in_process, seg_fusion, write_dataset, write_rig


def relabel(split, change):
    for path in (split / "labels").iterdir():
        Image.fromarray(change(np.array(Image.open(path))).astype(np.uint8)).save(path)


def evaluated(split, rig):
    in_process("evaluate", split, "--rig", rig, "--out", rig.parent / "report")
    report = json.loads((rig.parent / "report/report.json").read_text())
    return report["results"] | {f"auto with {key}": one for key, one in report["subsets"].items()}


def test_it_calibrates_from_one_modality_alone_matching_classes_by_name(tmp_path):
    rig = write_rig(tmp_path / "rig", calibrated=False)
    split = write_dataset(tmp_path / "data", folders=("depth", "labels"))
    relabel(split, lambda ids: np.array([1, 0, 2])[ids])
    (tmp_path / "data" / "dataset.yaml").write_text("classes: [wall, floor, chair]")
    before = read_card(rig.parent / "depth")
    result = seg_fusion("calibrate", split, "--rig", rig)
    assert result.returncode == 0, result.stderr

    stored = load_rig(rig).card_of("depth").calibration
    assert np.array_equal(stored.confusion, 4 * 48 * np.diag([16, 32, 16]))
    assert (stored.weights_sha256, stored.frames) == (before.weights.sha256, 4)
    assert "rgb: left as it is" in result.stdout
    assert load_rig(rig).card_of("rgb").calibration is None
    assert read_card(rig.parent / "depth") == before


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
    assert load_rig(rig).card_of("rgb").calibration == joint.experts["rgb"]
    assert rig.read_bytes() == typed


def test_blind_calibration_frames_are_left_out_and_switch_no_check_off(tmp_path, capsys):
    rig, split = write_rig(tmp_path / "rig", calibrated=False), write_dataset(tmp_path / "data")
    Image.new("RGB", (64, 48)).save(split / "rgb" / "f3.png")
    in_process("calibrate", split, "--rig", rig)
    stored = load_rig(rig).card_of("rgb").calibration
    assert (stored.frames, stored.picture_limits) == (3, (ImageLimits(),))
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
def test_bad_data_changes_nothing(tmp_path, damage, message):
    rig, split = write_rig(tmp_path / "rig", calibrated=False), write_dataset(tmp_path / "data")
    (tmp_path / "data" / damage[0]).write_text(damage[1])
    result = seg_fusion("calibrate", split, "--rig", rig)
    assert (result.returncode, message in result.stderr) == (2, True)
    assert load_rig(rig).card_of("rgb").calibration is None


def test_experts_that_share_a_model_folder_are_calibrated_apart(tmp_path):
    rig = write_rig(tmp_path, ["rgb"])
    rig.write_text(
        rig.read_text().replace("experts:", "experts:\n  b: {model: rgb, cameras: [rgb]}")
    )
    in_process("calibrate", write_dataset(tmp_path / "data"), "--rig", rig, "--experts", "b")
    assert [load_rig(rig).card_of(name).calibration.frames for name in ("b", "rgb")] == [4, 1]


def test_calibrating_one_rig_leaves_others_with_its_models_as_they_are(tmp_path):
    one, split = write_rig(tmp_path / "rig"), write_dataset(tmp_path / "data")
    twin, merged = one.with_name("twin.yaml"), one.with_name("merged.yaml")
    twin.write_text(one.read_text())
    mapping = "    classes: {solid: [wall, chair]}\n    model:"
    merged.write_text(one.read_text().replace("    model:", mapping) + "classes: [floor, solid]")
    cards = {rig: load_rig(rig).card_of("rgb") for rig in (one, twin, merged)}
    in_process("calibrate", split, "--rig", one)
    assert load_rig(one).card_of("rgb") != cards[one]
    assert load_rig(merged).card_of("rgb") == cards[merged]

    cards[one] = load_rig(one).card_of("rgb")
    relabel(split, lambda ids: np.minimum(ids, 1))
    (split.parent / "dataset.yaml").write_text("classes: [floor, solid]")
    in_process("calibrate", split, "--rig", merged)
    assert load_rig(merged).card_of("rgb").valid_calibration.frames == 4
    assert all(load_rig(rig).card_of("rgb") == cards[rig] for rig in (one, twin))


@pytest.mark.parametrize(
    ("frames", "change", "cause"),
    [
        (4, lambda ids: (ids + 1) % 3, "off by one, too high"),
        (4, lambda ids: (ids + 2) % 3, "off by one, too low"),
        (4, lambda ids: 2 - ids, "ids seem to be in another order: .* floor as chair"),
        (4, lambda ids: ids[:, ::-1], "mirrored"),
        (1, lambda ids: ids, "too few frames: .* sees 1"),
    ],
)
def test_implausible_labels_are_refused_with_the_cause(tmp_path, frames, change, cause):
    rig, split = write_rig(tmp_path / "rig"), write_dataset(tmp_path / "data", frames=frames)
    relabel(split, change)
    before = contents(rig.parent)
    for more in ((), ("--force",), ("--out", rig.parent / "copy")):
        with pytest.raises(FileError, match=f"{cause}.*Nothing was written"):
            in_process("calibrate", split, "--rig", rig, *more)
    assert contents(rig.parent) == before
    in_process("calibrate", split, "--rig", rig, "--accept")
    assert load_rig(rig).card_of("rgb").calibration.frames == frames


def test_a_few_masks_whose_ids_are_off_by_one_are_refused_by_their_numbers(tmp_path):
    rig, split = write_rig(tmp_path / "rig"), write_dataset(tmp_path / "data", frames=8)
    for path in (split / "labels" / name for name in ("f2.png", "f5.png")):
        Image.fromarray((np.array(Image.open(path)) + 1) % 3).save(path)
    with pytest.raises(FileError, match=r"off by one: numbers 3, 6 of the 8 .*Nothing was written"):
        in_process("calibrate", split, "--rig", rig)


def test_a_fit_that_loses_to_the_present_one_on_its_own_frames_is_refused(tmp_path):
    rig = write_rig(tmp_path / "rig", ["rgb"], calibrated=False)
    many, few = write_dataset(tmp_path / "many", frames=24), write_dataset(tmp_path / "few")
    for split in (many, few):
        relabel(split, lambda ids: np.minimum(ids, 1))  # Bright walls look like chairs.
    for path in (few / "rgb").iterdir():  # One frame cannot prove that.
        pixels, wall = np.array(Image.open(path)), 230 if path.stem == "f0" else 105
        Image.fromarray(np.where(pixels > 10, np.uint8(wall), pixels)).save(path)
    in_process("calibrate", many, "--rig", rig)
    present = contents(rig.parent)
    with pytest.raises(FileError, match=r"the present one .* 4 frames are too few to replace it"):
        in_process("calibrate", few, "--rig", rig)
    assert contents(rig.parent) == present


def test_five_real_frames_pass_and_score_as_in_evaluate(tmp_path, real_data, capsys):
    for folder in ("rgb", "depth", "labels"):
        (tmp_path / "val" / folder).mkdir(parents=True)
        for path in sorted((real_data / "nyuv2/val" / folder).iterdir())[::19]:
            shutil.copy(path, tmp_path / "val" / folder)
    shutil.copy(real_data / "nyuv2/dataset.yaml", tmp_path)
    in_process("calibrate", tmp_path / "val", "--rig", "indoor", "--out", tmp_path / "copy")
    printed = re.search(r"rgb\+depth: pooled, (\S+) mIoU", capsys.readouterr().out)[1]
    report = evaluated(tmp_path / "val", tmp_path / "copy/rig.yaml")
    assert float(printed) == pytest.approx(report["auto"]["miou"], abs=0.2)


def test_classes_that_the_labels_lack_count_in_the_figures_and_the_choice(tmp_path, capsys):
    rig, split = write_rig(tmp_path / "rig", calibrated=False), write_dataset(tmp_path, frames=24)
    relabel(split, lambda ids: np.minimum(ids, 1))  # The experts go on seeing chairs.
    in_process("calibrate", split, "--rig", rig)
    printed = re.findall(r"(auto with \S+): .*, (\S+) mIoU", capsys.readouterr().out)
    report = evaluated(split, rig)
    report["auto with rgb+depth"] = report["auto"]
    assert len(printed) == 3
    for name, miou in printed:
        assert float(miou) == pytest.approx(report[name]["miou"], abs=0.1)
    tried = load_rig(rig).joint_calibration().subsets[-1].cross_validated_miou
    assert tried["average"] == round((100 + 100 * 2 / 3) / 2, 1)
    assert report["auto"]["miou"] > report["average"]["miou"] + 10


@pytest.mark.parametrize(("listed", "fresh"), [(MAX_FINGERPRINTS - 1, 4), (MAX_FINGERPRINTS, 2)])
def test_frames_past_a_full_cards_fingerprints_do_not_count_as_fresh(tmp_path, listed, fresh):
    rig, split = write_rig(tmp_path, ["rgb"]), write_dataset(tmp_path / "data", frames=6)
    frames = open_split(str(split), ["rgb"], labelled=True)
    own = sorted(frames.read(index).images["rgb"].fingerprint() for index in range(6))
    lower = [f"{number:0{len(own[0])}x}" for number in range(listed - 2)]
    provenance = Provenance(fingerprints=[*lower, *own[2:4]])
    made = read_card(tmp_path / "rgb").model_copy(update={"provenance": provenance})
    write_yaml(tmp_path / "rgb" / "card.yaml", made)
    in_process("calibrate", split, "--rig", rig, "--accept")
    assert load_rig(rig).card_of("rgb").calibration.frames == fresh
