"""A rig and a recording, opened together."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.camera_input import CameraInput, CameraMessage
from seg_fusion_ros.experts.card import MAX_FINGERPRINTS, Card
from seg_fusion_ros.experts.model import Inference
from seg_fusion_ros.fusion.registration import DepthImage, read_depth
from seg_fusion_ros.fusion.rules import ExpertParams
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.names import GROUND_TRUTH, IMAGE
from seg_fusion_ros.recording.bags import Bag
from seg_fusion_ros.recording.cache import DiskCache, open_cache
from seg_fusion_ros.recording.index import RecordingIndex, index_recording
from seg_fusion_ros.recording.labels import GroundTruth
from seg_fusion_ros.recording.messages import Recorded, Recording
from seg_fusion_ros.recording.progress import Progress, silent, tracked
from seg_fusion_ros.recording.sources import open_recording, rig_for
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry
from seg_fusion_ros.sensors.health import Weight
from seg_fusion_ros.sensors.image import CameraImage, recognised


class Reader(CameraInput):
    def __init__(
        self, cameras: Sequence[Camera], geometry: Geometry, settings: FusionSettings
    ) -> None:
        """It starts from the survey's geometry, and follows its own cameras' CameraInfo."""
        super().__init__(cameras, deepcopy(geometry), settings.max_skew_s, settings.max_wait_s)
        self._info_topics = self.info_topics()

    def hear(self, recorded: Recorded) -> tuple[int | None, list[CameraMessage] | None]:
        """Which camera's image this is, and the set of frames that it completes."""
        if recorded.topic in self._info_topics:
            self.geometry.on_info(recorded.topic, recorded.message)
        for number, camera in enumerate(self.cameras):
            if recorded.topic == camera.topic:
                time_ns = recorded.time_ns
                return number, self.add(number, recorded.message, time_ns, time_ns / 1e9)
        return None, None


class Network:
    """An expert's live pipeline, run once for each distinct image."""

    def __init__(self, rig: Rig, name: str, cache: DiskCache) -> None:
        self.card, self.mapping = rig.card_of(name), rig.mapping_of(name)
        self.runs = 0
        self.needed_again: set[str] = set()
        """The fingerprints of the images whose tensors are worth keeping."""
        self._expert = open_model(rig.folder_of(name), self.card, rig.placement_of(name))
        self._name, self._cache = name, cache

    def infer(
        self, images: Sequence[CameraImage], weight: Weight, sample: bool = False
    ) -> Inference:
        prints = [image.fingerprint() if self.needed_again else "" for image in images]
        key = (self._name, sample, *prints, *(image.intrinsics for image in images))
        if key in self._cache:
            variance = self._cache.get((key, "variance")).view(np.float32) if sample else None
            return Inference(self._cache.get(key), variance)
        self.runs += 1
        inference = self._expert.infer(images, weight, sample)
        if prints[0] in self.needed_again:
            self._cache.put(key, inference.tensor)
            if inference.variance is not None:
                as_bytes = np.ascontiguousarray(inference.variance).view(np.uint8)
                self._cache.put((key, "variance"), as_bytes)
        return inference


@dataclass(frozen=True)
class Run:
    rig: Rig
    recording: Recording
    index_recording: RecordingIndex
    networks: dict[str, Network]
    """By expert, the reference first."""
    cache: DiskCache
    progress: Progress
    only_learned_labels: bool = False
    """Whether experts were trained on every labelled frame. If on some, those have no labels."""

    @property
    def has_unrelated_frames(self) -> bool:
        """A split's are stills of different scenes."""
        return not isinstance(self.recording, Bag)

    def camera_messages(self, what: str) -> Iterator[Recorded]:
        depth_cameras = [feed.camera for feed in self.survey.depths]
        kinds = self.recording.kinds_for([*self.rig.cameras_for(self.networks), *depth_cameras])
        return tracked(
            self.recording.messages(kinds), self.progress, what, self.recording.count(kinds)
        )

    def reader(self, expert: str) -> Reader:
        return Reader(self.survey.cameras_of(expert), self.survey.geometry, self.rig.file.fusion)

    def depth_in(self, recorded: Recorded) -> DepthImage | None:
        """If this is an image that registration needs."""
        for feed in self.survey.depths:
            if recorded.topic == feed.camera.topic:
                return read_depth(feed.camera, recorded.message, recorded.time_ns)
        return None

    def topics_of(self, expert: str) -> tuple[str, ...]:
        return tuple(camera.topic for camera in self.survey.cameras_of(expert))

    def voters(self, cards: Mapping[str, Card]) -> dict[str, ExpertParams]:
        return {
            name: ExpertParams.of(name, card, self.networks[name].mapping, self.topics_of(name))
            for name, card in cards.items()
        }

    def require_fresh_labels(self) -> None:
        self.require_labels("calibrating")
        if self.only_learned_labels:
            raise FileError(
                f"{self.recording.name}: experts were trained on all its labelled frames, which "
                "would make them overconfident; label others, as seg-fusion extract picks"
            )

    def require_labels(self, purpose: str, frames: int = 1) -> None:
        if (found := len(self.survey.labelled)) < frames:
            topics = ""
            if isinstance(self.recording, Bag) and not found:
                topics = f" ({self.recording.lacking([GROUND_TRUTH], [IMAGE])})"
            raise FileError(
                f"{self.recording.name}: has {found} labelled frames; {purpose} needs {frames}. "
                f"Give labels with --labels or --labels-topic{topics}"
            )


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
        networks = {name: Network(rig, name, cache) for name in names}
        found = index_recording(
            rig, names, recording, GroundTruth(rig, source, cache, labels or GROUND_TRUTH), progress
        )
        for name, network in networks.items():
            network.needed_again |= found.feeds[name].recurring()
        fresh = _without_learned_labels(found, {n: one.card for n, one in networks.items()})
        only_learned = bool(found.labelled) and not fresh.labelled
        if only_learned:
            found.notes.append("Experts were trained on these frames, which flatters every score.")
        yield Run(
            rig,
            recording,
            found if only_learned else fresh,
            networks,
            cache,
            progress,
            only_learned,
        )


def _learned_stamps(found: RecordingIndex, expert: str, card: Card) -> set[int]:
    """A full card lists only its lowest fingerprints, so of its own frames no higher is safe."""
    known = set(card.provenance.fingerprints or ())
    shots = {m.stamp_ns: found.feeds[expert].nearest(m.stamp_ns) for m in found.labelled}
    prints = {stamp_ns: shot.fingerprint for stamp_ns, shot in shots.items() if shot}
    same = recognised((shot.fingerprint for shot in found.feeds[expert].shots), known)
    learned = {stamp_ns for stamp_ns, one in prints.items() if one in same}
    if learned and len(known) == MAX_FINGERPRINTS:
        highest = max(known)
        learned |= {stamp_ns for stamp_ns, one in prints.items() if one > highest}
    return learned


def _without_learned_labels(found: RecordingIndex, cards: Mapping[str, Card]) -> RecordingIndex:
    learned = set[int]().union(*(_learned_stamps(found, n, card) for n, card in cards.items()))
    if not learned:
        return found
    moments = [replace(m, labels=None) if m.stamp_ns in learned else m for m in found.moments]
    note = f"Labelled frames that an expert was trained on were left out: {len(learned)}."
    return replace(found, moments=moments, notes=[*found.notes, note])
