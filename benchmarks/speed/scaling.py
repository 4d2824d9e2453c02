"""The kernel's time and memory from 1 to 8 experts, 4 to 150 classes, and VGA to 1080p."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import psutil

from benchmarks.speed.kernel import cycling
from benchmarks.speed.timing import take_turns
from benchmarks.speed.workload import Frame, frame_of, rules_of
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import POOLED

VGA, HD, FULL_HD = (640, 480), (1280, 720), (1920, 1080)
_AXES: dict[str, list[tuple[int, int, tuple[int, int]]]] = {
    "experts": [(experts, 12, VGA) for experts in (1, 2, 4, 8)],
    "classes": [(3, classes, VGA) for classes in (4, 12, 40, 150)],
    "pixels": [(3, 12, size) for size in (VGA, HD, FULL_HD)],
    "everything": [(1, 4, VGA), (8, 150, FULL_HD)],
}


def measure(rounds: int) -> dict[str, Any]:
    """`speedup` is the first case's time, scaled in proportion, over the last's: 1 is linear."""
    kernel, figures = open_kernel("cpu"), {}
    for axis, cases in _AXES.items():
        works = {}
        for experts, classes, size in cases:
            rules = rules_of(POOLED, experts, classes)
            fuse = partial(Frame.fused, kernel=kernel, method=POOLED, rules=rules)
            works[experts, classes, size] = cycling([frame_of(experts, classes, size, 0)], fuse)
        times = take_turns(works, rounds)
        amounts = {case: case[0] * case[1] * np.prod(case[2]) for case in cases}
        figures[axis] = [
            {
                "case": "{} experts, {} classes, {}x{}".format(*case[:2], *case[2]),
                **times[case]._asdict(),
                "over_first": round(times[case].median_ms / times[cases[0]].median_ms, 2),
                "work_over_first": round(float(amounts[case] / amounts[cases[0]]), 2),
                **_memory(works[case], 20 * rounds if axis != "everything" else rounds),
            }
            for case in cases
        ]
    ends = [figures[axis][-1] for axis in ("experts", "pixels")]
    linearity = min(end["work_over_first"] / end["over_first"] for end in ends)
    return {"speedup": round(linearity, 2), **figures}


def _memory(work: Any, runs: int) -> dict[str, float]:
    def peak_mb() -> float:
        tracemalloc.start()
        work(0)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return round(peak / 1e6, 1)

    with ThreadPoolExecutor(1) as fresh:  # A new thread has no buffers yet.
        peak = fresh.submit(peak_mb).result()
    work(0)
    before = psutil.Process().memory_info().rss
    for run in range(runs):
        work(run)
    return {
        "peak_mb": peak,
        "resident_growth": round(psutil.Process().memory_info().rss / before, 3),
    }
