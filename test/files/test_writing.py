import signal
import subprocess
import sys
import time

import pytest

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.writing import (
    UNFINISHED,
    claim_outputs,
    new_folder,
    replacing,
    scratch_folder,
)
from seg_fusion_ros.recording.bags import write_bag
from support.builders import SEG_FUSION, in_process
from support.disks import on_disks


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


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGHUP])
def test_a_killed_pack_leaves_nothing_hidden_and_nothing_past_the_next_write(tmp_path, number):
    arguments = ["pack", "sim", tmp_path / "bag", "--rig", "sim", "--seconds"]
    with subprocess.Popen(["env", "--default-signal", *SEG_FUSION, *arguments, "100"]) as pack:
        while not list(tmp_path.rglob("*.db3")):
            assert pack.poll() is None
            time.sleep(0.05)
        pack.send_signal(number)
    left = [path.name[: len(UNFINISHED)] for path in tmp_path.iterdir()]
    assert left == [UNFINISHED] * (number == signal.SIGKILL)
    in_process(*arguments, 0.1)
    assert [path.name for path in tmp_path.iterdir()] == ["bag"]


def test_a_killed_process_loses_its_scratch_folder_and_a_live_one_keeps_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "from seg_fusion_ros.files.writing import scratch_folder\n"
        "with scratch_folder() as folder: (folder / 'held').touch(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as other:
        other.stdout.readline()
        with scratch_folder():
            assert list(tmp_path.rglob("held"))
        other.kill()
    with scratch_folder():
        assert not list(tmp_path.rglob("held"))
    assert not list(tmp_path.iterdir())


def test_clearing_up_spares_our_own_drafts_and_a_users_folder_of_the_same_name(tmp_path):
    (tmp_path / f"{UNFINISHED}notes").mkdir()
    with new_folder(tmp_path / "a") as first, replacing(tmp_path / "b") as second:
        (first / "file").write_text("a")
        second.write_text("b")
    assert {path.name for path in tmp_path.rglob("*")} == {"a", "file", "b", f"{UNFINISHED}notes"}


@pytest.mark.parametrize("storage", ["sqlite3", "mcap"])
def test_pack_on_a_full_disk_names_it_and_leaves_nothing(tmp_path, storage):
    command = [*SEG_FUSION, "pack", "sim", tmp_path / "bag", "--rig", "sim", "--storage", storage]
    listing = ["sh", "-c", f'"$@"; echo $?; ls -A {tmp_path}', "-", *command]
    result = subprocess.run(on_disks({tmp_path: "small"}, listing), capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"error: {tmp_path}")
    assert "disk is full" in line
    assert result.stdout.splitlines()[-1] == "2"


@pytest.mark.parametrize("full", ["out", "scratch"])
def test_of_two_disks_the_full_one_is_named_and_the_old_file_stays(tmp_path, full):
    script = f"""
from pathlib import Path
from seg_fusion_ros.files.writing import replacing, scratch_file
(path := Path("out/report")).write_text("old")
try:
    with replacing(path) as draft, scratch_file() as scratch:
        (draft.write_bytes if {full == "out"} else scratch.write)(bytes(9 << 20))
except Exception as error:
    print(path.read_text(), len(list(path.parent.iterdir())), error)
"""
    disks = {tmp_path / "out": "small", tmp_path / "scratch": "small"}
    command = ["env", f"TMPDIR={tmp_path / 'scratch'}", sys.executable, "-c", script]
    said = subprocess.check_output(on_disks(disks, command), cwd=tmp_path, text=True)
    assert said.startswith(f"old 1 {tmp_path / full}: its disk is full")


def test_a_bag_is_refused_where_sqlite_would_write_to_another_file(tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(FileError, match="'#'"):
        write_bag(tmp_path / "run#2" / "bag", [])
    assert (tmp_path / "run").stat().st_size == 0
