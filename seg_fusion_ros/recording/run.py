"""Runs a rig's experts over a recording, as their nodes would. Replay and calibration use it."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from seg_fusion_ros.errors import FileError, MessageError, SetupError
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.camera_input import CameraFrame, StampMatcher, needed_info_topics
from seg_fusion_ros.experts.card import MAX_FINGERPRINTS, Card
from seg_fusion_ros.experts.pipeline import ExpertConfig, ExpertOutput, ExpertPipeline, Inference
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.registration import DepthImage, read_depth
from seg_fusion_ros.names import GROUND_TRUTH, IMAGE
from seg_fusion_ros.recording.bags import Bag
from seg_fusion_ros.recording.cache import DiskCache, open_cache
from seg_fusion_ros.recording.faults import Fault
from seg_fusion_ros.recording.frames import read_frames, update_geometry
from seg_fusion_ros.recording.index import RecordingIndex, index_recording
from seg_fusion_ros.recording.labels import GroundTruth
from seg_fusion_ros.recording.messages import Recorded
from seg_fusion_ros.recording.progress import Progress, silent
from seg_fusion_ros.recording.reader import FrameReader
from seg_fusion_ros.recording.sources import open_recording, rig_for
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.health import ImageLimits, Weight
from seg_fusion_ros.sensors.image import CameraImage, recognised

_FRAMES_AHEAD = 12


class OfflineExpert:
    """An expert whose network runs once for each distinct image."""

    def __init__(self, rig: Rig, name: str, cache: DiskCache) -> None:
        self.config, self.mapping = rig.config_of(name), rig.mapping_of(name)
        self.runs = 0
        self.needed_again: set[str] = set()
        """The fingerprints of the images whose tensors are worth keeping."""
        self._model = open_model(self.config.folder, self.card, self.config.placement)
        self._cache = cache

    @property
    def card(self) -> Card:
        return self.config.card

    def infer(self, images: Sequence[CameraImage], weight: Weight, sample: bool) -> Inference:
        prints = [image.fingerprint() if self.needed_again else "" for image in images]
        key = (self.config.name, sample, *prints, *(image.intrinsics for image in images))
        if key in self._cache:
            variance = self._cache.get((key, "variance")) if sample else None
            return Inference(self._cache.get(key), variance)
        self.runs += 1
        inference = self._model.infer(images, weight, sample)
        if prints[0] in self.needed_again:
            self._cache.put(key, inference.tensor)
            if inference.variance is not None:
                self._cache.put((key, "variance"), inference.variance)
        return inference


class Processed(NamedTuple):
    """What an expert did with one set of frames."""

    expert: str
    stamp_ns: int
    time_s: float
    """When the last of them came, since the recording's first image."""
    output: ExpertOutput | None
    problem: str = ""
    """Why they were dropped, if there is no output."""


class FrameEvent(NamedTuple):
    """One camera frame of the recording, and what came of it."""

    time_s: float
    depth: DepthImage | None
    """If registration needs it."""
    received: list[tuple[str, int, Future[Processed] | None]]
    """An expert, which of its cameras this is, and the result if the frame completes a set."""


@dataclass(frozen=True)
class Run(FrameReader):
    experts: dict[str, OfflineExpert]
    """The reference first."""
    only_learned_labels: bool = False
    """Whether experts were trained on every labelled frame. If on some, those have no labels."""

    def events(
        self,
        what: str,
        *,
        faults: Sequence[Fault] = (),
        sampled: Collection[str] = (),
        limits: ImageLimits | None = None,
        wanted: Collection[tuple[str, int]] | None = None,
    ) -> Iterator[FrameEvent]:
        """Each expert works on a thread of its own, some frames ahead of the caller.

        The `sampled` experts give their variance. `wanted` lists, by expert and stamp, the only
        frames that need a tensor. No engine then compares the cameras, so no scene counts as still.
        """
        with ExitStack() as stack:
            workers = []
            for expert in self.experts.values():
                workers.append(worker := _Worker(self, expert, faults, limits, wanted))
                worker.pipeline.sample_dropout = expert.config.name in sampled
                stack.callback(worker.thread.shutdown, cancel_futures=True)
            started: deque[FrameEvent] = deque()
            for event in self._start(workers, what, faults):
                started.append(event)
                if len(started) > _FRAMES_AHEAD:
                    yield started.popleft()
            yield from started

    def cameras_of(self, expert: str) -> tuple[Camera, ...]:
        return self.experts[expert].config.cameras

    def params(self, cards: Mapping[str, Card]) -> dict[str, ExpertParams]:
        return {name: self.rig.params_of(name, card) for name, card in cards.items()}

    def require_fresh_labels(self) -> None:
        self.require_labels("calibrating")
        if self.only_learned_labels:
            raise FileError(
                f"{self.recording.name}: experts were trained on all its labelled frames, which "
                "would make them overconfident; label others, as seg-fusion extract picks"
            )

    def require_labels(self, purpose: str, frames: int = 1) -> None:
        if (found := len(self.index.labelled)) < frames:
            topics = ""
            if isinstance(self.recording, Bag) and not found:
                topics = f" ({self.recording.lacking([GROUND_TRUTH], [IMAGE])})"
            raise FileError(
                f"{self.recording.name}: has {found} labelled frames; {purpose} needs {frames}. "
                f"Give labels with --labels or --labels-topic{topics}"
            )

    def _start(
        self, workers: Sequence["_Worker"], what: str, faults: Sequence[Fault]
    ) -> Iterator[FrameEvent]:
        def on_other(recorded: Recorded) -> None:
            for worker in workers:
                worker.on_geometry(recorded)

        depth_cameras, time_s = self.index.depth_cameras, 0.0
        cameras = list(dict.fromkeys([*self.rig.cameras_for(self.experts), *depth_cameras]))
        frames = read_frames(
            self.recording, cameras, self.progress, what, on_other=on_other, faults=faults
        )
        for frame in frames:
            time_s = max((frame.arrival_ns - self.index.origin_ns) / 1e9, time_s)
            depth = read_depth(frame) if frame.camera in depth_cameras else None
            readers = (worker for worker in workers if frame.camera in worker.config.cameras)
            yield FrameEvent(time_s, depth, [worker.on_frame(frame, time_s) for worker in readers])


class _Worker:
    """One expert node's part. It starts from the index's geometry, and follows CameraInfo."""

    def __init__(
        self,
        run: Run,
        expert: OfflineExpert,
        faults: Sequence[Fault],
        limits: ImageLimits | None,
        wanted: Collection[tuple[str, int]] | None,
    ) -> None:
        self.config: ExpertConfig = expert.config
        cameras, settings = self.config.cameras, run.rig.file.fusion
        self._geometry, self._wanted = deepcopy(run.index.geometry), wanted
        self._info_topics = needed_info_topics(cameras, self._geometry)
        self._matcher = StampMatcher[CameraFrame](
            len(cameras), settings.max_skew_s, settings.max_wait_s
        )
        self._faults = [fault for fault in faults if fault.affects(cameras)]
        self._recovering = False
        self._is_split = not isinstance(run.recording, Bag)
        self.pipeline = ExpertPipeline(
            self.config,
            expert,
            self._geometry,
            None if self._is_split or wanted is not None else "real",
            limits,
        )
        self.thread = ThreadPoolExecutor(1)

    def on_geometry(self, recorded: Recorded) -> None:
        if recorded.topic in self._info_topics:
            self.thread.submit(update_geometry, self._geometry, recorded)

    def on_frame(
        self, frame: CameraFrame, time_s: float
    ) -> tuple[str, int, Future[Processed] | None]:
        camera = self.config.cameras.index(frame.camera)
        frames = self._matcher.add(camera, frame.stamp_ns, frame, frame.arrival_ns / 1e9)
        result = self.thread.submit(self._process, frames, time_s) if frames else None
        return self.config.name, camera, result

    def _process(self, frames: Sequence[CameraFrame], time_s: float) -> Processed:
        """A split's frames show unrelated scenes, except that an injected fault lasts in time."""
        name, stamp_ns = self.config.name, frames[0].stamp_ns
        faulty = self._recovering or any(fault.is_on(round(time_s, 6)) for fault in self._faults)
        alone = self._is_split and not faulty
        process = self.pipeline.process_alone if alone else self.pipeline.process
        try:
            output = process(frames, infer=self._wanted is None or (name, stamp_ns) in self._wanted)
        except MessageError as error:
            return Processed(name, stamp_ns, time_s, None, str(error))
        self._recovering = faulty and not output.health.usable
        return Processed(name, stamp_ns, time_s, output)


@contextmanager
def open_run(
    rig: Rig,
    source: str,
    experts: Sequence[str] = (),
    labels: Path | str | None = None,
    progress: Progress = silent,
    labelled_only: bool = False,
) -> Iterator[Run]:
    """`labels` is a folder of images named by stamp, or a topic."""
    names, rig = rig.in_order(experts), rig_for(source, rig)
    cameras = rig.cameras_for(names)
    with open_cache() as cache, open_recording(source, rig, cameras, labelled_only) as recording:
        if labels is not None and not isinstance(recording, Bag):
            raise SetupError(f"{source}: a split has its own labels; --labels is for bags")
        on_topic = [labels] if isinstance(labels, str) else []
        if isinstance(recording, Bag) and (problem := recording.lacking(on_topic, [IMAGE])):
            raise FileError(problem)
        offline = {name: OfflineExpert(rig, name, cache) for name in names}  # Before the long pass.
        truth = GroundTruth(rig, source, cache, labels or GROUND_TRUTH)
        index = index_recording(rig, names, recording, truth, progress)
        for name, expert in offline.items():
            expert.needed_again |= index.by_expert[name].recurring()
        fresh = _without_learned_labels(index, {name: one.card for name, one in offline.items()})
        if only_learned := bool(index.labelled) and not fresh.labelled:
            index.notes.append("Experts were trained on these frames, which flatters every score.")
        index = index if only_learned else fresh
        yield Run(rig, recording, index, cache, progress, offline, only_learned)


def _learned_stamps(index: RecordingIndex, expert: str, card: Card) -> set[int]:
    """A full card lists only its lowest fingerprints, so of its own frames no higher is safe."""
    known = set(card.provenance.fingerprints or ())
    refs = {m.stamp_ns: index.by_expert[expert].nearest(m.stamp_ns) for m in index.labelled}
    prints = {stamp_ns: ref.fingerprint for stamp_ns, ref in refs.items() if ref}
    same = recognised((ref.fingerprint for ref in index.by_expert[expert].refs), known)
    learned = {stamp_ns for stamp_ns, one in prints.items() if one in same}
    if learned and len(known) == MAX_FINGERPRINTS:
        highest = max(known)
        learned |= {stamp_ns for stamp_ns, one in prints.items() if one > highest}
    return learned


def _without_learned_labels(index: RecordingIndex, cards: Mapping[str, Card]) -> RecordingIndex:
    learned = set[int]().union(*(_learned_stamps(index, n, card) for n, card in cards.items()))
    if not learned:
        return index
    moments = [replace(m, labels=None) if m.stamp_ns in learned else m for m in index.moments]
    note = f"Labelled frames that an expert was trained on were left out: {len(learned)}."
    return replace(index, moments=moments, notes=[*index.notes, note])
