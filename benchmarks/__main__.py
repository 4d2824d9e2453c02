import importlib
import json
from pathlib import Path
from typing import Annotated, Any

import typer

from benchmarks import (
    calibration,
    costmap,
    delivery,
    failover,
    faults,
    memory,
    registration,
    soak,
    teaching,
)

app = typer.Typer(no_args_is_help=True, add_completion=False)
JsonFile = Annotated[Path | None, typer.Option("--json", help="Also write the figures here.")]


def _report(figures: dict[str, Any], path: Path | None) -> None:
    text = json.dumps(figures, indent=2)
    print(text)
    if path is not None:
        path.write_text(text)


@app.command("faults")
def faults_command(rig: str, source: str, path: JsonFile = None) -> None:
    """mIoU of auto against each fault's severity, beside the other expert alone."""
    _report(faults.measure(rig, source), path)


@app.command("frames")
def frames_command(rig: str, dataset: Path, path: JsonFile = None) -> None:
    """Accuracy on DATASET/test after calibrating on 5, 20 and all frames of DATASET/val."""
    _report(calibration.by_frames(rig, dataset), path)


@app.command("useless")
def useless_command(rig: str, dataset: Path, path: JsonFile = None) -> None:
    """What a useless, calibrated expert costs, for the indoor or street rig."""
    _report(calibration.with_useless_expert(rig, dataset), path)


@app.command("memory")
def memory_command(frames: int = 30, path: JsonFile = None) -> None:
    """Peak memory of pack, calibrate and evaluate at ten times the frames."""
    _report(memory.measure(frames), path)


def _speed_command(name: str, meaning: str) -> None:
    @app.command(name, help=meaning)
    def command(rounds: int = 20, path: JsonFile = None) -> None:
        benchmark = importlib.import_module(f"benchmarks.speed.{name}")
        _report(benchmark.measure(rounds), path)


_speed_command("kernel", "Received tensors to labels and confidence, on one core.")
_speed_command("expert", "A camera message to a tensor message, on one core.")
_speed_command("graph", "Three cameras through real processes on two cores: rate, latency, idling.")
_speed_command("replay", "evaluate on a bag, against the networks' own time.")
_speed_command("scaling", "The kernel over experts, classes and pixels.")
_speed_command("start", "From a node's process start until it is warm.")
_speed_command("gpu", "The kernel's work on CUDA.")


@app.command("failover")
def failover_command(rig: str = "indoor", rounds: int = 5, path: JsonFile = None) -> None:
    """The gap in the labels when an expert dies, the time to rejoin, and memory per node."""
    _report(failover.measure(rig, rounds), path)


@app.command("costmap")
def costmap_command(source: str, path: JsonFile = None) -> None:
    """The obstacle and floor cells that config/nav2.yaml makes lethal, on a split of NYUv2."""
    _report(costmap.measure(source), path)


@app.command("delivery")
def delivery_command(seconds: float = 20, freezes: int = 50, path: JsonFile = None) -> None:
    """What a best-effort reader without a profile gets, and the labels' gaps while one freezes."""
    _report(delivery.measure(seconds, freezes), path)


@app.command("executor")
def executor_command(seconds: float = 10, path: JsonFile = None) -> None:
    """The nodes' own loop against rclpy's executor: latency and load, with and without /clock."""
    _report(importlib.import_module("benchmarks.executor").measure(seconds), path)  # Not on Humble.


@app.command("registration")
def registration_command(path: JsonFile = None) -> None:
    """The simulator's cameras 10 cm apart, against the same cameras at one point."""
    _report(registration.measure(), path)


@app.command("soak")
def soak_command(
    rig: str = "sim_unaligned", minutes: float = 20, seed: int = 0, path: JsonFile = None
) -> None:
    """Availability, the longest gap and memory growth under random faults."""
    _report(soak.measure(rig, minutes, seed), path)


@app.command("teaching")
def teaching_command(
    dataset: Path,
    student: str,
    work: Path,
    steps: int = 2000,
    day_teacher: bool = False,
    path: JsonFile = None,
) -> None:
    """An RGB teacher, a depth or thermal student without labels, and the two fused."""
    _report(teaching.measure(dataset, student, work, steps, day_teacher), path)


app()
