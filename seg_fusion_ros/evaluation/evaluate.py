"""One evaluation, from opening the recording to writing the report."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from seg_fusion_ros.evaluation.comparison import Comparison, EvaluationOptions
from seg_fusion_ros.evaluation.report import Report, summarise
from seg_fusion_ros.evaluation.report_page import render
from seg_fusion_ros.files.writing import claim_outputs, replacing, scratch_file
from seg_fusion_ros.recording.progress import Progress, silent
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.recording.sources import refuse_writing_into_a_bag
from seg_fusion_ros.rig import Rig

PAGE = "report.html"


def evaluate_rig(
    rig: Rig,
    source: str,
    experts: Sequence[str],
    labels: Path | str | None,
    options: EvaluationOptions,
    out: Path | None,
    force: bool,
    progress: Progress = silent,
) -> Report:
    """Without `out`, no file is written."""
    outputs = [out / name for name in ("report.json", "frames.csv", PAGE)] if out else []
    if out:
        refuse_writing_into_a_bag(out, source)
        claim_outputs(outputs, force)
    with (
        open_run(rig, source, experts, labels, progress) as run,
        scratch_file("w+", encoding="utf-8", errors="replace", newline="") as rows,
    ):
        comparison = Comparison(run, options, rows)
        report = summarise(comparison)
        if not outputs:
            return report
        figures, table, page = map(replacing, outputs)
        with figures as as_json, page as as_html, table as as_csv:
            as_json.write_text(report.model_dump_json(indent=2) + "\n", "utf-8")
            as_html.write_text(render(report, comparison), "utf-8")
            with as_csv.open("w", encoding="utf-8", newline="") as stream:
                rows.seek(0)
                shutil.copyfileobj(rows, stream)
    return report
