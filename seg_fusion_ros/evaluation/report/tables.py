"""The report's tables as text, for the terminal and the page alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from seg_fusion_ros.evaluation.report.figures import FaultFigures, Report
from seg_fusion_ros.evaluation.variants import subset_name
from seg_fusion_ros.fusion.methods import AUTO

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    columns: list[str]
    rows: list[list[str]]

    @staticmethod
    def of(rows: Sequence[Mapping[str, Cell]]) -> "Table":
        """A column without any value is left out."""
        columns = [key for key in rows[0] if any(row[key] is not None for row in rows)]
        return Table(columns, [[_text(row[key]) for key in columns] for row in rows])


def tables(report: Report) -> dict[str, Table]:
    """Those that have rows, of: scores, classes, faults, cameras and agreement."""
    found = {
        "scores": _scores(report),
        "classes": _classes(report),
        "faults": [_fault(fault) for fault in report.faults],
        "cameras": _cameras(report),
        "agreement": _agreement(report),
    }
    return {name: Table.of(rows) for name, rows in found.items() if rows}


def _scores(report: Report) -> list[dict[str, Cell]]:
    subsets = {subset_name([key]): result for key, result in report.subsets.items()}
    return [
        {
            "": name,
            "mIoU": result.miou,
            f"Gain on {report.best_expert}": None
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
        "Its expert": _listed(fault.states),
        "Out after, s": fault.left_out_after_s,
        "Back after, s": fault.back_after_s,
        "Labels, %": fault.availability,
        "Latest, ms": round(fault.worst_latency_ms),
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
            "Has labels": report.availability[name],
            **{other: report.agreement.get(name, {}).get(other) for other in names},
        }
        for name in names
    ]


def _listed(shares: Mapping[str, float]) -> str:
    return ", ".join(f"{state} {share:.3g}%" for state, share in shares.items() if share)


def _text(cell: Cell) -> str:
    return "-" if cell is None else f"{cell:.1f}" if isinstance(cell, float) else str(cell)
