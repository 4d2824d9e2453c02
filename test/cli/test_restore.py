"""No calibration is lost: not by another, by a full disk or by a kill."""

import errno
import itertools
import os
import shutil

import pytest

from seg_fusion_ros.calibration.calibrator import Calibrator
from seg_fusion_ros.calibration.store import Destination
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import card_to_json, read_card
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.fusion.roster import Roster
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.rig import load_rig
from support.builders import CLASSES, card, contents, in_process, write_dataset, write_rig


def state(path):
    rig = load_rig(path)
    joint = rig.joint_calibration()
    return [rig.card_of(name) for name in rig.expert_names], joint.subsets if joint else ()


def calibrate(rig, frames, *more):
    split = write_dataset(rig.parents[1] / f"data{frames}", frames=frames)
    in_process("calibrate", split, "--rig", rig, *more)


def test_every_earlier_calibration_comes_back(tmp_path, capsys):
    rig = write_rig(tmp_path / "rig")
    with pytest.raises(FileError, match="no earlier calibration"):
        in_process("restore", "--rig", rig)
    states = [state(rig)]
    for frames in (3, 4, 5):
        calibrate(rig, frames)
        states.append(state(rig))
    for earlier in states[2::-1]:
        in_process("restore", "--rig", rig)
        assert state(rig) == earlier
    with pytest.raises(FileError, match="no earlier calibration"):
        in_process("restore", "--rig", rig)
    for number in (1, 4, 2):
        in_process("restore", number, "--rig", rig)
        assert state(rig) == states[number - 1] != states[2]
    capsys.readouterr()
    in_process("restore", "--list", "--rig", rig)
    assert "rgb, depth on 5 frames of data5/val" in capsys.readouterr().out
    with pytest.raises(SetupError, match="has no calibration '99'; give 1, 2"):
        in_process("restore", 99, "--rig", rig)


def test_an_unreadable_file_is_replaced_and_kept(tmp_path):
    rig = write_rig(tmp_path / "rig")
    rig.with_suffix(".calibration.yaml").write_text("subsets: 3")
    calibrate(rig, 4)
    assert load_rig(rig).joint_calibration().frames == 4
    assert (rig.parent / "rig.calibration.history/1.yaml").read_text() == "subsets: 3"
    with pytest.raises(FileError, match=r"1\.yaml"):
        in_process("restore", "--rig", rig)


@pytest.mark.parametrize("calibrated", [True, False])
def test_what_release_0_1_kept_stays_and_comes_back(tmp_path, calibrated):
    rig = write_rig(tmp_path / "rig", calibrated=calibrated)
    first = state(rig)
    calibrate(rig, 3)
    loaded = load_rig(rig)
    for name in loaded.expert_names:  # That release calibrated the cards themselves.
        shutil.copy(rig.parent / name / "card.yaml", rig.parent / name / "card.previous.yaml")
        write_yaml(rig.parent / name / "card.yaml", loaded.card_of(name))
    second = state(rig)
    write_yaml(loaded.joint_path, loaded.own_joint().model_copy(update={"experts": {}}))
    models = contents(rig.parent / "rgb")
    assert state(rig) == second

    calibrate(rig, 4)
    in_process("restore", "--rig", rig)
    assert state(rig) == second
    in_process("restore", "previous", "--rig", rig)
    assert state(rig) == first
    assert contents(rig.parent / "rgb") == models


@pytest.mark.parametrize("where", ["in place", "new copy", "old copy"])
def test_a_full_disk_or_a_kill_at_any_write_leaves_the_old_or_the_new(tmp_path, monkeypatch, where):
    rig = write_rig(tmp_path / "rig")
    calibrate(rig, 3)
    with open_run(load_rig(rig), str(write_dataset(tmp_path / "data"))) as run:
        fitted = Calibrator(run).fit(run.index.labelled)
    target = Destination(load_rig(rig), None if where == "in place" else tmp_path / "copy")
    if where == "old copy":
        calibrate(rig, 5, "--out", tmp_path / "copy")

    def now():
        return state(target.rig_path) if target.rig_path.exists() else None

    old, seen, sync = now(), [], os.fsync
    for writes in itertools.count():
        room = iter(range(writes))

        def fill(descriptor, room=room):
            seen.append(now())  # What a kill would leave.
            if next(room, None) is None:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            sync(descriptor)

        monkeypatch.setattr(os, "fsync", fill)
        try:
            target.store(fitted.joint)
            break
        except (FileError, OSError):
            assert now() == old
            assert not list(tmp_path.rglob(".*"))
    assert writes > 1
    assert now()[0] == list(fitted.cards.values())
    assert all(one in (old, now()) for one in seen)


def test_a_forced_copy_keeps_the_models_and_the_calibration_that_were_there(tmp_path):
    rig, copy = write_rig(tmp_path / "rig"), tmp_path / "copy"
    calibrate(rig, 3, "--out", copy)
    assert read_card(copy / "rgb").calibration.frames == 3
    first, model = state(copy / "rig.yaml"), contents(copy / "rgb")
    calibrate(rig, 4, "--out", copy, "--force")
    assert load_rig(copy / "rig.yaml").card_of("rgb").calibration.frames == 4
    in_process("restore", "--rig", copy / "rig.yaml")
    assert state(copy / "rig.yaml") == first

    calibrate(write_rig(tmp_path / "other", ["rgb"], reads=0), 5, "--out", copy, "--force")
    assert load_rig(copy / "rig.yaml").folder_of("rgb").name == "rgb-2"
    assert contents(copy / "rgb") == model


def test_an_expert_from_another_rig_or_host_gets_this_rigs_calibration(tmp_path):
    rig = write_rig(tmp_path / "rig", calibrated=False)
    calibrate(rig, 4)
    roster = Roster(CLASSES, ["rgb", "depth"], FusionSettings())
    roster.on_card("rgb", card_to_json(read_card(rig.parent / "rgb")))
    roster.recalibrate(load_rig(rig).joint_calibration())
    roster.on_card("depth", card_to_json(card("depth", calibrated=False)))  # Other weights.
    assert roster.experts["rgb"].params.card == load_rig(rig).card_of("rgb")
    assert [bool(m.params.statistics) for m in roster.experts.values()] == [True, False]
    roster.recalibrate(None)
    assert roster.experts["rgb"].params.statistics is None
