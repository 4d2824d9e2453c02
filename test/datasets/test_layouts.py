from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.datasets.published import draw_split
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.recording.sources import modalities_in, open_split
from support.builders import bands
from support.layouts import write_cityscapes, write_mfnet, write_synthia

WRITERS = {"mfnet": write_mfnet, "cityscapes": write_cityscapes, "synthia": write_synthia}


def read(root, split, modalities=None):
    source = f"{root}/{split}"
    opened = open_split(source, modalities or modalities_in(source), True)
    return [entry.name for entry in opened.classes], [opened.read(i) for i in range(len(opened))]


def by_band(sample, values):
    """Each band's value, from the darkest to the brightest."""
    brightness = sample.images["rgb"].pixels[-1, :, 0]
    return [values[-1][brightness == level][0] for level in (10, 105, 230)]


def names_by_band(root, split="test"):
    classes, (sample, *_) = read(root, split)
    return [classes[one] for one in by_band(sample, sample.labels)]


@pytest.mark.parametrize(
    ("layout", "sizes"), [("mfnet", [3, 3, 3]), ("cityscapes", [19, 1, 3]), ("synthia", [16, 2, 2])]
)
def test_the_splits_are_apart_and_the_same_for_every_modality(tmp_path, layout, sizes):
    root = WRITERS[layout](tmp_path)
    names = [[s.name for s in read(root, split)[1]] for split in ("train", "val", "test")]
    assert list(map(len, names)) == sizes
    assert len({name for split in names for name in split}) == sum(sizes)
    assert [sample.name for sample in read(root, "VAL", ["rgb"])[1]] == names[1]
    with pytest.raises(FileError, match="is a whole data set; give a split"):
        open_split(str(root), ["rgb"], True)
    with pytest.raises(FileError, match="are train, val, test"):
        read(root, "dev")


@given(st.sets(st.text("abc012", min_size=1, max_size=6), min_size=3, max_size=60))
def test_a_draw_gives_each_frame_to_one_split_and_each_split_a_frame(stems):
    files = {stem: Path(stem) for stem in stems}
    shares = {"test": 0.1, "val": 0.1}
    parts = [
        draw_split({"rgb": files}, files, shares, name)[1] for name in ("train", "val", "test")
    ]
    assert all(parts)
    assert sorted(stem for part in parts for stem in part) == sorted(stems)


def test_mfnet_keeps_thermal_in_the_fourth_channel_and_its_lists_may_come_from_windows(tmp_path):
    root = write_mfnet(tmp_path)
    listing = root / "train.txt"
    listing.write_bytes(b"\xef\xbb\xbf" + listing.read_bytes().lower().replace(b"\n", b"\r\n\r\n"))
    (root / "images").rename(root / "Images")
    (root / "Images" / "Thumbs.db").write_text("stray")
    _, samples = read(root, "train")
    assert [sample.name for sample in samples] == ["00000D.png", "00001N.png", "00002D.png"]
    assert np.array_equal(samples[0].images["rgb"].pixels, bands()["rgb"])
    assert by_band(samples[0], samples[0].images["thermal"].pixels) == [0, 90, 200]
    assert names_by_band(root) == ["unlabelled", "car", "person"]
    with pytest.raises(FileError, match="MFNet has rgb and thermal, but no depth"):
        read(root, "val", ["depth"])


def test_cityscapes_turns_disparity_into_metres_and_its_ids_into_twelve_classes(tmp_path):
    root = write_cityscapes(tmp_path / "c")
    classes, (sample, *_) = read(root, "test")
    depth = sample.images["depth"]
    assert (len(classes), names_by_band(root)) == (12, ["road", "bicycle", "vehicle"])
    assert np.allclose(by_band(sample, depth.pixels), [2, 4, 20])
    assert (depth.pixels[0, :2].tolist(), depth.intrinsics.fx) == ([0, 0], 2000 / 2048)
    other = write_cityscapes(tmp_path / "d", 2, ids=(0, 19, 23))
    assert names_by_band(other) == ["void", "void", "sky"]

    (root / "camera").rename(tmp_path / "camera")
    (root / "gtFine_trainvaltest").mkdir()
    (root / "gtFine").rename(root / "gtFine_trainvaltest" / "gtFine")
    sample = read(root, "test")[1][0]
    assert by_band(sample, sample.images["depth"].pixels)[0] == pytest.approx(2265 * 0.22 / 200)


def test_synthia_has_16_bit_colour_files_and_lane_markings_on_request(tmp_path):
    write_synthia(tmp_path / "s" / "RAND_CITYSCAPES")
    root = tmp_path / "s"
    classes, (sample, *_) = read(root, "test")
    assert classes == read(write_cityscapes(tmp_path / "c", 2), "test")[0]
    assert np.allclose(by_band(sample, sample.images["depth"].pixels), [1, 3, 9])
    assert names_by_band(root) == ["road", "void", "vehicle"]
    assert names_by_band(f"{root}+lanes") == ["road", "lane marking", "vehicle"]


@pytest.mark.parametrize(
    ("layout", "file", "content", "message"),
    [
        ("mfnet", "labels/20001N.png", None, "test.txt: lists '20001N', which is not in labels"),
        ("mfnet", "images/20001N.png", bands()["rgb"], "20001N.png: has mode RGB, not RGBA"),
        ("mfnet", "labels/20001N.png", bands()["labels"] + 8, "20001N.png: holds the id 9"),
        ("cityscapes", "disparity/val/*/*1_000019*", None, "1_000019_gtFine_labelIds.png: has no"),
        ("cityscapes", "disparity/val/*/*1_000019*", bands()["labels"], "does not have 16 bits"),
        ("cityscapes", "camera/val/*/*1_000019*", None, "1_000019_camera.json: No such file"),
        ("synthia", "GT/LABELS/*", bands()["rgb"], "png: does not have 16 bits"),
    ],
)
def test_a_missing_or_wrong_file_is_named(tmp_path, layout, file, content, message):
    for path in WRITERS[layout](tmp_path).glob(file):
        path.unlink() if content is None else Image.fromarray(content).save(path)
    with pytest.raises(FileError, match=message):
        read(tmp_path, "test")
