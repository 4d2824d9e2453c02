import json
import time
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import RootModel, ValidationError

from seg_fusion_ros.datasets.folder import DatasetFile
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import Card, card_from_json, card_to_json
from seg_fusion_ros.files.yaml import (
    MAX_OTHER_VALUES,
    MAX_YAML_BYTES,
    check_json_size,
    parse_yaml,
    read_yaml,
    write_yaml,
)
from seg_fusion_ros.rig import RigFile, load_rig
from support.builders import card


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#" * (MAX_YAML_BYTES + 1), "over 16 MiB"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"version: !!int many", "version: .*integer"),
        (b"[" * 500, "nests over 32 levels"),
        (b"\xff\x00\xfe binary", "not valid YAML"),
        (b"", "block of 'key: value' lines"),
        (b"classes: [" + b"a," * 3_900_000 + b"a]", "over 50,000 keys, words"),
        (b"".join(b"%d: 1\n" % key for key in range(MAX_OTHER_VALUES)), "over 50,000 keys"),
        (b"a: &a [" + b"1," * 999 + b"1]\nb: [" + b"*a," * 1000 + b"]", "numbers with its aliases"),
        (b"a: &a " + b"x" * 2**20 + b"\nb: [" + b"*a," * 16 + b"]", "text with its aliases"),
        (b"".join(b"%%TAG !a%d! t\n" % n for n in range(99)) + b"---", "directives"),
        (b"a: 1\n---\nb: 2", "line 2 starts a second document"),
        (b"a: 1\nb: [1,\nc: 3", "line 2"),
        (b"? [a]\n: 1", "as a key"),
        (b"<<: 1", "not a block"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_plain_yaml_file_is_refused(tmp_path, content, cause):
    (tmp_path / "rig.yaml").write_bytes(content)
    with pytest.raises(FileError, match=f"rig.yaml: .*{cause}"):
        read_yaml(tmp_path / "rig.yaml", RigFile)


def test_an_endless_file_is_refused():
    with pytest.raises(FileError, match="over 16 MiB"):
        read_yaml(Path("/dev/zero"), RigFile)


def test_a_list_of_wrong_entries_costs_one_error():
    with pytest.raises(ValidationError) as refusal:
        RigFile(
            cameras={"rgb": {"topic": "/a"}}, experts={"rgb": {"model": "m", "tolerate": [1] * 99}}
        )
    assert refusal.value.error_count() == 1


def largest_card():
    dice, classes = np.random.default_rng(0), 255
    content = card().model_dump()
    row, prints = (
        dice.random(classes).tolist(),
        [f"{n:012x}" for n in dice.integers(2**48, size=2000)],
    )
    content["classes"] = [{"name": f"class {k:94}", "color": [k] * 3} for k in range(classes)]
    content["provenance"]["fingerprints"] = prints
    content["calibration"] |= {
        "confusion": dice.integers(2**53, size=(classes, classes)).tolist(),
        "dirichlet": {
            "beta": 0,
            "delta": 1,
            "alpha": dice.uniform(1e-6, 1e-3, (classes,) * 2).tolist(),
        },
        "pool": {"weights": [row], "bias": row},
        "confidence": {name: {"temperature": 1, "bias": row} for name in "abcde"},
        "fingerprints": prints,
    }
    return Card(**content)


def test_the_largest_card_is_published_and_four_fit_in_a_file_that_opens_quickly(tmp_path):
    made, four = largest_card(), RootModel[list[Card]]
    check_json_size(text := card_to_json(made))
    assert card_from_json(text) == made
    write_yaml(tmp_path / "four.yaml", four([made] * 4))
    start_s = time.process_time()
    assert read_yaml(tmp_path / "four.yaml", four).root == [made] * 4
    assert time.process_time() - start_s < 8  # It takes 1 s, and PyYAML's own loader 20.


def test_what_could_not_be_read_again_is_not_written(tmp_path):
    with pytest.raises(FileError, match="not written, since it holds over"):
        write_yaml(tmp_path / "a.yaml", RootModel[list[str]](["a"] * MAX_OTHER_VALUES))
    assert not list(tmp_path.iterdir())


@given(
    st.recursive(
        st.none() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=12,
    ),
    st.sampled_from([True, False, None]),
)
def test_what_pyyaml_writes_is_read_back(content, flow):
    assert parse_yaml(yaml.safe_dump([content, content], default_flow_style=flow)) == [content] * 2


@given(st.text("ab1 \n:-[]{},&*!<?'\"#|%~", max_size=30))
def test_any_text_gives_a_value_or_a_cause(text):
    try:
        value = parse_yaml(text)
    except ValueError as error:
        value = str(error) or error
    assert value is None or isinstance(value, str | list | dict)


def test_merges_take_the_own_key_and_then_the_first_block():
    text = "a: &a {x: a, y: a}\nb: &b {y: b, z: b}\nc: {x: c, <<: [*a, *b], '<<': ~}"
    assert parse_yaml(text) == yaml.safe_load(text)


SAVED = {
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "comments and markers": lambda text: f"# Mine\n---\n{text}\n\n...\n".encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").rstrip().encode(),
    "block style": lambda text: yaml.safe_dump(
        yaml.safe_load(text), indent=4, sort_keys=False
    ).encode(),
    "JSON": lambda text: json.dumps(yaml.safe_load(text), indent=2).encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_rigs_cards_and_data_sets_read_alike_however_they_were_saved(tmp_path, way):
    rig = load_rig("sim_unaligned")
    for model, text in (
        (RigFile, rig.path.read_text()),
        (Card, (rig.folder_of("depth") / "card.yaml").read_text()),
        (DatasetFile, "classes: [floor, wall]\nignore_label: 255\nfocal_px: 260\n"),
    ):
        (tmp_path / "saved.yaml").write_bytes(SAVED[way](text))
        assert read_yaml(tmp_path / "saved.yaml", model) == model(**yaml.safe_load(text))
