"""From a comparison's sums to the report's figures."""

import math
from collections import Counter

from seg_fusion_ros.evaluation.comparison import CONDITIONS, Comparison
from seg_fusion_ros.evaluation.report.figures import (
    CameraFigures,
    FaultFigures,
    Gain,
    Report,
    Result,
    Span,
)
from seg_fusion_ros.evaluation.report.remarks import advice, calibration_frames_tested, notes
from seg_fusion_ros.evaluation.scores import Scorecard, gain_interval
from seg_fusion_ros.evaluation.timeline import FUSED, FaultLog
from seg_fusion_ros.experts.classes import is_background
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.metrics import (
    calibration_error,
    class_iou,
    mean_accuracy_and_precision,
    mean_iou,
)


def summarise(comparison: Comparison) -> Report:
    run, cards, journal = comparison.run, comparison.cards, comparison.journal
    labelled, replayed = len(run.survey.labelled), len(run.survey.moments)
    shown = [c for c in comparison.trial.variants if c.kind != "subset"]
    scored = comparison.trial.variants if cards[AUTO].counts.any() else []
    best = max(run.networks, key=lambda name: mean_iou(cards[name].counts)) if scored else None
    classes = run.rig.class_names()
    results = {c: _result(cards[c.name], cards[best], classes) for c in scored if best}
    absent = {c: run.networks.keys() - c.setup.experts for c in scored if c.kind == "subset"}
    seen = calibration_frames_tested(comparison)
    report = Report(
        source=run.recording.name,
        rig=run.rig.path.name,
        frames=labelled or replayed,
        labelled_frames=labelled,
        replayed_frames=replayed,
        partial=bool(run.recording.losses),
        folds=comparison.trial.folds,
        calibration_frames_tested=seen,
        advice=[],
        notes=notes(comparison, seen),
        results={c.name: result for c, result in results.items() if c.kind != "subset"},
        best_expert=best,
        auto_over={
            c.name: _gain(cards[AUTO], cards[c.name])
            for c in scored
            if c.kind == "method" and c.name != AUTO
        },
        subsets={"+".join(c.setup.experts): r for c, r in results.items() if c.kind == "subset"},
        worth={
            name: _gain(cards[AUTO], cards[c.name])
            for name in run.networks
            for c, missing in absent.items()
            if missing == {name}
        },
        methods_in_use=_shares(journal.methods, replayed),
        availability={
            c.name: round(100 * comparison.available[c.name] / replayed, 2) for c in shown
        },
        agreement=_agreement(comparison),
        cameras={name: _camera(comparison, name) for name in run.networks},
        faults=[_fault(comparison, log) for log in journal.faults],
        timeline={
            name: [Span(state=s.state, start_s=s.start_s, end_s=s.end_s) for s in spells]
            for name, spells in journal.timeline.items()
        },
    )
    report.advice = advice(report)
    return report


def _result(card: Scorecard, best_expert: Scorecard, classes: tuple[str, ...]) -> Result:
    macc, precision = mean_accuracy_and_precision(card.counts)
    foreground = [k for k, name in enumerate(classes) if not is_background(name)]
    foreground_ece = math.nan
    if len(foreground) < len(classes):
        foreground_ece = calibration_error(card.by_confidence[foreground].sum(axis=0))
    return Result(
        miou=round(mean_iou(card.counts), 2),
        macc=round(macc, 2),
        mean_precision=round(precision, 2),
        ece=_rounded(calibration_error(card.by_confidence.sum(axis=0))),
        foreground_ece=_rounded(foreground_ece),
        log_loss=round(card.log_loss / card.counts.sum(), 4),
        iou=dict(zip(classes, map(_rounded, class_iou(card.counts)), strict=True)),
        over_best_expert=_gain(card, best_expert),
        conditions={c: miou for c in CONDITIONS if (miou := _miou_in(card, c)) is not None},
    )


def _gain(ours: Scorecard, theirs: Scorecard) -> Gain:
    gain = round(mean_iou(ours.counts) - mean_iou(theirs.counts), 2)
    if (interval := gain_interval(ours.blocks, theirs.blocks)) is None:
        return Gain(gain=gain)
    return Gain(gain=gain, low=round(interval[0], 2), high=round(interval[1], 2))


def _agreement(comparison: Comparison) -> dict[str, dict[str, float]]:
    table: dict[str, dict[str, float]] = {}
    for (one, other), pixels in (+comparison.comparable).items():
        share = round(100 * comparison.agreeing[one, other] / pixels, 2)
        table.setdefault(one, {})[other] = table.setdefault(other, {})[one] = share
    return table


def _camera(comparison: Comparison, name: str) -> CameraFigures:
    feed, states = comparison.run.survey.feeds[name], comparison.journal.states(name)
    weight_sum = comparison.journal.weight_sums[name]
    return CameraFigures(
        topic=", ".join(comparison.run.topics_of(name)),
        frames=len(feed.shots),
        rate_hz=round(1 / feed.period_s, 2) if feed.period_s else None,
        network_runs=comparison.run.networks[name].runs,
        states={FUSED: 0.0} | _shares(states, states.total()),
        mean_weight=round(weight_sum / states[FUSED], 2) if states[FUSED] else None,
    )


def _fault(comparison: Comparison, log: FaultLog) -> FaultFigures:
    mious = {
        c.name: miou
        for c in comparison.trial.variants
        if c.kind != "subset"
        and (miou := _miou_in(comparison.cards[c.name], str(log.fault))) is not None
    }
    survey = comparison.run.survey
    others = [n for n in survey.feeds if mious and not log.fault.strikes(survey.cameras_of(n))]
    return FaultFigures(
        fault=str(log.fault),
        frames=log.frames,
        states=_shares(log.states, log.frames),
        left_out_after_s=_rounded(log.left_out_after_s),
        back_after_s=_rounded(log.back_after_s),
        availability=round(100 * log.labels_frames / log.frames, 2) if log.frames else None,
        worst_latency_ms=round(1000 * log.worst_latency_s),
        miou=mious,
        best_other_expert=max(others, key=mious.__getitem__, default=None),
    )


def _miou_in(card: Scorecard, group: str) -> float | None:
    return _rounded(mean_iou(card.groups[group]))


def _shares(counts: Counter[str], total: int) -> dict[str, float]:
    return {key: round(100 * count / total, 2) for key, count in counts.most_common()}


def _rounded(value: float | None) -> float | None:
    return None if value is None or math.isnan(value) else round(float(value), 2)
