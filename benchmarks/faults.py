"""Accuracy against the severity of each fault, which lasts for the whole source."""

from typing import Any

from benchmarks.evaluating import evaluate
from seg_fusion_ros.rig import load_rig

SEVERITIES = {
    "dropout": (1,),
    "freeze": (1,),
    "delay": (1,),
    "black": (0.75, 0.9, 0.97, 1),
    "saturate": (0.25, 0.5, 0.75, 1),
    "noise": (0.1, 0.2, 0.4, 1),
    "blur": (0.25, 0.5, 0.75, 1),
    "smear": (0.1, 0.25, 0.5, 1),
    "cover": (0.25, 0.5, 0.75, 1),
}


def measure(rig_name: str, source: str) -> dict[str, Any]:
    rig = load_rig(rig_name)
    healthy = evaluate(rig, source)
    figures: dict[str, Any] = {
        "healthy": {name: result.miou for name, result in healthy.results.items()},
        "healthy_states": {name: camera.states for name, camera in healthy.cameras.items()},
    }
    for expert in rig.expert_names:
        figures[expert] = {
            kind: {
                str(severity): evaluate(rig, source, [f"{expert}:{kind}={severity}"])
                .results["auto"]
                .miou
                for severity in severities
            }
            for kind, severities in SEVERITIES.items()
        }
    return figures
