import numpy as np
import pytest
from PIL import Image

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.recording.sources import open_split
from support.builders import bands, write_dataset


def read_all(split, labelled=True):
    opened = open_split(str(split), ["rgb", "depth"], labelled)
    return [opened.read(index) for index in range(len(opened))]


def test_a_folder_as_people_keep_it_reads_like_a_clean_one(tmp_path):
    split = write_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_bytes(b"\xef\xbb\xbfclasses: [floor, wall, chair]\r\n")
    for stray in ("Thumbs.db", ".DS_Store", "._f0.png", "notes.txt"):
        (split / "labels" / stray).write_text("stray")
    (split / "depth" / "f1.png").rename(split / "depth" / "F1.PNG")
    (split / "rgb").rename(split / "RGB")
    indexed = Image.fromarray(bands(0)["labels"])
    indexed.putpalette([200, 0, 0, 0, 200, 0, 0, 0, 200])
    indexed.save(split / "labels" / "f0.png")
    Image.fromarray(bands(0)["rgb"]).convert("RGBA").save(split / "RGB" / "f0.png")

    samples = read_all(split)
    assert len(samples) == 4
    for index, sample in enumerate(samples):
        expected = bands(8 * index)
        assert np.array_equal(sample.labels, expected["labels"])
        assert np.array_equal(sample.images["rgb"].pixels, expected["rgb"])
        assert np.allclose(sample.images["depth"].pixels, expected["depth"] / 1000)


def test_unlabelled_frames_play_but_do_not_calibrate(tmp_path):
    split = write_dataset(tmp_path)
    (split / "labels" / "f3.png").unlink()
    assert len(read_all(split)) == 3
    assert read_all(split, labelled=False)[3].labels is None


def test_the_ignore_label_and_focal_length_come_from_the_data_set(tmp_path):
    split = write_dataset(tmp_path)
    (tmp_path / "dataset.yaml").write_text("classes: [a, b]\nignore_label: 2\nfocal_px: 32")
    sample = read_all(split)[0]
    assert set(np.unique(sample.labels)) == {0, 1, 255}
    assert sample.images["depth"].intrinsics.fx == 0.5


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("labels/f1.png", np.full((48, 64), 9, np.uint8), "f1.png: holds the id 9"),
        ("labels/f1.png", np.zeros((48, 48), np.uint8), "f1.png: is 48x48, another shape"),
        ("labels/f1.png", np.full((48, 64, 3), (1, 2, 3), np.uint8), "f1.png: the colour"),
        ("labels/f9.png", np.zeros((48, 64), np.uint8), "f9.png: has no image of that name"),
        ("depth/f1.png", np.zeros((48, 64), np.uint8), "f1.png: depth must be 16-bit"),
        ("rgb/f1.jpg", np.zeros((48, 64), np.uint8), "f1.jpg and f1.png name the same frame"),
        ("rgb/f1.png", np.zeros((1, 9000), np.uint8), "f1.png: is over 8192 pixels"),
        ("rgb/f1.png", None, "f1.png: is not a readable image"),
    ],
)
def test_a_bad_file_is_named(tmp_path, file, content, message):
    split = write_dataset(tmp_path)
    if content is None:
        (split / file).write_bytes((split / file).read_bytes()[:60])
    else:
        Image.fromarray(content).save(split / file)
    with pytest.raises(FileError, match=message):
        read_all(split)


def test_a_wrong_folder_says_what_to_give(tmp_path):
    split = write_dataset(tmp_path, folders=("rgb", "labels"))
    with pytest.raises(FileError, match="is a whole data set; give a split"):
        read_all(tmp_path)
    with pytest.raises(FileError, match="depth: no images there; the split's folders: labels, rgb"):
        read_all(split)
