"""A first pass over a recording: its cameras, its moments, and which of them have labels.

It runs no network, so wrong topics and labels are refused before the long work starts.
"""

import bisect
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, pairwise

import numpy as np

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.camera_input import StampMatcher, require_one_view
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.names import CAMERA_INFO, TF_MESSAGE
from seg_fusion_ros.recording.labels import GroundTruth, Labels, labelled_view
from seg_fusion_ros.recording.messages import Recorded, Recording, SampleRecording
from seg_fusion_ros.recording.progress import Progress, tracked
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera, header_stamp_ns
from seg_fusion_ros.sensors.clocks import compare_clocks
from seg_fusion_ros.sensors.geometry import CameraPair, Geometry, GeometryError, View, any_parallax

_BACKLOG = 8

Later = Callable[[Callable[[], object]], None]


@contextmanager
def in_background() -> Iterator[Later]:
    """All the work is done when the block ends. An error in it is raised in the block."""
    pending: deque[Future[object]] = deque()
    thread = ThreadPoolExecutor(1)

    def later(work: Callable[[], object]) -> None:
        pending.append(thread.submit(work))
        if len(pending) > _BACKLOG:
            pending.popleft().result()

    try:
        yield later
        for future in pending:
            future.result()
    finally:
        thread.shutdown(cancel_futures=True)


@dataclass(frozen=True, slots=True)
class FrameRef:
    stamp_ns: int
    time_ns: int
    fingerprint: str
    header_ns: int
    """Its stamp before the rig's corrections."""

    @property
    def age_s(self) -> float:
        return (self.time_ns - self.stamp_ns) / 1e9


@dataclass
class CameraIndex:
    """What one camera delivered."""

    camera: Camera
    shots: list[FrameRef] = field(default_factory=list)
    """One per stamp, in stamp order, once finished."""
    views: Counter[View] = field(default_factory=Counter)
    first_time_ns: int = 2**63
    period_s: float = 0.0
    reach_s: float = 0.0
    """How far from a moment its nearest frame may be, when none is missing."""
    bad_frames: int = 0
    bad_frame_cause: str = ""

    @property
    def view(self) -> View:
        return self.views.most_common(1)[0][0]

    def nearest(self, stamp_ns: int) -> FrameRef | None:
        return nearest_shot(self.shots, stamp_ns, self.reach_s)

    def recurring(self) -> set[str]:
        """The images that come back after another one."""
        runs = Counter(key for key, _ in groupby(shot.fingerprint for shot in self.shots))
        return {fingerprint for fingerprint, count in runs.items() if count > 1}

    def hear(self, recorded: Recorded) -> None:
        message, time_ns = recorded.message, recorded.time_ns
        self.first_time_ns = min(self.first_time_ns, time_ns)
        try:
            image = self.camera.decode(message)
        except MessageError as error:
            self.bad_frames, self.bad_frame_cause = self.bad_frames + 1, str(error)
        else:
            stamp_ns = self.camera.stamp_ns(message, time_ns)
            self.shots.append(
                FrameRef(stamp_ns, time_ns, image.fingerprint(), header_stamp_ns(message))
            )
            self.views[View(recorded.topic, image.size, message.header.frame_id)] += 1

    def finish(self, source: str, settings: FusionSettings) -> list[str]:
        """Call it after the last message. Returns what a user should know."""
        topic, count = self.camera.topic, len(self.shots)
        if not count:
            raise FileError(
                f"{source}: no usable frame on {topic}: {self.bad_frame_cause or 'none is whole'}"
            )
        first = {shot.stamp_ns: shot for shot in reversed(self.shots)}
        self.shots = [first[stamp_ns] for stamp_ns in sorted(first)]
        if count > 1 and len(first) == 1:
            raise FileError(
                f"{source}: every frame on {topic} has the stamp {self.shots[0].stamp_ns}, "
                "so frames cannot be matched; make the driver stamp them, "
                f"or set cameras.{self.camera.name}.stamps: arrival"
            )
        self.period_s = float(np.median(np.diff(sorted(first)))) / 1e9 if count > 1 else 0.0
        self.reach_s = max(settings.max_skew_s, min(0.55 * self.period_s, settings.max_age_s))
        notes = []
        unstamped = sum(not shot.header_ns for shot in self.shots)
        if unstamped and self.camera.stamps == "header":
            notes.append(
                f"Frames on {topic} with no stamp but their time of recording: {unstamped}."
            )
        if self.bad_frames:
            notes.append(f"Frames dropped on {topic}: {self.bad_frames} ({self.bad_frame_cause}).")
        if count > len(first):
            notes.append(
                f"Frames on {topic} that repeat a stamp, and count once: {count - len(first)}."
            )
        return notes


def matched_index(
    feeds: Sequence[CameraIndex], source: str, settings: FusionSettings
) -> CameraIndex:
    """The sets of frames that an expert with these cameras gets, each under its first frame."""
    if len(feeds) == 1:
        return feeds[0]
    intake: StampMatcher[FrameRef] = StampMatcher(
        len(feeds), settings.max_skew_s, settings.max_wait_s
    )
    arrivals = [(number, shot) for number, feed in enumerate(feeds) for shot in feed.shots]
    both = CameraIndex(
        feeds[0].camera, [], feeds[0].views, max(feed.first_time_ns for feed in feeds)
    )
    for number, shot in sorted(arrivals, key=lambda arrival: arrival[1].time_ns):
        if shots := intake.add(number, shot.stamp_ns, shot, shot.time_ns / 1e9):
            both.shots.append(replace(shots[0], time_ns=shot.time_ns))
    if not both.shots:
        raise FileError(
            f"{source}: no frames on {' and '.join(feed.camera.topic for feed in feeds)} match in "
            "time, and one expert reads both; raise fusion.max_skew_s or fusion.max_wait_s, or "
            "name the other experts in --experts"
        )
    both.finish(source, settings)
    return both


def nearest_shot(shots: Sequence[FrameRef], stamp_ns: int, within_s: float) -> FrameRef | None:
    index = bisect.bisect_left(shots, stamp_ns, key=lambda shot: shot.stamp_ns)
    shot = min(shots[max(index - 1, 0) : index + 1], key=lambda s: abs(s.stamp_ns - stamp_ns))
    return shot if abs(shot.stamp_ns - stamp_ns) <= within_s * 1e9 else None


@dataclass(frozen=True, slots=True)
class Moment:
    """An instant at which a robot would want labels."""

    stamp_ns: int
    time_s: float
    """Since the first image, on the recording's clock."""
    labels: Labels | None


@dataclass(frozen=True)
class RecordingIndex:
    feeds: dict[str, CameraIndex]
    """By expert, the reference first."""
    cameras: dict[str, list[CameraIndex]]
    """By expert, each of its cameras apart."""
    origin_ns: int
    moments: list[Moment]
    """In time order."""
    spread_s: float
    """The longest that one camera's frame of a moment came after another's."""
    truth: GroundTruth
    notes: list[str]
    geometry: Geometry
    view: View
    """Of the ground truth, or without any of the first expert."""
    pairs: dict[str, CameraPair | None]
    """By expert, of that view."""
    depths: list[CameraIndex]
    """The depth cameras, if any expert has parallax."""
    every_camera: dict[Camera, CameraIndex]

    def cameras_of(self, expert: str) -> list[Camera]:
        return [feed.camera for feed in self.cameras[expert]]

    @property
    def labelled(self) -> list[Moment]:
        return [moment for moment in self.moments if moment.labels]


def index_recording(
    rig: Rig,
    experts: Sequence[str],
    recording: Recording,
    truth: GroundTruth,
    progress: Progress,
    also: Sequence[Camera] = (),
) -> RecordingIndex:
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
    pairs = {n: _pair(n, own, view, geometry, recording.name) for n, own in apart.items()}
    parallax = any_parallax(pairs.values())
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
    by_expert = {name: matched_index(own, recording.name, settings) for name, own in apart.items()}
    return RecordingIndex(
        by_expert,
        apart,
        origin_ns,
        moments,
        spread_s,
        truth,
        notes,
        geometry,
        view,
        pairs,
        depths,
        by_camera,
    )


def _read(
    rig: Rig,
    used: Sequence[Camera],
    also: Sequence[Camera],
    recording: Recording,
    truth: GroundTruth,
    progress: Progress,
) -> tuple[dict[Camera, CameraIndex], Geometry]:
    """The reference and depth are read even without their experts, for labels and parallax."""
    geometry, depth = rig.geometry(), [c for c in rig.cameras.values() if c.modality == "depth"]
    feeds = {camera: CameraIndex(camera) for camera in (rig.reference_camera, *used, *depth, *also)}
    everything = recording.kinds_for(list(rig.cameras.values()))
    unused = {camera.topic for camera in rig.cameras.values()} - {c.topic for c in feeds}
    kinds = {topic: kind for topic, kind in everything.items() if topic not in unused} | truth.kinds
    messages = tracked(recording.messages(kinds), progress, "reading", recording.count(kinds))
    with in_background() as later:
        for recorded in messages:
            if recorded.topic in truth.kinds:
                truth.hear(recorded)
            elif recorded.kind == CAMERA_INFO:
                geometry.on_info(recorded.topic, recorded.message)
            elif recorded.kind == TF_MESSAGE:
                geometry.on_transforms(recorded.message)
            for camera, feed in feeds.items():
                if recorded.topic == camera.topic:
                    later(partial(feed.hear, recorded))
    return {c: feed for c, feed in feeds.items() if c in used or feed.shots}, geometry


def _pair(
    expert: str, feeds: Sequence[CameraIndex], view: View, geometry: Geometry, source: str
) -> CameraPair | None:
    try:
        require_one_view([feed.view for feed in feeds], geometry)
        return geometry.relate(feeds[0].view, view)
    except (GeometryError, MessageError) as error:
        raise FileError(
            f"{source}: '{expert}' cannot be registered into {view.topic}: {error}. "
            "Or go on without that expert"
        ) from error


def _clock_notes(feeds: Sequence[CameraIndex], settings: FusionSettings) -> list[str]:
    lead, notes = feeds[0], []
    times = [sorted((shot.time_ns, shot.stamp_ns) for shot in feed.shots) for feed in feeds]
    for camera, own in zip((feed.camera for feed in feeds[1:]), times[1:], strict=True):
        watch = compare_clocks(own, times[0], camera.delay_s - lead.camera.delay_s)
        if warning := watch.warning(camera, lead.camera, settings.max_skew_s):
            notes.append(f"{camera.topic}: {warning}.")
    return notes


def _due_ns(pace: FrameRef, together: Sequence[FrameRef], settings: FusionSettings) -> int:
    """When the moment's frame came in. If it was delayed, when a prompt camera's did."""
    limit_s = settings.overdue_s
    prompt_ns = [shot.time_ns for shot in together if 0 <= shot.age_s <= limit_s]
    return min(prompt_ns) if prompt_ns and pace.age_s > limit_s else pace.time_ns


def _pace(feeds: Sequence[CameraIndex], skew_s: float) -> list[FrameRef]:
    """The reference camera's frames, and the next camera's wherever that one is silent."""
    shots, reach_s = list(feeds[0].shots), skew_s
    for before, feed in pairwise(feeds):
        reach_s = max(reach_s, 0.75 * before.period_s)
        fillers = [shot for shot in feed.shots if not nearest_shot(shots, shot.stamp_ns, reach_s)]
        shots = sorted(shots + fillers, key=lambda shot: shot.stamp_ns)
    return shots


def _match(
    truth: GroundTruth,
    feeds: Sequence[CameraIndex],
    shots: list[FrameRef],
    skew_s: float,
    notes: list[str],
) -> dict[int, Labels]:
    """By the stamp of the nearest moment. Of two labels for one moment, the nearer counts."""
    # Tools that export a bag's images often name them by the time of recording.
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
            f"Labels with no image's exact stamp went to the nearest: {len(loose)}, such as "
            f"{loose[0].name or loose[0].stamp_ns}. Check that it is the one they were drawn on."
        )
    pairs = [(shot.stamp_ns, labels) for shot, labels in near if shot]
    matched = dict(sorted(pairs, key=lambda pair: -abs(pair[0] - pair[1].stamp_ns)))
    kept = set(matched.values())
    if strays := [labels for labels in truth.by_stamp.values() if labels not in kept]:
        if not matched:
            raise FileError(
                f"{strays[0].place}: no label has an image's stamp; the images' "
                f"header stamps run from {shots[0].stamp_ns} to {shots[-1].stamp_ns} nanoseconds"
            )
        notes.append(
            f"Labels with no image of their own within {skew_s:g} s were left out: "
            f"{len(strays)}, such as {strays[0].name or strays[0].stamp_ns}."
        )
    return matched
