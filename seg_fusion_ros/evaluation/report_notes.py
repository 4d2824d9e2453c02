"""The report's notes: what limits its figures, and what is wrong with the rig."""

from functools import cache, partial

from seg_fusion_ros.evaluation.comparison import Comparison
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.sensors.image import recognised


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
        has_fault = any(fault.strikes(cameras) for fault in comparison.trial.faults)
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
