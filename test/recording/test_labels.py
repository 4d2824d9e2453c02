"""What a set of masks means: class lists of labelling tools, black and white, and orientation."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.api import evaluate
from seg_fusion_ros.datasets.class_lists import VOC_COLORS, parse_class_list
from seg_fusion_ros.datasets.images import read_image
from seg_fusion_ros.datasets.stamped_labels import open_labels
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.rig import load_rig
from support.bags import bag_of, stream
from support.builders import CLASSES, bands, in_process, write_dataset, write_rig

RIG, TWO = ("background", "road", "person"), ("background", "person")
IDS = bands()["labels"]
THEIRS = np.uint8([0, 2, 1])[IDS]
PERSON = np.uint8(IDS == 2)
NAMES, TABLE = (
    "_background_\nperson\nroad\n",
    "Pixel Value, Class\n0, background\n1, person\n2, road",
)


def write(root, files):
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            (Image.fromarray(content) if isinstance(content, np.ndarray) else content).save(path)
    return root


def loaded(path, classes=RIG):
    with open_labels(path, with_colors(classes)) as files:
        assert files.classes == classes
        return [ids for _, _, ids in files]


def indexed(ids):
    image = Image.fromarray(ids)
    image.putpalette(VOC_COLORS.tobytes())
    return image


PAINTED, PHOTO = VOC_COLORS[THEIRS], bands()["rgb"]
EXPORTS = {
    "LabelMe": {"class_names.txt": NAMES, "SegmentationClassPNG/1.png": indexed(THEIRS)},
    "LabelMe, saved as colour": {"class_names.txt": NAMES, "SegmentationClass/1.png": PAINTED},
    "LabelMe's own list": {"labels.txt": f"__ignore__\n{NAMES}", "1.png": THEIRS},
    "numbered": {"classes.txt": "2: Road\r\n1: Person\r\n", "1.png": THEIRS},
    "no background": {"classes.txt": "1 person\n2 road", "1.png": THEIRS},
    "Roboflow": {
        "test/_classes.csv": TABLE,
        "test/1_png.rf.0a1b.jpg": PHOTO,
        "test/1_png.rf.0a1b_mask.png": THEIRS,
    },
    "from a spreadsheet": {"_classes.csv": "\ufeff" + TABLE.replace(", ", ";"), "1.png": THEIRS},
    "far apart": {
        "_classes.csv": "id,name\n255,road\n0,unlabeled\n7,person",
        "1.png": np.uint8([0, 255, 7])[IDS],
    },
    "CamVid": {"label_colors.txt": "0 128 0 road\n128 0 0 person\n0 0 0 Void", "1.png": PAINTED},
    "colour table": {
        "class_dict.csv": "name,r,g,b\nroad,0,128,0\nperson,128,0,0\nbackground,0,0,0",
        "masks/1.png": PAINTED,
    },
    "Supervisely": {
        "obj_class_to_machine_color.json": '{"road": [2, 2, 2], "person": [1, 1, 1]}',
        "ds0/masks_machine/1.png": np.dstack([THEIRS] * 3),
    },
}


@pytest.mark.parametrize("tool", EXPORTS)
def test_a_tools_classes_are_matched_by_name_from_any_of_its_folders(tmp_path, tool):
    export = write(tmp_path / "export", EXPORTS[tool])
    archive = Path(shutil.make_archive(str(export), "zip", export))
    for path in (export, next(export.rglob("*.png")).parent, archive):
        assert np.array_equal(loaded(path), [IDS])


def test_a_background_that_the_rig_lacks_is_ignored(tmp_path):
    (ids,) = loaded(write(tmp_path, EXPORTS["LabelMe"]), ("road", "person"))
    assert np.array_equal(ids, np.uint8([255, 0, 1])[IDS])


def test_an_id_that_the_list_lacks_is_refused(tmp_path):
    write(tmp_path, {"_classes.csv": "id,name\n0,background\n2,road\n3,person", "1.png": IDS})
    with pytest.raises(FileError, match=r"holds the id 1, which .*_classes.csv lacks"):
        loaded(tmp_path)


def first_sample(split, modalities=("rgb",)):
    return open_split(str(split), modalities, True).read(0)


def test_in_a_data_set_a_list_beside_the_masks_counts_and_two_that_differ_are_refused(tmp_path):
    files = {"val/rgb/a.png": PHOTO, "val/labels/a.png": THEIRS, "val/_classes.csv": TABLE}
    write(tmp_path, files | {"dataset.yaml": "classes: [background, road, person]"})
    assert np.array_equal(first_sample(tmp_path / "val").labels, IDS)
    (tmp_path / "val/_classes.csv").rename(tmp_path / "_classes.csv")
    with pytest.raises(FileError, match=r"other classes or ids than dataset.yaml .*1 is person"):
        first_sample(tmp_path / "val")
    write(tmp_path, {"dataset.yaml": "classes: [background, pedestrian, road]"})
    assert np.array_equal(first_sample(tmp_path / "val").labels, THEIRS)


@given(
    st.sampled_from(["class_names.txt", "_classes.csv", "label_colors.txt"]),
    st.lists(st.sampled_from([*'ab,;"\n 019-', "id,name\n", "1,road\n", "0 0 0 "])).map("".join),
)
def test_any_class_list_is_read_or_refused(name, text):
    try:
        labelmap = parse_class_list(text, Path(name), RIG)
    except FileError:
        return
    assert set(range(len(labelmap.classes))) <= set(labelmap.table.tolist())


WHITE = Image.fromarray(255 * PERSON)
BLACK_AND_WHITE = {
    "grey": WHITE,
    "colour": WHITE.convert("RGB"),
    "one bit": WHITE.convert("1"),
    "indexed": WHITE.convert("RGB").quantize(2, Image.Quantize.MEDIANCUT),
    "16 bits": 65535 * np.uint16(PERSON),
    "255 in 16 bits": 255 * np.uint16(PERSON),
}


@pytest.mark.parametrize("form", BLACK_AND_WHITE)
def test_white_is_the_second_of_two_classes(tmp_path, form):
    write(tmp_path, {"1.png": 0 * PERSON, "2.png": BLACK_AND_WHITE[form]})
    assert np.array_equal(loaded(tmp_path, TWO), [0 * PERSON, PERSON])


def test_the_soft_edge_of_a_white_shape_is_ignored(tmp_path):
    (ids,) = loaded(write(tmp_path, {"1.png": cv2.blur(255 * PERSON, (3, 3))}), TWO)
    assert ids[0, 45:51].tolist() == [0, 0, 255, 255, 1, 1]


def test_255_stays_ignored_if_any_split_has_the_id_1(tmp_path):
    files = {"dataset.yaml": "classes: [background, person]", "val/rgb/a.png": PHOTO}
    write(tmp_path, files | {"val/labels/a.png": WHITE})
    assert np.array_equal(first_sample(tmp_path / "val").labels, PERSON)
    write(tmp_path, {"train/labels/b.png": PERSON})
    assert np.array_equal(first_sample(tmp_path / "val").labels, 255 * PERSON)


def test_white_on_a_topic_is_the_second_class_too(tmp_path):
    rig = write_rig(tmp_path, ["rgb"], classes=("background", "wall", "chair"))
    text = rig.read_text().replace("model: rgb", "model: rgb\n    classes: {}")
    rig.write_text(f"classes: [background, chair]\n{text}")
    labels = stream("labels", 2, lambda _: 255 * PERSON)
    with open_run(load_rig(rig), str(bag_of(tmp_path / "bag", stream("rgb", 2), labels))) as run:
        assert np.array_equal(run.index.labels.read(run.index.labelled[0].labels), PERSON)


def test_ground_truth_with_one_class_is_refused(tmp_path):
    split, rig = write_dataset(tmp_path / "data", ("train", "val")), write_rig(tmp_path)
    for path in split.glob("labels/*"):
        WHITE.save(path)
    cause = rf"every labelled pixel is '{CLASSES[0]}'.*white \(255\)"
    with pytest.raises(FileError, match=cause):
        evaluate(split, rig)
    with pytest.raises(FileError, match=cause):
        in_process("calibrate", split, "--rig", rig)
    with pytest.raises(FileError, match=cause):
        in_process("train", split.parent, "--modality", "rgb", "--out", tmp_path / "model")


def save_turned(pixels, path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(pixels, turns).copy()).save(path, exif=exif)


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("folder", ["rgb", "depth", "labels"])
def test_files_are_read_upright(tmp_path, folder, orientation, turns):
    split = write_dataset(tmp_path, frames=1)
    save_turned(bands()[folder], split / folder / "f0.png", orientation, turns)
    sample = first_sample(split, ("rgb", "depth"))
    assert np.array_equal(sample.labels, IDS)
    assert np.array_equal(sample.images["rgb"].pixels, PHOTO)
    assert np.allclose(sample.images["depth"].pixels, bands()["depth"] / 1000)


def test_a_image_stays_as_stored_if_its_mask_was_drawn_on_that(tmp_path):
    split = write_dataset(tmp_path, frames=1)
    save_turned(PHOTO, split / "rgb/f0.png", 6, 0)
    assert np.array_equal(first_sample(split).images["rgb"].pixels, PHOTO)


def test_16_bit_greys_saved_as_colour_keep_their_bits_and_false_colour_is_refused(tmp_path):
    cv2.imwrite(str(tmp_path / "1.png"), np.dstack([np.uint16(IDS)] * 3))
    assert np.array_equal(loaded(tmp_path), [IDS])
    cv2.imwrite(str(path := tmp_path / "t.png"), np.dstack([bands()["thermal"]] * 3))
    assert np.array_equal(read_image(path, "thermal").pixels, bands()["thermal"])
    cv2.imwrite(str(path), cv2.applyColorMap(100 * IDS, cv2.COLORMAP_JET))
    with pytest.raises(FileError, match="is in colour"):
        read_image(path, "thermal")
