import json

import pytest
import yaml

from seg_fusion_ros.data.layouts.folder import DatasetFile
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.files import MAX_YAML_BYTES, read_yaml
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.rig_file import RigFile
from seg_fusion_ros.writing import claim_outputs, replacing


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    def write_half():
        with replacing(tmp_path / "a.txt") as draft:
            draft.write_text("half")
            raise KeyboardInterrupt

    (tmp_path / "a.txt").write_text("whole")
    with pytest.raises(KeyboardInterrupt):
        write_half()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["whole"]


def test_outputs_in_the_way_are_refused_unless_forced(tmp_path):
    (tmp_path / "a").touch()
    with pytest.raises(FileError, match="--force"):
        claim_outputs([tmp_path / "a"], force=False)
    claim_outputs([tmp_path / "a", tmp_path / "new" / "b"], force=True)
    with pytest.raises(FileError, match="not a folder"):
        claim_outputs([tmp_path / "a" / "b"], force=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"#" * (MAX_YAML_BYTES + 1), "over 8 MiB"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"version: !!int many", "not valid YAML"),
        (b"[" * 5000, "not valid YAML"),
        (b"\xff\x00\xfe binary", "not valid YAML"),
        (b"", "block of 'key: value' lines"),
    ],
    ids=["huge", "code", "bad tag", "deep", "binary", "empty"],
)
def test_what_is_not_a_plain_yaml_file_is_refused(tmp_path, content, cause):
    (tmp_path / "rig.yaml").write_bytes(content)
    with pytest.raises(FileError, match=f"rig.yaml: .*{cause}"):
        read_yaml(tmp_path / "rig.yaml", RigFile)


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
