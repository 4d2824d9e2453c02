"""A first pass over a recording: its cameras, its moments, and which of them have labels.

It runs no network, so wrong topics and labels are refused before the long work starts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from seg_fusion_ros.data.recording import Recording, SampleRecording
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.evaluation.background import in_background
from seg_fusion_ros.evaluation.feed import Feed, Shot, joined, nearest_shot
from seg_fusion_ros.evaluation.labelled_view import labelled_view
from seg_fusion_ros.evaluation.truth import Labels, Truth
from seg_fusion_ros.experts.inlet import require_one_view
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.names import CAMERA_INFO, TF_MESSAGE
from seg_fusion_ros.progress import Progress, tracked
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.clocks import compare_clocks
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, Sight, View, any_parallax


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
    geometry: Geometry
    view: View
    """Of the ground truth, or without any of the first expert."""
    sights: dict[str, Sight | None]
    """By expert, of that view."""
    depths: list[Feed]
    """The depth cameras, if any expert has parallax."""
    every_camera: dict[Camera, Feed]

    def cameras_of(self, expert: str) -> list[Camera]:
        return [feed.camera for feed in self.cameras[expert]]

    @property
    def labelled(self) -> list[Moment]:
        return [moment for moment in self.moments if moment.labels]


def survey(
    rig: Rig,
    experts: Sequence[str],
    recording: Recording,
    truth: Truth,
    progress: Progress,
    also: Sequence[Camera] = (),
) -> Survey:
    """The cameras in `also` are read if the recording has them."""
    used, settings = rig.cameras_for(experts), rig.file.fusion
    by_camera, geometry = _read(rig, used, also, recording, truth, progress)
    notes, feeds = list(truth.notes), [by_camera[camera] for camera in used]
    for feed in by_camera.values():
        remarks = feed.finish(recording.name, settings)
        notes += remarks if feed in feeds else []
        geometry.see(feed.view)
    notes += _clock_notes(feeds, settings)

    shots = _pace(feeds, settings.max_skew_s)
    labels = _match(truth, list(by_camera.values()), shots, settings.max_skew_s, notes)
    notes += truth.finish(labels.values())
    exact = len(by_camera) == len(rig.cameras) and not isinstance(recording, SampleRecording)
    views = [view for feed in by_camera.values() for view, _ in feed.views.most_common()]
    view = labelled_view(labels.values(), views, geometry, exact) or feeds[0].view
    apart = {name: [by_camera[camera] for camera in rig.cameras_of(name)] for name in experts}
    sights = {n: _sight(n, own, view, geometry, recording.name) for n, own in apart.items()}
    parallax = any_parallax(sights.values())
    depths = [feed for feed in by_camera.values() if parallax and feed.camera.modality == "depth"]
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
    by_expert = {name: joined(own, recording.name, settings) for name, own in apart.items()}
    return Survey(
        by_expert,
        apart,
        origin_ns,
        moments,
        spread_s,
        truth,
        notes,
        geometry,
        view,
        sights,
        depths,
        by_camera,
    )


def _read(
    rig: Rig,
    used: Sequence[Camera],
    also: Sequence[Camera],
    recording: Recording,
    truth: Truth,
    progress: Progress,
) -> tuple[dict[Camera, Feed], Geometry]:
    """The reference and depth are read even without their experts, for labels and parallax."""
    geometry, depth = rig.geometry(), [c for c in rig.cameras.values() if c.modality == "depth"]
    feeds = {camera: Feed(camera) for camera in (rig.reference_camera, *used, *depth, *also)}
    everything = recording.kinds_for(list(rig.cameras.values()))
    unused = {camera.topic for camera in rig.cameras.values()} - {c.topic for c in feeds}
    kinds = {topic: kind for topic, kind in everything.items() if topic not in unused} | truth.kinds
    messages = tracked(recording.messages(kinds), progress, "reading", recording.count(kinds))
    with in_background() as later:
        for recorded in messages:
            if recorded.topic in truth.kinds:
                truth.hear(recorded)
            elif recorded.kind == CAMERA_INFO:
                geometry.hear_info(recorded.topic, recorded.message)
            elif recorded.kind == TF_MESSAGE:
                geometry.hear_transforms(recorded.message)
            for camera, feed in feeds.items():
                if recorded.topic == camera.topic:
                    later(partial(feed.hear, recorded))
    return {c: feed for c, feed in feeds.items() if c in used or feed.shots}, geometry


def _sight(
    expert: str, feeds: Sequence[Feed], view: View, geometry: Geometry, source: str
) -> Sight | None:
    try:
        require_one_view([feed.view for feed in feeds], geometry)
        return geometry.relate(feeds[0].view, view)
    except (GeometryError, MessageError) as error:
        raise FileError(
            f"{source}: '{expert}' cannot be registered into {view.topic}: {error}. "
            "Or go on without that expert"
        ) from error


def _clock_notes(feeds: Sequence[Feed], settings: FusionSettings) -> list[str]:
    lead, notes = feeds[0], []
    times = [sorted((shot.time_ns, shot.stamp_ns) for shot in feed.shots) for feed in feeds]
    for camera, own in zip((feed.camera for feed in feeds[1:]), times[1:], strict=True):
        watch = compare_clocks(own, times[0], camera.delay_s - lead.camera.delay_s)
        if warning := watch.warning(camera, lead.camera, settings.max_skew_s):
            notes.append(f"{camera.topic}: {warning}.")
    return notes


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
    stamps |= {shot.header_ns: shot.stamp_ns for shot in feeds[0].shots}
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
