"""Label images and CVAT's exports, as people and tools save them."""

import io
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.datasets.class_lists import UNCHECKED, label_for, parse_class_list
from seg_fusion_ros.datasets.folder import DatasetFile
from seg_fusion_ros.datasets.stamped_labels import open_labels
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import with_colors
from support.builders import CLASSES, bands

IDS = bands()["labels"]
IDS[:6] = 255
COLORS = {"floor": (10, 200, 30), "wall": (90, 90, 90), "chair": (250, 0, 0)}
LABELMAP = """# label:color_rgb:parts:actions
background:0,0,0::
chair:250,0,0::
Floor:10,200,30::
wall:90,90,90::
"""


def painted(colors=None):
    table = np.zeros((256, 3), np.uint8)
    table[:3] = colors or list(COLORS.values())
    return Image.fromarray(table[IDS])


def indexed(palette):
    image = Image.fromarray(IDS)
    image.putpalette(palette)
    return image


def transparent():
    image = painted().convert("RGBA")
    image.paste((*COLORS["chair"], 0), (0, 0, 64, 6))
    return image


def read(image, colors=COLORS):
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return DatasetFile(classes=CLASSES, colors=colors).legend().ids_in(Image.open(stream), "x")


FORMS = {
    "grey": Image.fromarray(IDS),
    "16 bits": Image.fromarray(IDS.astype(np.uint16)),
    "grey as colour": Image.fromarray(IDS).convert("RGB"),
    "grey with alpha": Image.fromarray(IDS).convert("LA"),
    "grey with a packed palette": Image.fromarray(IDS)
    .convert("RGB")
    .quantize(4, Image.Quantize.MEDIANCUT),
    "indexed, in any colours": indexed(np.random.default_rng(0).bytes(768)),
    "colour": painted(),
    "colour with a reordered palette": painted().quantize(4, Image.Quantize.MEDIANCUT),
    "colour on a transparent layer": transparent(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_ids(form):
    assert np.array_equal(read(FORMS[form], None if "any colours" in form else COLORS), IDS)


@pytest.mark.parametrize("mode", ["RGB", "P", "L"])
def test_a_mask_of_greys_is_read_by_its_declared_colours(mode):
    def image(*greys):
        pixels = Image.fromarray(np.uint8([greys])).convert("RGB")
        return (
            pixels.quantize(256, Image.Quantize.MEDIANCUT) if mode == "P" else pixels.convert(mode)
        )

    assert read(image(90, 0, 255)).tolist() == [[1, 255, 255]]
    assert read(image(0, 255), {"wall": (0, 0, 0), "chair": (255,) * 3}).tolist() == [[1, 2]]
    assert read(image(0, 0)).tolist() == [[0, 0] if mode == "L" else [255, 255]]


def test_without_declared_colours_ours_count():
    ours = painted([entry.color for entry in with_colors(CLASSES)])
    assert np.array_equal(read(ours, None), IDS)
    assert np.array_equal(read(ours.quantize(4, Image.Quantize.MEDIANCUT), None), IDS)


def test_a_mask_in_the_colours_of_release_0_1_is_read_as_it_was():
    assert np.array_equal(read(painted([(255, 25, 25), (121, 156, 242), (100, 166, 8)]), None), IDS)


def test_a_soft_edge_is_ignored_and_a_patch_of_a_strange_colour_is_named():
    image = painted()
    image.paste((50, 145, 60), (15, 0, 17, 48))
    assert (read(image)[:, 15:17] == 255).all()
    assert np.array_equal(read(image)[:, 17:], IDS[:, 17:])
    image.paste((1, 2, 3), (30, 30, 33, 33))
    with pytest.raises(FileError, match=r"colour \(1, 2, 3\) at x 31, y 31 is no class's"):
        read(image)


def parse_labelmap(text, wanted, name="labelmap.txt"):
    return parse_class_list(text, Path(name), wanted)


def export(folder, labelmap=LABELMAP, image=None):
    (folder / "SegmentationClass").mkdir(parents=True)
    (folder / "labelmap.txt").write_bytes(labelmap.encode())
    (image or painted()).save(folder / "SegmentationClass/0000000001500000000.png")
    return folder


def loaded(path, classes=CLASSES):
    with open_labels(path, with_colors(classes)) as files:
        return files.classes, {stamp: ids for stamp, _, ids in files}


@pytest.mark.parametrize("form", ["folder", "masks", "zip", "zipped folder", "windows", "strays"])
def test_an_export_reads_alike_however_it_was_handled(tmp_path, form):
    text = "\ufeff" + LABELMAP.replace("\n", "\r\n") if form == "windows" else LABELMAP
    path = folder = export(tmp_path / "all/task", text)
    if form == "windows":
        mask = next(folder.glob("*/*.png"))
        mask.rename(mask.with_suffix(".PNG")).parent.rename(folder / "segmentationclass")
        (folder / "labelmap.txt").rename(folder / "LabelMap.TXT")
    elif form == "strays":
        for name in (
            "Thumbs.db",
            "._0000000001500000000.png",
            "notes.txt",
            "legend.png",
            "0000000001500000000.jpg",
        ):
            (folder / "SegmentationClass" / name).write_text("junk")
    elif form == "masks":
        path = folder / "SegmentationClass"
    elif "zip" in form:
        root = folder if form == "zip" else folder.parent
        path = tmp_path / shutil.make_archive(str(tmp_path / "export"), "zip", root)
    classes, by_stamp = loaded(path)
    assert (classes, list(by_stamp)) == (CLASSES, [1_500_000_000])
    assert np.array_equal(by_stamp[1_500_000_000], IDS)


def test_unpainted_is_the_rigs_background_only_in_a_project_of_the_users_own(tmp_path):
    rig = (*CLASSES, "background")
    assert loaded(export(tmp_path / "own"), rig)[1][1_500_000_000][0, 0] == 3
    assert loaded(tmp_path / "own", ("floor", "table"))[0] == (
        "background",
        "chair",
        "floor",
        "wall",
    )
    ours = export(tmp_path / "ours", f"{LABELMAP}background_class:1,1,9::\n{UNCHECKED}:255,0,255::")
    classes, by_stamp = loaded(ours, rig)
    assert (classes, by_stamp[1_500_000_000][0, 0]) == (rig, 255)


@pytest.mark.parametrize(
    ("labelmap", "message"),
    [
        (LABELMAP + "sofa:250,0,0::", "'chair' and 'sofa' have one colour"),
        (LABELMAP + "WALL:1,2,3::", "'wall' and 'WALL' have one name"),
        (LABELMAP + "sofa:256,0,0::", "values from 0 to 255"),
        (LABELMAP + "sofa", "line 6 is not like"),
        (LABELMAP.replace("250,0,0", "0,0,250"), r"export.zip/Seg.*: the colour \(250, 0, 0\)"),
        (
            LABELMAP.replace("wall", UNCHECKED),
            "not ground truth yet: its masks are still the model's",
        ),
    ],
)
def test_a_wrong_export_names_its_cause(tmp_path, labelmap, message):
    shutil.make_archive(str(tmp_path / "export"), "zip", export(tmp_path / "task", labelmap))
    with pytest.raises(FileError, match=message):
        loaded(tmp_path / "export.zip")


def test_a_zip_cannot_write_outside_its_scratch_folder_nor_fill_the_disk(tmp_path):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr(f"../../../../../..{tmp_path}/escaped.txt", "x" * 99)
    with pytest.raises(FileError, match="has no image named by a stamp"):
        loaded(tmp_path / "bad.zip")
    assert not (tmp_path / "escaped.txt").exists()
    with zipfile.ZipFile(tmp_path / "huge.zip", "w") as archive:
        archive.writestr("1.png", "x")
        archive.getinfo("1.png").file_size = 5 << 30  # What the zip's directory will claim.
    with pytest.raises(FileError, match="unpack it yourself"):
        loaded(tmp_path / "huge.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "bad.zip").read_bytes()[:50])
    with pytest.raises(FileError, match="is not a readable zip"):
        loaded(tmp_path / "cut.zip")


@given(
    st.lists(st.sampled_from([*"ab:,#\n 019", "background", ":1,2,3::\n", ":0,0,0\n"])).map("".join)
)
def test_any_labelmap_is_read_or_refused(text):
    try:
        labelmap = parse_labelmap(LABELMAP + text, CLASSES)
    except FileError:
        return
    assert set(labelmap.table.tolist()) - {-1} == {*range(len(labelmap.classes)), 255}


@given(
    st.lists(
        st.text("aB:#, é", min_size=1).filter(str.strip) | st.just("Background"),
        min_size=2,
        max_size=5,
        unique_by=lambda name: label_for(name).casefold(),
    )
)
def test_any_class_name_survives_the_trip_through_cvat(names):
    labels = ["background", UNCHECKED, *sorted(map(label_for, names))]
    text = "".join(f"{label}:{number},0,0::\n" for number, label in enumerate(labels))
    assert parse_labelmap(text, names).classes == tuple(names)
