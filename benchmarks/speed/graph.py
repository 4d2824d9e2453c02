"""Three 640x480 cameras through real processes over DDS. With the cameras, they share two cores."""

import os
import sys
from pathlib import Path
from typing import Any

from benchmarks.speed.timing import Timing
from benchmarks.stage import Spell, Stage, staged
from benchmarks.viewer import VIEWER, viewer_of
from seg_fusion_ros.launching import NODE_VARIABLES
from seg_fusion_ros.launching.dds import PROFILE_VARIABLES
from seg_fusion_ros.launching.plan import Plan, Process
from seg_fusion_ros.rig import Rig, load_rig

_STEP, _PATIENCE = 1.15, 4
"""The rate rises by this factor, until that many rises in a row have gained nothing."""
_CAMERA_HZ = 30


def measure(rounds: int) -> dict[str, Any]:
    """Latencies are taken over `rounds` seconds, and each rate is tried for a quarter of that."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    rig = load_rig("sim")
    graph = Plan(rig).graph()
    plain_hz, baseline = _baseline(rig, {"OMP_NUM_THREADS": "1"}, rounds)
    segments = dict.fromkeys(PROFILE_VARIABLES, str(Path(__file__).with_name("large_segments.xml")))
    tuned_hz, tuned = _baseline(rig, NODE_VARIABLES | segments, rounds)
    with staged(rig, graph) as stage:
        slow, usual = stage.spell(plain_hz, rounds), stage.spell(_CAMERA_HZ, rounds)
        watched = _watched(stage, rounds, "overlay", "labels/color")
        mapped = _watched(stage, rounds, "points")
        ours_hz = _sustained_hz(stage, _CAMERA_HZ, rounds)
        stage.load(2)
        idle = {name: load for name, load in stage.load(rounds).items() if name != "cameras"}
    return {
        "speedup": round(ours_hz / plain_hz, 2),
        "sustained_hz": {
            "ours": round(ours_hz, 1),
            "baseline": round(plain_hz, 1),
            "tuned_baseline": round(tuned_hz, 1),
        },
        "latency_speedup": Timing.of(slow.latencies_s).speedup_over(
            Timing.of(baseline.latencies_s)
        ),
        "baseline": _figures(baseline),
        "tuned_baseline": _figures(tuned),
        "speedup_over_the_tuned_baseline": round(ours_hz / tuned_hz, 2),
        "at_the_baseline's_rate": _figures(slow),
        "at_30_hz": _figures(usual),
        "at_30_hz_with_the_overlay": _figures(watched),
        "at_30_hz_with_the_cloud": _figures(mapped),
        "idle_cores": {"all": round(sum(idle.values()), 4), **idle},
    }


def _watched(stage: Stage, seconds: float, *topics: str) -> Spell:
    stage.supervisor.start(viewer_of(*topics))
    stage.spell(_CAMERA_HZ, 2)
    spell = stage.spell(_CAMERA_HZ, seconds)
    stage.supervisor.stop([VIEWER])
    return spell


def _baseline(rig: Rig, environment: dict[str, str], rounds: int) -> tuple[float, Spell]:
    command = (sys.executable, "-m", "benchmarks.speed.plain_nodes", str(rig.path))
    nodes = [Process(name, (*command, name), environment) for name in rig.expert_names]
    with staged(rig, [*nodes, Process("fusion", command, environment)]) as stage:
        rate_hz = _sustained_hz(stage, 6, rounds)
        return rate_hz, stage.spell(rate_hz, rounds)


def _sustained_hz(stage: Stage, camera_hz: float, seconds: float) -> float:
    """The most frames a second that are served, whatever the cameras' rate.

    A limit on the share lost would not do: the baseline's transport loses some at any rate.
    """
    served_hz: dict[float, float] = {}
    reach = _STEP ** (_PATIENCE + 0.5)
    while max(served_hz, key=served_hz.__getitem__, default=camera_hz) > camera_hz / reach:
        served_hz[camera_hz] = camera_hz * stage.spell(camera_hz, seconds / 4).served
        camera_hz *= _STEP
    camera_hz = max(served_hz, key=served_hz.__getitem__)
    return camera_hz * stage.spell(camera_hz, seconds).served  # Anew: the best try was lucky.


def _figures(spell: Spell) -> dict[str, Any]:
    timing = Timing.of(spell.latencies_s)
    return {"served": round(spell.served, 3), **timing._asdict(), "cores": spell.cores}
