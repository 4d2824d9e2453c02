"""`evaluate` on a synthetic bag of three 640x480 cameras, against its networks' own time."""

import io
import json
import os
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.timing import Timing
from seg_fusion_ros.cli.main import app
from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.preprocessing import preprocess
from seg_fusion_ros.names import GROUND_TRUTH
from seg_fusion_ros.recording.bags import open_bag, write_bag
from seg_fusion_ros.rig import load_rig

_FRAMES, _RATE_HZ, _SPARSE = 300, 15, 10


def measure(rounds: int) -> dict[str, Any]:
    """`speedup` is the networks' time on one core over the command's on two."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    with TemporaryDirectory() as name:
        folder = Path(name)
        rig, bags = write_bags(folder)
        walls_s: dict[str, list[float]] = {name: [] for name in ("networks", *bags)}
        cpus_s: dict[str, list[float]] = {name: [] for name in bags}
        for _ in range(1 + max(rounds // 4, 1)):
            walls_s["networks"].append(_networks_s())
            for name, bag in bags.items():
                start_s, used_s = time.perf_counter(), time.process_time()
                _run("evaluate", bag, "--rig", rig, "--out", folder / "report", "--force")
                walls_s[name].append(time.perf_counter() - start_s)
                cpus_s[name].append(time.process_time() - used_s)

    def per_frame(samples_s: list[float]) -> Timing:
        return Timing.of([s / _FRAMES for s in samples_s[1:]])  # The first run loads and compiles.

    networks = per_frame(walls_s["networks"])
    figures = {
        name: {
            **per_frame(walls_s[name])._asdict(),
            "over_networks": networks.speedup_over(per_frame(walls_s[name])),
            "cpu_time_over_networks": networks.speedup_over(per_frame(cpus_s[name])),
        }
        for name in bags
    }
    speedup = per_frame(walls_s["all_labelled"]).speedup_over(networks)["median"]
    return {"speedup": speedup, "networks": networks._asdict(), **figures}


def write_bags(folder: Path) -> tuple[Path, dict[str, Path]]:
    rig, whole, sparse = folder / "rig.yaml", folder / "whole", folder / "sparse"
    described = load_rig("sim").file.model_dump(mode="json", exclude_defaults=True)
    for camera in described["cameras"].values():
        camera["simulate"] = {"size": [640, 480]}
    rig.write_text(json.dumps(described))
    _run("pack", "sim", whole, "--rig", rig, "--seconds", _FRAMES / _RATE_HZ)
    with open_bag(whole) as bag:
        labels = iter(range(_FRAMES))
        messages = bag.messages(bag.kinds)
        write_bag(
            sparse, (m for m in messages if m.topic != GROUND_TRUTH or next(labels) % _SPARSE == 0)
        )
    return rig, {"all_labelled": whole, "a_tenth_labelled": sparse}


def _networks_s() -> float:
    rig, images, total_s = load_rig("sim"), SimulatedSplit("val").read(0).images, 0.0
    for name in rig.expert_names:
        expert = Model(rig.folder_of(name), rig.card_of(name))
        features = preprocess(images[rig.cameras[name].modality], expert.card.inputs[0]).features
        start_s = time.perf_counter()
        for _ in range(_FRAMES):
            expert.network.run([features])
        total_s += time.perf_counter() - start_s
    return total_s


def _run(*arguments: object) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        app(list(map(str, arguments)), standalone_mode=False)
