"""`seg-fusion extract`, and its frames' way back."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.training.bag_samples import held_back
from seg_fusion_ros.training.extraction import ScoredFrame, pick
from support.bags import START_NS, drive, scene
from support.builders import edit_rig, in_process, write_expert, write_rig


def picked(out):
    return [
        (int(path.stem) - START_NS) // 10**8 for path in sorted(out.glob("SegmentationClass/*"))
    ]


def labelmap(out):
    lines = [line.split(":") for line in (out / "labelmap.txt").read_text().splitlines()[1:]]
    return {line[0]: tuple(map(int, line[1].split(","))) for line in lines}


def mask(out, index):
    return out / f"SegmentationClass/{START_NS + index * 10**8}.png"


def test_only_corrected_masks_come_back_and_unpainted_pixels_are_ignored(tmp_path, capsys):
    rig, bag, out = (
        write_rig(tmp_path / "rig", calibrated=False),
        drive(tmp_path / "bag"),
        tmp_path / "out",
    )
    in_process("extract", bag, "--rig", rig, "--frames", 6, "--out", out)
    colors, frames = np.array(list(labelmap(out).values()), np.uint8), picked(out)
    assert len({index % 16 for index in frames}) == 6
    for index in frames:
        right = (
            np.asarray(Image.open(mask(out, index))) == colors[1 + scene(index)["labels"]]
        ).all(2)
        assert 0.8 < right.mean() < 1
    inside = zipfile.ZipFile(out / "cvat.zip").namelist()
    assert {"labelmap.txt", "ImageSets/Segmentation/default.txt"} < set(inside)
    assert len(inside) == 2 + 3 * 6
    for source in (out, out / "cvat.zip"):
        with pytest.raises(FileError, match="is not ground truth yet"):
            in_process("calibrate", bag, "--rig", rig, "--labels", source)
        with pytest.raises(FileError, match=r"give the bag .* and add --labels"):
            in_process("calibrate", source, "--rig", rig)

    for index in frames[:4]:
        corrected = colors[1 + scene(index)["labels"]]
        corrected[:24] = 0
        Image.fromarray(corrected).save(mask(out, index))
    Image.new("RGB", (64, 48)).save(mask(out, frames[4]))
    export = shutil.make_archive(str(tmp_path / "export"), "zip", out)
    in_process("calibrate", bag, "--rig", rig, "--labels", export)
    made = load_rig(rig).card_of("depth").calibration
    assert (made.frames, np.sum(made.confusion)) == (4, 4 * 24 * 64)
    assert np.trace(made.confusion) > 0.8 * np.sum(made.confusion)
    assert "still the model's were left out: 1" in capsys.readouterr().out
    in_process("evaluate", bag, "--rig", rig, "--labels", export, "--out", tmp_path / "report")
    assert json.loads((tmp_path / "report/report.json").read_text())["labelled_frames"] == 4

    with pytest.raises(FileError, match="may hold your work"):
        in_process("extract", bag, "--rig", rig, "--out", out)


def test_it_favours_disagreement_and_draws_on_a_camera_that_sees(tmp_path):
    def change(index, name, pixels):
        if name == "depth" and index in (3, 11):
            return np.roll(pixels, 32, axis=1)
        return 0 * pixels if name == "rgb" and index == 7 else pixels

    rig, bag = write_rig(tmp_path / "rig"), drive(tmp_path / "bag", 16, change=change)
    in_process("extract", bag, "--rig", rig, "--frames", 3, "--out", tmp_path / "few")
    assert {3, 11} <= set(picked(tmp_path / "few"))
    in_process("extract", bag, "--rig", rig, "--frames", 99, "--out", tmp_path / "all")
    assert picked(tmp_path / "all") == list(range(16))
    assert (
        np.asarray(Image.open(tmp_path / f"all/JPEGImages/{START_NS + 7 * 10**8}.jpg")).std() > 30
    )


def test_an_uncalibrated_expert_votes_only_if_the_rig_trusts_it(tmp_path):
    def change(_, name, pixels):
        return np.roll(pixels, 32, axis=1) if name == "depth" else pixels

    bag, masks = drive(tmp_path / "bag", 1, change=change), {}
    for case, modalities, trusted in (
        ("alone", ["rgb"], []),
        ("doubted", ["rgb", "depth"], []),
        ("trusted", ["rgb", "depth"], ["depth"]),
    ):
        rig = write_rig(tmp_path / case, modalities, {"trust_uncalibrated": trusted})
        write_expert(rig.parent / "depth", "depth", calibrated=False)
        in_process("extract", bag, "--rig", rig, "--out", rig.parent / "out")
        masks[case] = mask(rig.parent / "out", 0).read_bytes()
    assert masks["alone"] == masks["doubted"] != masks["trusted"]


def test_a_camera_without_an_expert_is_shown_registered(tmp_path):
    rig = write_rig(tmp_path / "rig", ("rgb",))
    edit_rig(
        rig, thermal={"topic": "/thermal/image", "mount": {"parent": "rgb", "rpy_deg": [0, 0, 180]}}
    )
    turn = lambda _, name, pixels: pixels[::-1, ::-1] if name == "thermal" else pixels  # noqa: E731
    bag = drive(tmp_path / "bag", 3, ("rgb", "thermal"), turn)
    in_process("extract", bag, "--rig", rig, "--frames", 1, "--out", tmp_path / "out")
    rgb, thermal = (np.asarray(Image.open(p), int) for p in sorted(tmp_path.glob("out/views/*/*")))
    assert np.corrcoef(rgb.ravel(), thermal.ravel())[0, 1] > 0.9


def test_a_failed_run_leaves_nothing(tmp_path):
    rig, bag = write_rig(tmp_path / "rig"), drive(tmp_path / "bag", 3, change=lambda i, n, p: 0 * p)
    with pytest.raises(FileError, match="every expert is blind"):
        in_process("extract", bag, "--rig", rig, "--out", tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bag", "rig"]


@given(
    st.lists(st.tuples(st.integers(0, 9), st.floats(0, 1), st.booleans()), min_size=1),
    st.integers(1, 12),
)
def test_picking_repeats_no_scene_and_takes_learned_frames_last(entries, count):
    candidates = [ScoredFrame(np.float32([scene]), d, float(new)) for scene, d, new in entries]
    chosen = [entries[index] for index in pick(candidates, count)]
    scenes, fresh = {e[0] for e in entries}, {e[0] for e in entries if e[2]}
    assert len({e[0] for e in chosen}) == len(chosen) == min(count, len(scenes))
    assert sum(e[2] for e in chosen) == min(count, len(fresh))


@given(st.integers(2, 500), st.sampled_from([0, 0.01, 0.2, 0.9]))
def test_holding_back_takes_its_share_in_few_runs_and_never_all(frames, share):
    held = held_back(frames, share)
    assert abs(held.sum() - share * frames) <= 1
    assert (held.any(), held.all()) == (share > 0, False)
    assert np.count_nonzero(np.diff(held, prepend=False) & held) <= 3


def test_one_odd_frame_does_not_stop_an_expert_with_two_cameras(tmp_path):
    def cut(index, name, pixels):
        return pixels[:30] if (index, name) == (7, "depth") else pixels

    bag, rig = drive(tmp_path / "bag", change=cut), write_rig(tmp_path / "rig", pair=True)
    in_process("extract", bag, "--rig", rig, "--frames", 4, "--out", tmp_path / "out")
    assert len(picked(tmp_path / "out")) == 4
