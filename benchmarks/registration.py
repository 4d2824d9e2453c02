"""What it costs to mount the simulator's cameras apart: in mIoU, and in time per frame."""

import io
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.evaluating import evaluate
from seg_fusion_ros.calibration.store import save_rig
from seg_fusion_ros.cli.running import pack
from seg_fusion_ros.evaluation.comparison import Comparison, EvaluationOptions
from seg_fusion_ros.evaluation.variants import variants
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.registration import Registration
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.rig import Rig, load_rig
from seg_fusion_ros.sensors.camera import CameraEntry

_DRIVE_S = 40  # A day and a night.
_ROUNDS = 300


def measure() -> dict[str, Any]:
    apart = load_rig("sim_unaligned")
    together = _changed(apart, _at_one_point)
    figures: dict[str, Any] = {}
    with TemporaryDirectory() as folder:
        for title, source, seconds in (("stills", "sim/test", None), ("drive", "sim", _DRIVE_S)):
            bags = [Path(folder, f"{title}-{number}") for number in range(2)]
            for rig, bag in zip((together, apart), bags, strict=True):
                save_rig(rig, bag.with_suffix(".yaml"))
                pack(source, bag, str(bag.with_suffix(".yaml")), seconds)
            trials = {
                "one point": (together, bags[0]),
                "apart": (apart, bags[1]),
                "apart, falsely aligned_with": (_changed(apart, _said_aligned), bags[1]),
                "no depth camera, one point": (_without_depth(together), bags[0]),
                "no depth camera, apart": (_without_depth(apart), bags[1]),
            }
            figures[title] = {}
            for name, (rig, bag) in trials.items():
                results = evaluate(rig, str(bag)).results
                figures[title][name] = {key: results[key].miou for key in (AUTO, *rig.expert_names)}
        figures["fusing_ms"] = _times_ms(apart, bags[1])
    return figures


def _changed(rig: Rig, change: Callable[[CameraEntry], dict[str, Any]]) -> Rig:
    mounted = {name: entry for name, entry in rig.file.cameras.items() if entry.mount}
    return rig.with_cameras(
        {n: entry.model_copy(update=change(entry)) for n, entry in mounted.items()}
    )


def _at_one_point(entry: CameraEntry) -> dict[str, Any]:
    return {"mount": entry.mount and entry.mount.model_copy(update={"xyz_m": (0.0, 0.0, 0.0)})}


def _said_aligned(entry: CameraEntry) -> dict[str, Any]:
    return {"mount": None, "aligned_with": entry.parent}


def _without_depth(rig: Rig) -> Rig:
    kept = {
        key: {name: entry for name, entry in getattr(rig.file, key).items() if name != "depth"}
        for key in ("cameras", "experts")
    }
    return Rig(rig.path, rig.file.model_copy(update=kept))


def _times_ms(rig: Rig, bag: Path) -> dict[str, dict[str, float]]:
    """From one frame's three tensors to labels. Each round has a new depth image."""
    chosen = [c for c in variants(rig, rig.expert_names) if c.name in (AUTO, *rig.expert_names)]
    with open_run(rig, str(bag)) as run:
        engine = Comparison(run, EvaluationOptions(chosen), io.StringIO()).engine
    job = engine.job
    assert job is not None
    depth = job.registration.depth
    assert depth is not None
    registrations: dict[str, Callable[[], Registration]] = {
        "aligned": partial(replace, job.registration, pairs=(None,) * len(job.inputs)),
        "plane": partial(replace, job.registration, depth=None),
        "depth": lambda: replace(job.registration, depth=replace(depth)),
    }
    samples_ms: dict[str, list[float]] = {name: [] for name in registrations}
    for _ in range(_ROUNDS):
        for name, registration in registrations.items():
            frame, start_s = replace(job, registration=registration()), time.perf_counter()
            engine.fuse(frame)
            samples_ms[name].append(1000 * (time.perf_counter() - start_s))
    return {
        name: {
            "median": round(float(np.median(own)), 2),
            "p95": round(float(np.percentile(own, 95)), 2),
            "over_aligned": round(float(np.median(own) / np.median(samples_ms["aligned"])), 1),
        }
        for name, own in samples_ms.items()
    }
