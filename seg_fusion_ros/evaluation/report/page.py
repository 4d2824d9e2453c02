"""report.html: one file, with no script and nothing to fetch."""

import base64
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from seg_fusion_ros.evaluation.comparison import Comparison
from seg_fusion_ros.evaluation.report.figures import Report
from seg_fusion_ros.evaluation.report.tables import tables
from seg_fusion_ros.evaluation.scores import Scorecard
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.metrics import reliability
from seg_fusion_ros.sensors.drawing import Rgb

_MATRIX_CLASSES = 40
_MIN_BIN_SHARE = 1e-4


def render(report: Report, comparison: Comparison) -> str:
    classes = comparison.run.rig.classes()
    palette, cards = palette_of(classes), comparison.cards
    worst = [
        {
            "frame": frame,
            "images": [
                (f"{name} camera", _uri(image, "jpeg")) for name, image in frame.images.items()
            ]
            + [
                (name, _uri(palette.colorize(image), "png")) for name, image in frame.labels.items()
            ],
        }
        for frame in sorted(comparison.worst, reverse=True)
    ]
    scored = cards if report.results else {}
    names = comparison.run.rig.class_names()
    loader = PackageLoader(__package__, ".")
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        report=report,
        tables=tables(report),
        classes=classes,
        curves={name: _curve(card) for name, card in scored.items()},
        matrices={name: _matrix(cards[name], names) for name in report.results},
        worst=worst,
        duration_s=max(comparison.run.index.moments[-1].time_s, 1e-3),
    )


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
