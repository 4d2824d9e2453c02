"""A first pass over a recording: its cameras, its moments, and which of them have labels.

It runs no network, so wrong topics and labels are refused before the long work starts.
"""

import bisect
from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.camera_input import CameraFrame, StampMatcher, require_one_view
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.names import IMAGE_KINDS
from seg_fusion_ros.recording.frames import read_frames, update_geometry
from seg_fusion_ros.recording.labels import GroundTruth, Labels, labelled_view
from seg_fusion_ros.recording.messages import Recorded, Recording, SampleRecording
from seg_fusion_ros.recording.progress import Progress
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera, header_stamp_ns
from seg_fusion_ros.sensors.geometry import CameraPair, Geometry, GeometryError, View, any_parallax
from seg_fusion_ros.sensors.timing import compare_clocks, period_of

_BACKLOG = 8


@dataclass(frozen=True, slots=True)
class FrameRef:
    """A frame without its pixels."""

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
    refs: list[FrameRef] = field(default_factory=list)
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

    def nearest(self, stamp_ns: int, within_s: float | None = None) -> FrameRef | None:
        return _nearest(self.refs, stamp_ns, self.reach_s if within_s is None else within_s)

    def recurring(self) -> set[str]:
        """The images that come back after another one."""
        runs = Counter(key for key, _ in groupby(ref.fingerprint for ref in self.refs))
        return {fingerprint for fingerprint, count in runs.items() if count > 1}

    def add(self, frame: CameraFrame) -> None:
        self.first_time_ns = min(self.first_time_ns, frame.arrival_ns)
        try:
            image = self.camera.decode(frame.message)
        except MessageError as error:
            self.bad_frames, self.bad_frame_cause = self.bad_frames + 1, str(error)
            return
        header_ns = header_stamp_ns(frame.message)
        self.refs.append(FrameRef(frame.stamp_ns, frame.arrival_ns, image.fingerprint(), header_ns))
        self.views[View(self.camera.topic, image.size, frame.frame_id)] += 1

    def finish(self, source: str, settings: FusionSettings) -> list[str]:
        """Call it after the last message. Returns what a user should know."""
        topic, count = self.camera.topic, len(self.refs)
        if not count:
            raise FileError(
                f"{source}: no usable frame on {topic}: {self.bad_frame_cause or 'none is whole'}"
            )
        first = {ref.stamp_ns: ref for ref in reversed(self.refs)}
        self.refs = [first[stamp_ns] for stamp_ns in sorted(first)]
        if count > 1 and len(first) == 1:
            raise FileError(
                f"{source}: every frame on {topic} has the stamp {self.refs[0].stamp_ns}, "
                "so frames cannot be matched; make the driver stamp them, "
                f"or set cameras.{self.camera.name}.stamps: arrival"
            )
        self.period_s = (period_of(sorted(first)) or 0) / 1e9
        self.reach_s = max(settings.max_skew_s, min(0.55 * self.period_s, settings.max_age_s))
        notes = []
        unstamped = sum(not ref.header_ns for ref in self.refs)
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


def _matched(indices: Sequence[CameraIndex], source: str, settings: FusionSettings) -> CameraIndex:
    """The sets of frames that an expert with these cameras gets, each under its first frame."""
    if len(indices) == 1:
        return indices[0]
    matcher: StampMatcher[FrameRef] = StampMatcher(
        len(indices), settings.max_skew_s, settings.max_wait_s
    )
    arrivals = [(number, ref) for number, index in enumerate(indices) for ref in index.refs]
    both = CameraIndex(
        indices[0].camera, [], indices[0].views, max(index.first_time_ns for index in indices)
    )
    for number, ref in sorted(arrivals, key=lambda arrival: arrival[1].time_ns):
        if refs := matcher.add(number, ref.stamp_ns, ref, ref.time_ns / 1e9):
            both.refs.append(replace(refs[0], time_ns=ref.time_ns))
    if not both.refs:
        raise FileError(
            f"{source}: no frames on {' and '.join(one.camera.topic for one in indices)} match in "
            "time, and one expert reads both; raise fusion.max_skew_s or fusion.max_wait_s, or "
            "name the other experts in --experts"
        )
    both.finish(source, settings)
    return both


def _nearest(refs: Sequence[FrameRef], stamp_ns: int, within_s: float) -> FrameRef | None:
    index = bisect.bisect_left(refs, stamp_ns, key=lambda ref: ref.stamp_ns)
    ref = min(refs[max(index - 1, 0) : index + 1], key=lambda s: abs(s.stamp_ns - stamp_ns))
    return ref if abs(ref.stamp_ns - stamp_ns) <= within_s * 1e9 else None


@dataclass(frozen=True, slots=True)
class Moment:
    """An instant at which a robot would want labels."""

    stamp_ns: int
    time_s: float
    """Since the first image, on the recording's clock."""
    labels: Labels | None


@dataclass(frozen=True)
class RecordingIndex:
    by_expert: dict[str, CameraIndex]
    """The sets of frames that each gets, under their first camera. The reference comes first."""
    by_camera: dict[Camera, CameraIndex]
    origin_ns: int
    moments: list[Moment]
    """In time order."""
    spread_s: float
    """The longest that one camera's frame of a moment came after another's."""
    labels: GroundTruth
    notes: list[str]
    geometry: Geometry
    view: View
    """Of the ground truth, or without any of the first expert."""
    warped: list[str]
    """The experts whose cameras have another view."""
    depth_cameras: list[Camera]
    """Those that registration needs: none unless an expert's camera has a baseline."""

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
    settings, source, used = rig.file.fusion, recording.name, rig.cameras_for(experts)
    by_camera, geometry = _read(rig, used, also, recording, truth, progress)
    indices, notes = [by_camera[camera] for camera in used], list(truth.notes)
    for camera, index in by_camera.items():
        remarks = index.finish(source, settings)
        notes += remarks if camera in used else []
        geometry.see(index.view)
    notes += _clock_notes(indices, settings)

    refs = _pace(indices, settings.max_skew_s)
    labels = _match_labels(truth, list(by_camera.values()), refs, settings.max_skew_s, notes)
    notes += truth.finish(labels.values())
    origin_ns = min(index.first_time_ns for index in indices)
    moments, spread_s = _moments(refs, indices, labels, origin_ns, settings)

    exact = len(by_camera) == len(rig.cameras) and not isinstance(recording, SampleRecording)
    views = [view for index in by_camera.values() for view, _ in index.views.most_common()]
    view = labelled_view(labels.values(), views, geometry, exact) or indices[0].view
    own = {name: [by_camera[camera] for camera in rig.cameras_of(name)] for name in experts}
    pairs = {name: _pair(name, own[name], view, geometry, source) for name in experts}
    return RecordingIndex(
        by_expert={name: _matched(own[name], source, settings) for name in experts},
        by_camera=by_camera,
        origin_ns=origin_ns,
        moments=moments,
        spread_s=spread_s,
        labels=truth,
        notes=notes,
        geometry=geometry,
        view=view,
        warped=[name for name, pair in pairs.items() if pair],
        depth_cameras=[
            c for c in by_camera if c.modality == "depth" and any_parallax(pairs.values())
        ],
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
    indices = {
        camera: CameraIndex(camera) for camera in (rig.reference_camera, *used, *depth, *also)
    }
    held = recording.kinds_for(list(rig.cameras.values()))
    kinds = {topic: kind for topic, kind in held.items() if kind not in IMAGE_KINDS} | truth.kinds

    def on_other(recorded: Recorded) -> None:
        if recorded.topic in truth.kinds:
            truth.on_message(recorded)
        else:
            update_geometry(geometry, recorded)

    messages = read_frames(
        recording, list(indices), progress, "reading", on_other=on_other, other_kinds=kinds
    )
    with ThreadPoolExecutor(1) as decoder:  # So that a second core is used.
        pending: deque[Future[None]] = deque()
        for frame in messages:
            pending.append(decoder.submit(indices[frame.camera].add, frame))
            if len(pending) > _BACKLOG:
                pending.popleft().result()
        for decoding in pending:
            decoding.result()
    return {c: index for c, index in indices.items() if c in used or index.refs}, geometry


def _moments(
    refs: Sequence[FrameRef],
    indices: Sequence[CameraIndex],
    labels: dict[int, Labels],
    origin_ns: int,
    settings: FusionSettings,
) -> tuple[list[Moment], float]:
    """And the longest that one camera's frame of a moment came after that moment."""
    moments, spread_s = [], 0.0
    for ref in refs:
        together = [near for index in indices if (near := index.nearest(ref.stamp_ns))]
        time_ns = _due_ns(ref, together, settings)
        moments.append(Moment(ref.stamp_ns, (time_ns - origin_ns) / 1e9, labels.get(ref.stamp_ns)))
        spread_s = max(spread_s, (max(near.time_ns for near in together) - time_ns) / 1e9)
    return sorted(moments, key=lambda moment: moment.time_s), spread_s


def _pair(
    expert: str, indices: Sequence[CameraIndex], view: View, geometry: Geometry, source: str
) -> CameraPair | None:
    try:
        require_one_view([index.view for index in indices], geometry)
        return geometry.relate(indices[0].view, view)
    except (GeometryError, MessageError) as error:
        raise FileError(
            f"{source}: '{expert}' cannot be registered into {view.topic}: {error}. "
            "Or go on without that expert"
        ) from error


def _clock_notes(indices: Sequence[CameraIndex], settings: FusionSettings) -> list[str]:
    lead, notes = indices[0], []
    times = [sorted((ref.time_ns, ref.stamp_ns) for ref in index.refs) for index in indices]
    for camera, own in zip((index.camera for index in indices[1:]), times[1:], strict=True):
        clocks = compare_clocks(own, times[0], camera.delay_s - lead.camera.delay_s)
        if warning := clocks.warning(camera, lead.camera, settings.max_skew_s):
            notes.append(f"{camera.topic}: {warning}.")
    return notes


def _due_ns(pace: FrameRef, together: Sequence[FrameRef], settings: FusionSettings) -> int:
    """When the moment's frame came in. If it was delayed, when a prompt camera's did."""
    limit_s = settings.overdue_s
    prompt_ns = [ref.time_ns for ref in together if 0 <= ref.age_s <= limit_s]
    return min(prompt_ns) if prompt_ns and pace.age_s > limit_s else pace.time_ns


def _pace(indices: Sequence[CameraIndex], skew_s: float) -> list[FrameRef]:
    """The reference camera's frames, and the next camera's wherever that one is silent."""
    refs, reach_s = list(indices[0].refs), skew_s
    for before, index in pairwise(indices):
        reach_s = max(reach_s, 0.75 * before.period_s)
        fillers = [ref for ref in index.refs if not _nearest(refs, ref.stamp_ns, reach_s)]
        refs = sorted(refs + fillers, key=lambda ref: ref.stamp_ns)
    return refs


def _match_labels(
    truth: GroundTruth,
    indices: Sequence[CameraIndex],
    refs: list[FrameRef],
    skew_s: float,
    notes: list[str],
) -> dict[int, Labels]:
    """By the stamp of the nearest moment. Of two labels for one moment, the nearer counts."""
    # Tools that export a bag's images often name them by the time of recording.
    stamps = {ref.time_ns: ref.stamp_ns for index in indices for ref in index.refs}
    stamps |= {ref.stamp_ns: ref.stamp_ns for index in indices for ref in index.refs}
    stamps |= {ref.header_ns: ref.stamp_ns for ref in indices[0].refs}
    near = [
        (_nearest(refs, stamps.get(stamp, stamp), skew_s), labels)
        for stamp, labels in truth.by_stamp.items()
    ]
    loose = [
        labels
        for ref, labels in near
        if ref and labels.stamp_ns not in stamps and abs(ref.stamp_ns - labels.stamp_ns) > 10**6
    ]
    if loose:
        notes.append(
            f"Labels with no image's exact stamp went to the nearest: {len(loose)}, such as "
            f"{loose[0].name or loose[0].stamp_ns}. Check that it is the one they were drawn on."
        )
    pairs = [(ref.stamp_ns, labels) for ref, labels in near if ref]
    matched = dict(sorted(pairs, key=lambda pair: -abs(pair[0] - pair[1].stamp_ns)))
    kept = set(matched.values())
    if strays := [labels for labels in truth.by_stamp.values() if labels not in kept]:
        if not matched:
            raise FileError(
                f"{strays[0].place}: no label has an image's stamp; the images' "
                f"header stamps run from {refs[0].stamp_ns} to {refs[-1].stamp_ns} nanoseconds"
            )
        notes.append(
            f"Labels with no image of their own within {skew_s:g} s were left out: "
            f"{len(strays)}, such as {strays[0].name or strays[0].stamp_ns}."
        )
    return matched
