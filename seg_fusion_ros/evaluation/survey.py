"""A first pass over a recording: its cameras, its moments, and which of them have labels.

It runs no network, so wrong topics and labels are refused before the long work starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from seg_fusion_ros.data.recording import Recording, SampleRecording, camera_kinds
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.evaluation.feed import Feed, Shot, joined, nearest_shot
from seg_fusion_ros.evaluation.truth import Labels, Truth
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.progress import Progress, tracked
from seg_fusion_ros.rig import Camera, Rig
from seg_fusion_ros.sensors.picture import same_view


@dataclass(frozen=True, slots=True)
class Moment:
    """An instant at which a robot would want labels."""

    stamp_ns: int
    time_s: float
    """Since the first picture, on the recording's clock."""
    labels: Labels | None


@dataclass(frozen=True)
class Survey:
    feeds: dict[str, Feed]
    """By expert, the reference first."""
    cameras: dict[str, list[Feed]]
    """By expert, each of its cameras apart."""
    origin_ns: int
    moments: list[Moment]
    """In time order."""
    spread_s: float
    """The longest that one camera's frame of a moment came after another's."""
    truth: Truth
    notes: list[str]

    def cameras_of(self, expert: str) -> list[Camera]:
        return [feed.camera for feed in self.cameras[expert]]

    @property
    def labelled(self) -> list[Moment]:
        return [moment for moment in self.moments if moment.labels]


def survey(
    rig: Rig, experts: Sequence[str], recording: Recording, truth: Truth, progress: Progress
) -> Survey:
    by_camera = {camera: Feed(camera) for camera in rig.cameras_for(experts)}
    kinds = camera_kinds(list(by_camera)) | truth.kinds
    for recorded in tracked(recording.messages(kinds), progress, "reading", recording.count(kinds)):
        if recorded.topic in truth.kinds:
            truth.hear(recorded)
        for feed in by_camera.values():
            feed.hear(recorded)
    notes = list(truth.notes)
    feeds, settings = list(by_camera.values()), rig.file.fusion
    for feed in feeds:
        notes += feed.finish(recording.name, settings)
    notes += _clock_notes(feeds, settings)

    shots = _pace(feeds, settings.max_skew_s)
    labels = _match(truth, feeds, shots, settings.max_skew_s, notes)
    exact = len(feeds) == len(rig.cameras) and not isinstance(recording, SampleRecording)
    for stamp_ns, entry in labels.items():
        _check_shape(entry, stamp_ns, feeds, exact)
    origin_ns = min(feed.first_time_ns for feed in feeds)
    moments, spread_s = [], 0.0
    for shot in shots:
        together = [near for feed in feeds if (near := feed.nearest(shot.stamp_ns))]
        time_ns = _due_ns(shot, together, settings)
        moments.append(
            Moment(shot.stamp_ns, (time_ns - origin_ns) / 1e9, labels.get(shot.stamp_ns))
        )
        spread_s = max(spread_s, (max(near.time_ns for near in together) - time_ns) / 1e9)
    moments.sort(key=lambda moment: moment.time_s)
    apart = {name: [by_camera[camera] for camera in rig.cameras_of(name)] for name in experts}
    by_expert = {name: joined(own, recording.name, settings) for name, own in apart.items()}
    return Survey(by_expert, apart, origin_ns, moments, spread_s, truth, notes)


def _clock_notes(feeds: Sequence[Feed], settings: FusionSettings) -> list[str]:
    ages_s = [float(np.median([shot.age_s for shot in feed.shots])) for feed in feeds]
    return [
        f"By their stamps, frames on {feed.camera.topic} arrive {age_s - ages_s[0]:+.2f} s later "
        "than the reference's. If that is its clock and not a delay, different moments are fused."
        for feed, age_s in zip(feeds, ages_s, strict=True)
        if abs(age_s - ages_s[0]) >= 2 * settings.max_skew_s
    ]


def _due_ns(pace: Shot, together: Sequence[Shot], settings: FusionSettings) -> int:
    """When the moment's frame came in. If it was delayed, when a prompt camera's did."""
    limit_s = settings.overdue_s
    prompt_ns = [shot.time_ns for shot in together if 0 <= shot.age_s <= limit_s]
    return min(prompt_ns) if prompt_ns and pace.age_s > limit_s else pace.time_ns


def _pace(feeds: Sequence[Feed], skew_s: float) -> list[Shot]:
    """The reference camera's frames, and the next camera's wherever that one is silent."""
    shots, reach_s = list(feeds[0].shots), skew_s
    for before, feed in pairwise(feeds):
        reach_s = max(reach_s, 0.75 * before.period_s)
        fillers = [shot for shot in feed.shots if not nearest_shot(shots, shot.stamp_ns, reach_s)]
        shots = sorted(shots + fillers, key=lambda shot: shot.stamp_ns)
    return shots


def _match(
    truth: Truth, feeds: Sequence[Feed], shots: list[Shot], skew_s: float, notes: list[str]
) -> dict[int, Labels]:
    """By the stamp of the nearest moment. Of two labels for one moment, the nearer counts."""
    # Tools that export a bag's pictures often name them by the time of recording.
    stamps = {shot.time_ns: shot.stamp_ns for feed in feeds for shot in feed.shots}
    stamps |= {shot.stamp_ns: shot.stamp_ns for feed in feeds for shot in feed.shots}
    near = [
        (nearest_shot(shots, stamps.get(stamp, stamp), skew_s), labels)
        for stamp, labels in truth.by_stamp.items()
    ]
    loose = [
        labels
        for shot, labels in near
        if shot and labels.stamp_ns not in stamps and abs(shot.stamp_ns - labels.stamp_ns) > 10**6
    ]
    if loose:
        notes.append(
            f"Labels with no picture's exact stamp went to the nearest: {len(loose)}, such as "
            f"{loose[0].name or loose[0].stamp_ns}. Check that it is the one they were drawn on."
        )
    pairs = [(shot.stamp_ns, labels) for shot, labels in near if shot]
    matched = dict(sorted(pairs, key=lambda pair: -abs(pair[0] - pair[1].stamp_ns)))
    kept = set(matched.values())
    if strays := [labels for labels in truth.by_stamp.values() if labels not in kept]:
        if not matched:
            raise FileError(
                f"{strays[0].place}: no label has a picture's stamp; the pictures' "
                f"header stamps run from {shots[0].stamp_ns} to {shots[-1].stamp_ns} nanoseconds"
            )
        notes.append(
            f"Labels with no picture of their own within {skew_s:g} s were left out: "
            f"{len(strays)}, such as {strays[0].name or strays[0].stamp_ns}."
        )
    return matched


def _check_shape(labels: Labels, stamp_ns: int, feeds: Sequence[Feed], exact: bool) -> None:
    """In a split, or with only some of the rig's cameras, labels may have another size."""
    sizes = [(feed.nearest(stamp_ns) or feed.shots[0]).size for feed in feeds]
    if labels.size not in sizes and (exact or not any(same_view(labels.size, s) for s in sizes)):
        pictures = " or ".join(dict.fromkeys(f"{width}x{height}" for width, height in sizes))
        raise FileError(
            f"{labels.place}: {labels.size[0]}x{labels.size[1]} is another shape than the "
            f"pictures' {pictures}; save labels at a camera's size"
        )
