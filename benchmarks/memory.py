"""Peak memory and time of the commands on a synthetic bag, and on one ten times as long."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_RATE_HZ = 15


def measure(frames: int) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        _commands(Path(folder, "warm-up"), 2)  # Compiling must not count against the short run.
        short, long = (_commands(Path(folder, str(n)), n) for n in (frames, 10 * frames))
    return {
        name: {
            "peak_mb": [short[name][0], peak_mb],
            "ratio": round(peak_mb / short[name][0], 2),
            "seconds": [short[name][1], seconds],
        }
        for name, (peak_mb, seconds) in long.items()
    }


def _commands(folder: Path, frames: int) -> dict[str, tuple[int, float]]:
    bag = folder / "bag"
    return {
        "pack": _run("pack", "sim", bag, "--seconds", frames / _RATE_HZ),
        "calibrate": _run("calibrate", bag, "--out", folder / "rig"),
        "evaluate": _run("evaluate", bag, "--out", folder / "report"),
    }


def _run(*arguments: object) -> tuple[int, float]:
    command = [sys.executable, "-m", "seg_fusion_ros", *map(str, arguments), "--rig", "sim"]
    start_s = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise subprocess.CalledProcessError(status, command)
    return usage.ru_maxrss // 1000, round(time.monotonic() - start_s, 1)
