"""`seg-fusion evaluate`, in this process."""

import io
from collections.abc import Sequence

from seg_fusion_ros.evaluation.comparison import Comparison, EvaluationOptions
from seg_fusion_ros.evaluation.report import Report, summarise
from seg_fusion_ros.evaluation.variants import variants
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.rig import Rig


def evaluate(
    rig: Rig, source: str, faults: Sequence[str] = (), methods: Sequence[str] = ("auto",)
) -> Report:
    """Of each expert and just these methods."""
    chosen = [c for c in variants(rig, rig.expert_names) if c.kind == "expert" or c.name in methods]
    with open_run(rig, source) as run:
        return summarise(
            Comparison(run, EvaluationOptions(chosen, parse_faults(faults, rig)), io.StringIO())
        )
