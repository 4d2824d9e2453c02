"""seg-fusion evaluate"""

from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.cli.options import (
    RIG_HELP,
    Faults,
    Force,
    LabelsFolder,
    LabelsTopic,
    labels_origin,
    names_in,
)
from seg_fusion_ros.cli.terminal import console, print_table, progress_bar
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.rig import load_rig


def evaluate(
    source: Annotated[str, typer.Argument(help="A bag, a data set split folder, or sim/test.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    out: Annotated[Path, typer.Option(help="The folder for the report.")],
    labels: LabelsFolder = None,
    labels_topic: LabelsTopic = None,
    experts: Annotated[str, typer.Option(help="Only these, separated by commas.")] = "",
    method: Annotated[
        list[str] | None, typer.Option(help="Also compare your own, as module:function.")
    ] = None,
    fault: Faults = None,
    folds: Annotated[
        int | None,
        typer.Option(help="Calibrate and test on the source, in 2 to 20 parts."),
    ] = None,
    latency_ms: Annotated[
        float, typer.Option(min=0, max=1000, help="How long each expert is taken to need.")
    ] = 10,
    force: Force = False,
) -> None:
    """Replay a recording without ROS, and compare every expert and method on it."""
    from seg_fusion_ros.evaluation.comparison import EvaluationOptions  # Imports ONNX Runtime.
    from seg_fusion_ros.evaluation.evaluate import PAGE, evaluate_rig
    from seg_fusion_ros.evaluation.report_page import tables
    from seg_fusion_ros.evaluation.variants import variants

    loaded = load_rig(rig)
    names = loaded.in_order(names_in(experts))
    faults = parse_faults(fault or [], loaded, names)
    options = EvaluationOptions(
        variants(loaded, names, method or []), faults, folds, latency_ms / 1000
    )
    truth = labels_origin(labels, labels_topic)
    report = evaluate_rig(loaded, source, names, truth, options, out, force, progress_bar)

    console.print(
        f"{report.source}: {report.replayed_frames} frames, {report.labelled_frames} labelled"
    )
    for name, shown in tables(report).items():
        if name in ("scores", "faults", "cameras") or (name == "agreement" and not report.results):
            print_table(shown.columns, shown.rows)
    console.print("\n".join([*report.advice, *report.notes, f"Report: {out / PAGE}"]))
