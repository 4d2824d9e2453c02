"""What the report says in words: advice, and what limits its figures."""

from functools import cache, partial

from seg_fusion_ros.evaluation.comparison import Comparison
from seg_fusion_ros.evaluation.report.figures import Report
from seg_fusion_ros.fusion.methods import AUTO, METHODS
from seg_fusion_ros.sensors.image import recognised


def advice(report: Report) -> list[str]:
    if report.best_expert is None:
        lack = (
            "Every labelled pixel is ignored"
            if report.labelled_frames
            else "There is no ground truth"
        )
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
        lines.append("Calibration frames cannot rank the methods. Keep auto.")
    elif ahead:
        name = min(ahead, key=lambda name: ahead[name].gain)
        use = f": {fix}use it" if name in METHODS else ""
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
    run, folds = comparison.run, comparison.trial.folds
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
                f"The fault {log.fault} struck no frame: the source ends at {end_s:.1f} s."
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
        shots = (feed.nearest(moment.stamp_ns) for feed in run.index.by_expert.values())
        count += any(shot.fingerprint in used for shot in shots if shot)
    return count


def _calibration_notes(comparison: Comparison) -> list[str]:
    lines, cards = [], comparison.calibrated.cards
    for name, card in cards.items():
        if card.calibration is None:
            lines.append(f"{name} is uncalibrated. Run seg-fusion calibrate, or pass --folds.")
        elif scarce := card.scarce_classes():
            lines.append(f"{name} was calibrated on few pixels of {scarce}.")
    voters = list(comparison.run.params(cards).values())
    if any(one.repeats(other) for one in voters for other in voters if one is not other):
        lines.append(
            "Experts that share a camera are not independent, so while all are live, methods "
            "without a joint fit use only one of them. Compare the others with --experts."
        )
    if not comparison.engine.rule_cache.is_fitted(voters):
        lines.append(
            "These experts were not calibrated together, so pooled and auto use their cards."
        )
    return lines


def _fusion_notes(comparison: Comparison) -> list[str]:
    """What the live node's diagnostics would say of a rig that is set up wrongly."""
    lines = []
    for name in comparison.run.experts:
        cameras = comparison.run.cameras_of(name)
        struck = any(fault.strikes(cameras) for fault in comparison.trial.faults)
        states = comparison.timeline.states(name)
        if not struck and states["not fused"] > states.total() / 10:
            lines.append(
                f"{name} answered but was not fused in {states['not fused']} frames. It is "
                "uncalibrated, or its stamps are off the others'."
            )
    survey, plane_m = comparison.run.index, comparison.run.rig.file.fusion.plane_distance_m
    if warped := survey.warped:
        plane = f"a plane at {plane_m:g} m"
        depth = f"depth, and where there is none from {plane}"
        lines.append(
            f"Warped into the view of {survey.view.topic}: {', '.join(warped)}. Parallax comes "
            f"from {depth if survey.depth_cameras else plane}. "
            "Outside its own view, an expert alone gives no label."
        )
    return lines
