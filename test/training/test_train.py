"""`seg-fusion train`, as a user runs it. test/networks holds what it must do for each network."""

import csv
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.sensors.image import CameraImage
from support.builders import SEG_FUSION, bands, in_process, write_dataset
from support.layouts import write_mfnet

torch = pytest.importorskip("torch", reason="needs the torch extra")


SMALL = ("--backbone", "test_resnet", "--no-pretrained", "--size", "64x48", "--device", "cpu")


@pytest.fixture
def rooms(tmp_path):
    return write_dataset(tmp_path / "rooms", ("train", "val"), frames=8).parent


def command(data, out, *more):
    return list(map(str, ["train", data, "--modality", "RGB", "--out", out, *SMALL, *more]))


def history(out):
    with (out / "training/history.csv").open() as stream:
        return [row | {"seconds": ""} for row in csv.DictReader(stream)]


def labels_well(out):
    unseen = bands(shift=4)
    tensor = Model(out, read_card(out)).infer([CameraImage("rgb", unseen["rgb"])]).tensor
    return (tensor.argmin(axis=2) == unseen["labels"][2::4, 2::4]).mean() > 0.9


def test_a_killed_run_resumes_and_ends_as_if_it_had_never_stopped(tmp_path, rooms, capsys):
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    threads = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    with subprocess.Popen(
        [*SEG_FUSION, *command(rooms, killed, "--steps", 80)], env=threads
    ) as run:
        while not (killed / "training/checkpoint.safetensors").exists():
            assert run.poll() is None
            time.sleep(0.02)
        run.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(FileError, match="another run trains there"):
                in_process(*command(rooms, killed, "--steps", 80))
        finally:
            run.kill()
    assert not (killed / "card.yaml").exists()
    with pytest.raises(FileError, match="unfinished run that differs in steps, seed; repeat"):
        in_process(*command(rooms, killed, "--steps", 81, "--seed", 1))
    in_process(*command(rooms, killed, "--steps", 80))
    assert "Resuming after step" in capsys.readouterr().out
    in_process(*command(rooms, whole, "--steps", 80))

    assert history(killed) == history(whole)
    assert (killed / "model.onnx").read_bytes() == (whole / "model.onnx").read_bytes()
    assert labels_well(killed)
    kept = sorted(path.name for path in (killed / "training").iterdir())
    assert kept == ["curves.png", "history.csv", "recipe.yaml", "weights.safetensors"]
    card = read_card(killed)
    assert "train rooms --modality rgb" in card.provenance.command
    assert str(tmp_path) not in (killed / "card.yaml").read_text()
    with pytest.raises(FileError, match="pass --force"):
        in_process(*command(rooms, killed))
    assert read_card(killed) == card


def test_torchrun_trains_one_expert_on_two_processes(tmp_path, rooms):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", port, "-m", "seg_fusion_ros"]
    result = subprocess.run(
        [*torchrun, *command(rooms, tmp_path / "out", "--steps", 80)],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    assert [result.stdout.count(text) for text in ("on 2 x cpu", "Calibrated", "Wrote")] == [
        1,
        1,
        1,
    ]
    assert labels_well(tmp_path / "out")


def test_all_bad_files_are_named_before_anything_is_written(tmp_path, rooms, capsys):
    for name in ("train/rgb/f1.png", "train/labels/f5.png"):
        (rooms / name).write_bytes(b"\x89PNG cut short")
    for name in ("train/labels/f2.png", "val/rgb/f3.png", "val/rgb/f4.png"):
        (rooms / name).unlink()
    with pytest.raises(FileError) as caught:
        in_process(*command(rooms, tmp_path / "out"))
    for name in (
        "train/rgb/f1.png",
        "train/labels/f5.png",
        "val/labels/f3.png",
        "val/labels/f4.png",
    ):
        assert f"{rooms / name}: " in str(caught.value)
    assert f"{rooms}/train/rgb/f2.png: has no labels" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--network fusefcn", "fusefcn reads 2 cameras, not 1"),
        ("--modality rgb,depth", "light reads 1 camera, not 2; .* fusefcn or abmdrnet"),
        ("--modality rgb,rgb", "two different ones"),
        ("--network fcn", "cannot build fcn on 'test_resnet' .*needs a VGG"),
        ("--backbone test_vit", "cannot build light on 'test_vit'"),
        ("--device tpu", "not one of auto, cpu, cuda"),
        ("--set optimiser={kind:_sgd,rate:_10,weight_decay:_1}", "diverged at step"),
    ],
)
def test_a_wrong_request_names_its_cause(tmp_path, rooms, options, message):
    words = [word.replace(":_", ": ") for word in options.split()]
    with pytest.raises(SetupError, match=message):
        in_process(*command(rooms, tmp_path / "out", *words))


def test_a_damaged_checkpoint_is_named(tmp_path, rooms):
    (tmp_path / "out/training").mkdir(parents=True)
    (tmp_path / "out/training/checkpoint.safetensors").write_bytes(b"junk")
    with pytest.raises(FileError, match=r"checkpoint\.safetensors: cannot be resumed"):
        in_process(*command(rooms, tmp_path / "out"))


def test_a_split_in_place_of_the_data_set_is_named_as_such(tmp_path):
    with pytest.raises(SetupError, match="is a split; give the whole data set, sim"):
        in_process("train", "sim/train", "--modality", "rgb", "--out", tmp_path / "out")


def test_a_whole_data_set_may_lie_in_a_folder_that_is_named_like_a_split(tmp_path):
    in_process(*command(write_mfnet(tmp_path / "test"), tmp_path / "out", "--steps", 2))
    assert "person" in read_card(tmp_path / "out").class_names
