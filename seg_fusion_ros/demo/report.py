"""The demo's scores, as a table and as JSON."""

import json
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from seg_fusion_ros.demo.scoring import FUSED, Score
from seg_fusion_ros.files.writing import replacing


def table(scores: list[Score], experts: list[str], footer: str = "") -> Table:
    grid = Table(box=box.SIMPLE_HEAD, caption=Text(footer), pad_edge=False, collapse_padding=True)
    for heading in ("phase", "method", "experts"):
        grid.add_column(heading, overflow="fold")
    for heading in ("frames", "delay\nms", "fused\nmIoU", *(f"{name}\nalone" for name in experts)):
        grid.add_column(heading, justify="right", no_wrap=True)
    for score in scores:
        figures = [score.latency_ms, *map(score.miou, [FUSED, *experts])]
        grid.add_row(
            Text(score.title),
            *(text.replace(",", " ") for text in score.usual_setup),
            f"{len(score.latencies_ms)}/{score.played}",
            *("-" if figure is None else f"{figure:.1f}" for figure in figures),
        )
    return grid


def headline(first: Score, experts: list[str], synthetic: bool) -> str:
    if not first.latencies_ms:
        return "No labels came within half a second of their frame, so none were scored."
    if (fused := first.miou(FUSED)) is None:
        return "The source has no labels, so there is no accuracy to report."
    alone = ", ".join(f"{name} {miou:.1f}" for name in experts if (miou := first.miou(name)))
    return (
        f"mIoU on the labels topic with every expert live: {fused:.1f} (alone: {alone}), "
        f"over {len(first.latencies_ms)} {'synthetic ' if synthetic else ''}frames"
    )


def write_summary(path: Path, source: str, scores: list[Score], experts: list[str]) -> None:
    phases = [
        {
            "phase": score.title,
            "method": score.usual_setup[0],
            "experts": score.usual_setup[1],
            "frames_played": score.played,
            "frames_labelled": len(score.latencies_ms),
            "latency_ms": score.latency_ms,
            "miou": score.miou(FUSED),
            "expert_miou": {name: score.miou(name) for name in experts},
        }
        for score in scores
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"version": 1, "source": source, "phases": phases}, indent=2))
