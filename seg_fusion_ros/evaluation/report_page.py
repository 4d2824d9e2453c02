"""The report's tables, and report.html: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from seg_fusion_ros.evaluation.comparison import Comparison
from seg_fusion_ros.evaluation.report import FaultFigures, Report
from seg_fusion_ros.evaluation.scores import Scorecard
from seg_fusion_ros.evaluation.variants import subset_name
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.metrics import reliability
from seg_fusion_ros.sensors.drawing import Rgb

Cell = str | int | float | None
_MATRIX_CLASSES = 40
_MIN_BIN_SHARE = 1e-4


@dataclass(frozen=True)
class TextTable:
    columns: list[str]
    rows: list[list[str]]


def tables(report: Report) -> dict[str, TextTable]:
    """Those that have rows, of: scores, classes, faults, cameras and agreement."""
    found = {
        "scores": _scores(report),
        "classes": _classes(report),
        "faults": [_fault(fault) for fault in report.faults],
        "cameras": _cameras(report),
        "agreement": _agreement(report),
    }
    return {name: _table_of(rows) for name, rows in found.items() if rows}


def render(report: Report, comparison: Comparison) -> str:
    classes = comparison.run.rig.classes()
    palette, cards = palette_of(classes), comparison.cards
    worst = [
        {
            "frame": frame,
            "images": [
                *((f"{name} camera", _uri(rgb, "jpeg")) for name, rgb in frame.images.items()),
                *((name, _uri(palette.colorize(ids), "png")) for name, ids in frame.labels.items()),
            ],
        }
        for frame in sorted(comparison.worst, reverse=True)
    ]
    scored = cards if report.results else {}
    names = comparison.run.rig.class_names()
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report_page.html").render(
        report=report,
        tables=tables(report),
        classes=classes,
        curves={name: _curve(card) for name, card in scored.items()},
        matrices={name: _matrix(cards[name], names) for name in report.results},
        worst=worst,
        duration_s=max(comparison.run.index.moments[-1].time_s, 1e-3),
    )


def _table_of(rows: Sequence[Mapping[str, Cell]]) -> TextTable:
    """A column without any value is left out."""
    columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return TextTable(columns, [[_text(row[key]) for key in columns] for row in rows])


def _scores(report: Report) -> list[dict[str, Cell]]:
    subsets = {subset_name([key]): result for key, result in report.subsets.items()}
    return [
        {
            "": name,
            "mIoU": result.miou,
            f"Gain over {report.best_expert}": None
            if name == report.best_expert
            else str(result.over_best_expert),
            "mAcc": result.macc,
            "Precision": result.mean_precision,
            "ECE": result.ece,
            "Foreground ECE": result.foreground_ece,
            "Log loss": f"{result.log_loss:.3f}",
            "Day": result.conditions.get("day"),
            "Night": result.conditions.get("night"),
        }
        for name, result in (report.results | subsets).items()
    ]


def _classes(report: Report) -> list[dict[str, Cell]]:
    present = report.results[AUTO].iou if report.results else {}
    return [
        {"": name, **{key: result.iou[name] for key, result in report.results.items()}}
        for name, iou in present.items()
        if iou is not None
    ]


def _fault(fault: FaultFigures) -> dict[str, Cell]:
    other = fault.best_other_expert
    return {
        "Fault": fault.fault,
        "Frames": fault.frames,
        "The expert's states": _listed(fault.states),
        "Left out after, s": fault.left_out_after_s,
        "Back after, s": fault.back_after_s,
        "Labels, %": fault.availability,
        "Worst latency, ms": round(fault.worst_latency_ms),
        "auto mIoU": fault.miou.get(AUTO),
        "Best other": f"{other} {fault.miou[other]:.1f}" if other else None,
    }


def _cameras(report: Report) -> list[dict[str, Cell]]:
    return [
        {
            "Expert": name,
            "Topic": camera.topic,
            "Frames": camera.frames,
            "Hz": camera.rate_hz,
            "Weight": None if camera.mean_weight is None else f"{camera.mean_weight:.2f}",
            "Availability": _listed(camera.states),
        }
        for name, camera in report.cameras.items()
    ]


def _agreement(report: Report) -> list[dict[str, Cell]]:
    names = list(report.availability)
    return [
        {
            "": name,
            "Frames with output, %": report.availability[name],
            **{
                f"Agrees with {other}, %": report.agreement.get(name, {}).get(other)
                for other in names
            },
        }
        for name in names
    ]


def _listed(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{state} {share:.3g}%" for state, share in shares.items() if share)


def _text(cell: Cell) -> str:
    if cell is None:
        return "-"
    return f"{cell:.1f}" if isinstance(cell, float) else str(cell)


def _curve(card: Scorecard) -> list[tuple[float, float, float]]:
    """(confidence, accuracy, share of the pixels) of each bin that has some."""
    bins = reliability(card.by_confidence.sum(axis=0))
    total = bins[:, 0].sum()
    return [(c / n, right / n, n / total) for n, c, right in bins if n > _MIN_BIN_SHARE * total]


def _matrix(card: Scorecard, names: Sequence[str]) -> dict[str, Any]:
    """Each true class's pixels in percent. Of very many classes, only the commonest."""
    pixels = card.counts.sum(axis=1)
    kept = sorted(np.argsort(-pixels, kind="stable")[:_MATRIX_CLASSES].tolist())
    shares = 100 * card.counts[:, [*kept, -1]] / np.maximum(pixels, 1)[:, None]
    return {
        "columns": [*(names[k] for k in kept), "unknown"],
        "rows": {names[k]: shares[k].tolist() for k in kept if pixels[k]},
    }


def _uri(image: Rgb, form: str) -> str:
    _, data = cv2.imencode(f".{form}", cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    return f"data:image/{form};base64,{base64.b64encode(data.tobytes()).decode()}"
