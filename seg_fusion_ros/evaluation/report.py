"""The content of report.json, from a comparison's sums. Scores and shares are in percent."""

import math
from collections import Counter
from functools import cache, partial

from pydantic import BaseModel

from seg_fusion_ros.evaluation.comparison import CONDITIONS, Comparison
from seg_fusion_ros.evaluation.scores import Scorecard, gain_interval
from seg_fusion_ros.evaluation.timeline import FUSED, FaultLog
from seg_fusion_ros.experts.classes import is_background
from seg_fusion_ros.fusion.methods import AUTO, METHODS
from seg_fusion_ros.metrics import (
    calibration_error,
    class_iou,
    mean_accuracy_and_precision,
    mean_iou,
)
from seg_fusion_ros.sensors.image import recognised


class Gain(BaseModel):
    """A difference in mIoU on the same frames, with its 95% interval if there are enough."""

    gain: float
    low: float | None = None
    high: float | None = None

    def __str__(self) -> str:
        interval = "" if self.low is None else f" [{self.low:+.1f}, {self.high:+.1f}]"
        return f"{self.gain:+.1f}{interval}".replace("-0.0", "+0.0")


class VariantFigures(BaseModel):
    miou: float
    macc: float
    mean_precision: float
    ece: float | None
    """None if it labelled no pixel."""
    foreground_ece: float | None
    """Over the pixels given another class than the background, where the rig has one."""
    log_loss: float
    """In nats per pixel."""
    iou: dict[str, float | None]
    """None for a class that the ground truth lacks."""
    over_best_expert: Gain
    conditions: dict[str, float]
    """mIoU by day and by night, where the frames' names tell."""


class CameraFigures(BaseModel):
    topic: str
    frames: int
    rate_hz: float | None
    network_runs: int
    states: dict[str, float]
    """The share of the replayed frames in each state. `fused` is its availability."""
    mean_weight: float | None


class FaultFigures(BaseModel):
    fault: str
    frames: int
    states: dict[str, float]
    left_out_after_s: float | None
    back_after_s: float | None
    availability: float | None
    worst_latency_ms: float
    miou: dict[str, float]
    """Over the labelled frames during the fault."""
    best_other_expert: str | None


class StateSpan(BaseModel):
    state: str
    start_s: float
    end_s: float


class Report(BaseModel):
    version: int = 1
    source: str
    rig: str
    frames: int
    """The labelled frames, or without ground truth all that were replayed."""
    labelled_frames: int
    replayed_frames: int
    partial: bool
    folds: int | None
    calibration_frames_tested: int
    advice: list[str]
    notes: list[str]
    results: dict[str, VariantFigures]
    """By expert and by method."""
    best_expert: str | None
    auto_over: dict[str, Gain]
    """By method."""
    subsets: dict[str, VariantFigures]
    """`auto` with only these experts live, by their names joined with +."""
    worth: dict[str, Gain]
    """By expert: `auto` with it over `auto` without it."""
    methods_in_use: dict[str, float]
    availability: dict[str, float]
    """The share of the replayed frames that have labels."""
    agreement: dict[str, dict[str, float]]
    """The share of pixels with the same label, of those that both label."""
    cameras: dict[str, CameraFigures]
    faults: list[FaultFigures]
    timeline: dict[str, list[StateSpan]]


def summarise(comparison: Comparison) -> Report:
    run, cards, timeline = comparison.run, comparison.cards, comparison.timeline
    labelled, replayed = len(run.index.labelled), len(run.index.moments)
    shown = [c for c in comparison.options.variants if c.kind != "subset"]
    scored = comparison.options.variants if cards[AUTO].counts.any() else []
    best = max(run.experts, key=lambda name: mean_iou(cards[name].counts)) if scored else None
    classes = run.rig.class_names()
    results = {c: _result(cards[c.name], cards[best], classes) for c in scored if best}
    absent = {c: run.experts.keys() - c.setup.experts for c in scored if c.kind == "subset"}
    seen = calibration_frames_tested(comparison)
    report = Report(
        source=run.recording.name,
        rig=run.rig.path.name,
        frames=labelled or replayed,
        labelled_frames=labelled,
        replayed_frames=replayed,
        partial=bool(run.recording.losses),
        folds=comparison.options.folds,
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
            for name in run.experts
            for c, missing in absent.items()
            if missing == {name}
        },
        methods_in_use=_shares(timeline.methods, replayed),
        availability={
            c.name: round(100 * comparison.available[c.name] / replayed, 2) for c in shown
        },
        agreement=_agreement(comparison),
        cameras={name: _camera(comparison, name) for name in run.experts},
        faults=[_fault(comparison, log) for log in timeline.faults],
        timeline={
            name: [StateSpan(state=s.state, start_s=s.start_s, end_s=s.end_s) for s in intervals]
            for name, intervals in timeline.intervals.items()
        },
    )
    report.advice = _advice(report)
    return report


def _result(card: Scorecard, best_expert: Scorecard, classes: tuple[str, ...]) -> VariantFigures:
    macc, precision = mean_accuracy_and_precision(card.counts)
    foreground = [k for k, name in enumerate(classes) if not is_background(name)]
    foreground_ece = math.nan
    if len(foreground) < len(classes):
        foreground_ece = calibration_error(card.by_confidence[foreground].sum(axis=0))
    return VariantFigures(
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
    camera_index, states = comparison.run.index.by_expert[name], comparison.timeline.states(name)
    weight_sum = comparison.timeline.weight_sums[name]
    return CameraFigures(
        topic=", ".join(one.topic for one in comparison.run.cameras_of(name)),
        frames=len(camera_index.refs),
        rate_hz=round(1 / camera_index.period_s, 2) if camera_index.period_s else None,
        network_runs=comparison.run.experts[name].runs,
        states={FUSED: 0.0} | _shares(states, states.total()),
        mean_weight=round(weight_sum / states[FUSED], 2) if states[FUSED] else None,
    )


def _fault(comparison: Comparison, log: FaultLog) -> FaultFigures:
    mious = {
        c.name: miou
        for c in comparison.options.variants
        if c.kind != "subset"
        and (miou := _miou_in(comparison.cards[c.name], str(log.fault))) is not None
    }
    index = comparison.run.index
    others = [
        n for n in index.by_expert if mious and not log.fault.affects(comparison.run.cameras_of(n))
    ]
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


def _advice(report: Report) -> list[str]:
    if report.best_expert is None:
        lack = "There is no ground truth"
        if report.labelled_frames:
            lack = "Every labelled pixel is ignored"
        return [f"{lack}, so there is no accuracy. Give labels with --labels."]
    auto = report.results[AUTO]
    lines = [
        f"auto scores {auto.miou:.1f} mIoU: {auto.over_best_expert} on the best expert, "
        f"{report.best_expert}."
    ]
    ahead = {name: gain for name, gain in report.auto_over.items() if (gain.high or 0) < 0}
    fix = "" if report.calibration_frames_tested or report.folds else "recalibrate, or "
    if (auto.over_best_expert.high or 0) < 0:
        best = report.best_expert
        lines.append(
            f"auto loses. Check the clocks and views; failing that, {fix}use {best} alone."
        )
    elif report.calibration_frames_tested:
        lines.append(
            "These frames were used to calibrate, so they cannot rank the methods. Keep auto."
        )
    elif ahead:
        name = min(ahead, key=lambda name: ahead[name].gain)
        use = f": {fix}set fusion.method to {name}" if name in METHODS else ""
        lines.append(f"{name} beats auto beyond the interval (auto is at {ahead[name]}){use}.")
    elif auto.over_best_expert.low is None:
        lines.append("These are too few frames to rank the methods. Keep auto.")
    else:
        lines.append("No method beats auto beyond the interval. Keep auto.")
    if report.worth:
        worth = ", ".join(f"{name} {gain}" for name, gain in report.worth.items())
        lines.append(f"What each expert adds to auto: {worth}.")
    return lines


def notes(comparison: Comparison, seen: int) -> list[str]:
    """`seen` of the labelled frames were also used to calibrate."""
    run, folds = comparison.run, comparison.options.folds
    lines = [f"The result is partial: {loss}." for loss in run.recording.losses]
    if seen:
        lines.append(
            f"Tested on calibration frames: at least {seen} of these {len(run.index.labelled)} "
            "were used to calibrate, which flatters the methods. "
            + ("Images recur between the folds." if folds else "Use other frames, or --folds.")
        )
    if missed := len(run.index.moments) - comparison.available[AUTO]:
        lines.append(
            f"Frames without labels from auto, which count as wrong: {missed}. No expert was live, "
            "or frames were recorded in bursts, of which fusion takes the newest."
        )
    if run.recording.name.startswith("sim/"):
        lines.append("The frames are synthetic.")
    if folds:
        lines.append(
            f"Each of {folds} runs of frames was scored under a calibration from the others."
        )
    else:
        lines += _calibration_notes(comparison)
    for log in comparison.timeline.faults:
        if not log.frames:
            end_s = run.index.moments[-1].time_s
            lines.append(
                f"The fault {log.fault} affected no frame: the source ends at {end_s:.1f} s."
            )
    if run.rig.file.fusion.sync != "deadline":
        lines.append("Replay synchronises by deadline, since sync: approximate needs ROS.")
    return [*lines, *run.index.notes, *_fusion_notes(comparison)]


def calibration_frames_tested(comparison: Comparison) -> int:
    run, count = comparison.run, 0
    seen = [ref.fingerprint for own in run.index.by_expert.values() for ref in own.refs]
    used_by = cache(partial(recognised, seen))
    for moment in run.index.labelled:
        used = used_by(frozenset(comparison.calibration_at(moment).fingerprints))
        refs = (
            camera_index.nearest(moment.stamp_ns) for camera_index in run.index.by_expert.values()
        )
        count += any(ref.fingerprint in used for ref in refs if ref)
    return count


def _calibration_notes(comparison: Comparison) -> list[str]:
    lines, cards = [], comparison.calibrated.cards
    for name, card in cards.items():
        if card.calibration is None:
            lines.append(f"{name} is uncalibrated. Run seg-fusion calibrate, or pass --folds.")
        elif scarce := card.scarce_classes():
            lines.append(f"{name} was calibrated on few pixels of {scarce}.")
    experts = list(comparison.run.params(cards).values())
    if any(one.repeats(other) for one in experts for other in experts if one is not other):
        lines.append(
            "Experts that share a camera are not independent, so while all are live, methods "
            "without a joint fit use only one of them. Compare the others with --experts."
        )
    if not comparison.engine.rule_cache.is_fitted(experts):
        lines.append(
            "These experts were not calibrated together, so pooled and auto use their cards."
        )
    return lines


def _fusion_notes(comparison: Comparison) -> list[str]:
    """What the live node's diagnostics would say of a rig that is set up wrongly."""
    lines = []
    for name in comparison.run.experts:
        cameras = comparison.run.cameras_of(name)
        has_fault = any(fault.affects(cameras) for fault in comparison.options.faults)
        states = comparison.timeline.states(name)
        if not has_fault and states["not fused"] > states.total() / 10:
            lines.append(
                f"{name} gave probabilities but was not fused in {states['not fused']} frames. "
                "It is uncalibrated, or its stamps are off the others'."
            )
    index, plane_m = comparison.run.index, comparison.run.rig.file.fusion.plane_distance_m
    if warped := index.warped:
        plane = f"a plane at {plane_m:g} m"
        depth = f"depth, and where there is none from {plane}"
        lines.append(
            f"Warped into the view of {index.view.topic}: {', '.join(warped)}. Parallax comes "
            f"from {depth if index.depth_cameras else plane}. "
            "Outside its own view, an expert alone gives no label."
        )
    return lines
