import pytest

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files import MAX_YAML_BYTES, claim_outputs, read_yaml, replacing
from seg_fusion_ros.rig import RigFile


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
