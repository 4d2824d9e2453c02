"""Cards and heartbeats."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.card import card_from_json, card_to_json, read_card
from seg_fusion_ros.experts.heartbeat import Heartbeat, heartbeat_values, read_heartbeat
from seg_fusion_ros.files.yaml import write_yaml
from support.builders import card, heartbeat_of, write_expert

CARD_JSON = card_to_json(card())


@given(st.lists(st.text(min_size=1, max_size=8), min_size=2, max_size=4, unique_by=str.casefold))
def test_a_card_survives_yaml_and_json_whatever_its_class_names(tmp_path, names):
    made = card("depth", names)
    write_yaml(tmp_path / "card.yaml", made)
    assert read_card(tmp_path) == made == card_from_json(card_to_json(made))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version: 2", "version: 7", "reads versions 1 to 2, not 7"),
        ("width: 32", "width: wide", "inputs.0.rgb.width: Input should be a valid integer"),
        ("file: model.onnx", "file: ../model.onnx", "weights.file: .*beside the card"),
        ("  - [900, 50, 50]\n", "", "calibration.confusion: is not 3 x 3; delete"),
        ("[3.0, 0.5, 0.5]", "[3.0, 0.5, .nan]", "calibration.dirichlet.alpha.0.2"),
        ("name: wall", "name: Floor", "the class 'floor' is listed twice"),
    ],
)
def test_a_wrong_card_gives_the_file_and_the_key(tmp_path, old, new, message):
    write_expert(tmp_path, "rgb")
    path = tmp_path / "card.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(FileError, match=f"card.yaml: .*{message}"):
        read_card(tmp_path)


@given(st.integers(0, len(CARD_JSON)), st.integers(0, 9), st.text('{}[]",:-019e', max_size=4))
def test_any_damage_to_a_card_gives_a_card_or_our_error(start, length, typed):
    with contextlib.suppress(MessageError):
        read = card_from_json(CARD_JSON[:start] + typed + CARD_JSON[start + length :])
        assert read.calibration is None or len(read.calibration.confusion) == len(read.classes)


@pytest.mark.parametrize("part", [" " * 30, "0,", "{}"])
def test_a_huge_card_is_refused_unread(part):
    with pytest.raises(MessageError, match=r"it (is|holds) over"):
        card_from_json(part * 250_000)


def test_a_heartbeat_survives_the_trip_and_may_carry_unknown_keys():
    beat = read_heartbeat("rgb", heartbeat_of(card(), cameras="/a,/b", battery="low"))
    assert (beat.cameras, beat.source_size) == (("/a", "/b"), (64, 48))
    assert read_heartbeat("rgb", heartbeat_values(beat)) == beat


@given(
    st.dictionaries(st.sampled_from(list(Heartbeat.model_fields)), st.text(max_size=5), max_size=2)
)
def test_any_damage_to_a_heartbeat_gives_a_usable_one_or_our_error(changes):
    with contextlib.suppress(MessageError):
        beat = read_heartbeat("rgb", heartbeat_of(card()) | changes)
        assert (beat.name, beat.version) == ("rgb", 1)
        assert beat.state != "ok" or min(beat.source_size) > 0
