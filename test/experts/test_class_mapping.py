"""A rig's class map, from the file to the tensor and its calibration."""

import json

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from seg_fusion_ros.calibration.store import save_rig
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import card_from_json, card_to_json, read_card
from seg_fusion_ros.experts.class_mapping import ClassMapping, mapped
from seg_fusion_ros.experts.classes import with_colors
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.tensor import PROBABILITY
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.image import CameraImage
from support.builders import bands, card, in_process, write_dataset, write_rig

STREET = ("road", "Car", "bus", "person", "sky")


def with_map(path, classes, **maps):
    content = yaml.safe_load(path.read_text()) | {"classes": classes}
    for name, given_map in maps.items():
        content["experts"][name]["classes"] = given_map
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return load_rig(path)


def probabilities(rig):
    ramp = np.tile(np.linspace(0, 255, 64).astype(np.uint8)[None, :, None], (48, 1, 3))
    expert = Model(rig.folder_of("rgb"), rig.card_of("rgb"))
    return PROBABILITY[
        rig.mapping_of("rgb").to_rig_classes(expert.infer([CameraImage("rgb", ramp)]).tensor)
    ]


def test_merged_classes_add_their_probabilities_and_spare_ones_favour_nobody(tmp_path):
    path = write_rig(tmp_path, ("rgb",))
    floor, wall, chair = np.moveaxis(probabilities(load_rig(path)), 2, 0)
    rig = with_map(path, ["obstacle", "FLOOR"], rgb={"Obstacle": ["wall", "Chair"]})
    assert np.allclose(probabilities(rig), np.stack([wall + chair, floor], 2), rtol=0.07)
    rig = with_map(path, ["floor", "wall"], rgb={})
    spread = probabilities(rig)
    unknown = (spread == 1).all(axis=2)  # All zeros in the tensor.
    wanted = np.stack([floor, wall], 2) + chair[..., None] / 2
    assert np.allclose(spread[~unknown], wanted[~unknown], 0.07)
    assert unknown.any()
    assert np.array_equal(unknown, chair > 0.9)


@pytest.mark.parametrize(
    ("rig", "given_map", "published", "columns"),
    [
        (
            "background vehicle person",
            {"vehicle": ("car", "bus")},
            "background vehicle person",
            None,
        ),
        ("person floor cone", {}, "other person", (1, 0, 0)),
        ("void person cone", {}, "void person", (0, 1, 0)),
        ("road car bus person sky cone", None, "road Car bus person sky", (0, 1, 2, 3, 4, -1)),
    ],
)
def test_what_is_not_mapped_is_the_rest(rig, given_map, published, columns):
    made = mapped(card(classes=STREET), with_colors(rig.split()), given_map)
    assert card_from_json(card_to_json(made)).class_names == tuple(published.split())
    assert ClassMapping.of(made.class_names, rig.split()).columns == (columns or (0, 1, 2))


def test_a_specialists_background_covers_all_that_it_does_not_name():
    for rig in (("background", "car", "person"), ("unlabelled", "car", "person")):
        made = mapped(card(classes=("__background__", "person")), with_colors(rig), None)
        assert ClassMapping.of(made.class_names, rig).columns == (0, 0, 1)
        assert made.valid_calibration


@pytest.mark.parametrize(
    ("classes", "given_map", "message"),
    [
        (
            ["floor", "solid"],
            None,
            r"adds wall, chair; map them, as in classes: \{solid: \[wall\]\}",
        ),
        (["floor", "solid"], {"solid": ["wal"]}, "no class 'wal'; did you mean 'wall'"),
        (["floor", "solid"], {"wall": "solid"}, "the rig has no class 'wall'.*RIG_CLASS: "),
        (["floor", "solid"], {"solid": "wall", "floor": "WALL"}, "'WALL' is mapped twice"),
        (["land", "water"], {}, "none of the model's classes"),
        (["all", "none"], {"all": ["floor", "wall", "chair"]}, "become one"),
        (None, {"floor": "wall"}, "list those too"),
    ],
)
def test_a_wrong_map_names_its_key_and_cause(tmp_path, classes, given_map, message):
    with pytest.raises(FileError, match=f"experts.rgb.classes: .*{message}"):
        with_map(write_rig(tmp_path, ("rgb",)), classes, rgb=given_map).card_of("rgb")


names = st.sampled_from([*STREET, "car", "other", "void", "cone"])


@given(
    st.lists(names, min_size=2, unique_by=str.casefold),
    st.none() | st.dictionaries(names, st.lists(names, min_size=1, max_size=3), max_size=3),
)
def test_any_map_is_refused_or_gives_a_card_that_fusion_accepts(rig, given_map):
    try:
        made = mapped(card(classes=STREET), with_colors(rig), given_map)
    except ValueError:
        return
    mapping = ClassMapping.of(card_from_json(card_to_json(made)).class_names, rig)
    assert set(mapping.columns) - {-1} == set(range(len(made.classes)))


def test_a_calibration_holds_for_its_map_alone(tmp_path):
    path, solid = write_rig(tmp_path / "rig"), {"solid": ["wall", "chair"]}
    split = write_dataset(tmp_path / "data")
    for index, labels in enumerate(sorted((split / "labels").iterdir())):
        Image.fromarray(np.minimum(bands(8 * index)["labels"], 1)).save(labels)
    (split.parent / "dataset.yaml").write_text("classes: [floor, solid]")
    assert (
        with_map(path, ["solid", "floor"], rgb=solid, depth=solid).card_of("rgb").calibration
        is None
    )

    in_process("calibrate", split, "--rig", path)
    in_process("evaluate", split, "--rig", path, "--out", tmp_path / "report")
    results = json.loads((tmp_path / "report/report.json").read_text())["results"]
    assert min(results[name]["miou"] for name in ("rgb", "depth", "auto")) > 85
    assert read_card(path.parent / "rgb").class_names == ("floor", "wall", "chair")
    assert with_map(path, ["floor", "solid"]).card_of("rgb").valid_calibration

    swapped = with_map(path, ["floor", "solid"], rgb={"floor": ["wall", "chair"], "solid": "floor"})
    assert swapped.card_of("rgb").calibration is None
    other = with_map(path, ["floor", "solid"], rgb={"floor": "wall", "solid": "chair"})
    assert other.card_of("rgb").calibration is None
    with pytest.raises(FileError, match="stale: it was made for other weights or classes"):
        in_process("evaluate", split, "--rig", path, "--out", tmp_path / "again")


def test_a_shipped_model_that_is_mapped_leaves_its_shipped_calibrations_behind(tmp_path):
    path, street = tmp_path / "rig.yaml", load_rig("street")
    save_rig(street, path)
    path.with_suffix(".calibration.yaml").unlink()
    rig = with_map(path, list(street.class_names()), thermal={"unlabelled": ["car", "bike"]})
    assert [fit.experts for fit in rig.joint_calibration().subsets] == [("rgb",)]
    assert rig.card_of("thermal").calibration is None
