"""From the start of a node's process until it has warmed up and says so."""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.speed.timing import Timing
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.dds import private_domain
from seg_fusion_ros.launching.plan import Plan, Process
from seg_fusion_ros.rig import load_rig

_READY = b" on cpu"
_BASELINE = """
import rclpy, sys, torch
rclpy.init()
rclpy.create_node("plain")
print("ready on cpu", file=sys.stderr)
"""


def measure(rounds: int) -> dict[str, Any]:
    """The baseline is an empty node that imports torch."""
    with private_domain(), TemporaryDirectory() as empty:
        plan = Plan(load_rig("sim"))
        nodes = {
            "fusion": plan.fusion(),
            "expert": plan.expert("rgb"),
            "baseline": Process("plain", (sys.executable, "-c", _BASELINE)),
        }
        first_s = _start_s(nodes["fusion"], NUMBA_CACHE_DIR=empty)
        turns = [[_start_s(node) for node in nodes.values()] for _ in range(1 + rounds)][1:]
    times = dict(zip(nodes, map(Timing.of, zip(*turns, strict=True)), strict=True))
    return {
        "speedup": max(times["fusion"], times["expert"]).speedup_over(times["baseline"])["median"],
        **{name: timing._asdict() for name, timing in times.items()},
        "fusion_before_its_kernel_is_cached_s": round(first_s, 1),
    }


def _start_s(process: Process, **environment: str) -> float:
    variables = os.environ | environment | {"CUDA_VISIBLE_DEVICES": ""}
    start_s = time.perf_counter()
    with subprocess.Popen(process.command, env=variables, stderr=subprocess.PIPE) as child:
        ready = any(_READY in line for line in child.stderr or ())
        elapsed_s = time.perf_counter() - start_s
        child.terminate()
    if not ready:
        raise SetupError(f"{process.name} ended with status {child.returncode}")
    return elapsed_s
