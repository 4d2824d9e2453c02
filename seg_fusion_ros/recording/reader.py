"""A recording opened for a rig: its index, its frames, and the way between its cameras' views."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.camera_input import CameraFrame, require_one_view
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.experts.pipeline import ExpertConfig, ExpertPipeline, Segmenter
from seg_fusion_ros.fusion.registration import DepthBuffer, DepthImage, Registration, read_depth
from seg_fusion_ros.recording.cache import DiskCache, open_cache
from seg_fusion_ros.recording.frames import read_frames
from seg_fusion_ros.recording.index import FrameRef, RecordingIndex, index_recording
from seg_fusion_ros.recording.labels import GroundTruth
from seg_fusion_ros.recording.messages import Recording, loss_notes
from seg_fusion_ros.recording.progress import Progress
from seg_fusion_ros.recording.sources import open_recording, rig_for
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import GeometryError, View
from seg_fusion_ros.sensors.image import CameraImage

Item = TypeVar("Item")
Refs = Mapping[Camera, FrameRef]
"""One moment's frames. The first camera's stamp is the moment's."""


@dataclass(frozen=True)
class Snapshot:
    """One moment, as its cameras and the depth cameras saw it."""

    refs: Refs
    frames: dict[Camera, CameraFrame]
    images: dict[Camera, CameraImage]
    depths: list[DepthImage]

    @property
    def stamp_ns(self) -> int:
        return next(iter(self.refs.values())).stamp_ns

    def frames_of(self, cameras: Sequence[Camera]) -> list[CameraFrame]:
        return [self.frames[camera] for camera in cameras]


@dataclass(frozen=True)
class FrameReader:
    rig: Rig
    recording: Recording
    index: RecordingIndex
    cache: DiskCache
    progress: Progress

    @property
    def notes(self) -> list[str]:
        """What a user should know of the recording."""
        return [*loss_notes(self.recording), *self.index.notes]

    def view_of(self, camera: Camera) -> View:
        return self.index.by_camera[camera].view

    def require_one_view(self, cameras: Sequence[Camera]) -> None:
        require_one_view([self.view_of(camera) for camera in cameras], self.index.geometry)

    def pipeline(self, config: ExpertConfig, model: Segmenter) -> ExpertPipeline:
        """For the frames of snapshots. One odd frame does not change what the index knows."""
        self.require_one_view(config.cameras)
        return ExpertPipeline(config, model, deepcopy(self.index.geometry), aligned=True)

    def registration(
        self, sources: Sequence[View], target: View, stamp_ns: int, depths: Sequence[DepthImage]
    ) -> Registration:
        settings = self.rig.file.fusion
        buffer = DepthBuffer(self.index.geometry, settings.max_age_s)
        for image in depths:
            buffer.add(image)
        try:
            return Registration.of(sources, target, stamp_ns, buffer, settings.plane_distance_m)
        except GeometryError as error:
            raise FileError(f"{self.recording.name}: {error}") from error

    def refs_at(self, stamp_ns: int, cameras: Sequence[Camera]) -> dict[Camera, FrameRef]:
        """Of those cameras that have a frame of this moment."""
        skew_s = self.rig.file.fusion.max_skew_s
        found = {c: self.index.by_camera[c].nearest(stamp_ns, skew_s) for c in cameras}
        return {camera: ref for camera, ref in found.items() if ref}

    def depth_refs_at(self, stamp_ns: int) -> dict[Camera, FrameRef]:
        depth = (own for camera, own in self.index.by_camera.items() if camera.modality == "depth")
        return {own.camera: ref for own in depth if (ref := own.nearest(stamp_ns))}

    def shared_moments(self, cameras: Sequence[Camera]) -> list[Refs]:
        """Those that all these cameras have. The slowest sets them, for the least skew."""
        slowest = max((self.index.by_camera[c] for c in cameras), key=lambda own: own.period_s)
        sets = (self.refs_at(ref.stamp_ns, cameras) for ref in slowest.refs)
        whole = {refs[cameras[0]].stamp_ns: refs for refs in sets if len(refs) == len(cameras)}
        if not whole:
            raise FileError(
                f"{self.recording.name}: no frames on {' and '.join(c.topic for c in cameras)} "
                "match in time; seg-fusion doctor --source measures their time_offset_s"
            )
        return list(whole.values())

    def snapshots(self, moments: Sequence[Refs], what: str) -> Iterator[Snapshot]:
        """Each as soon as its last frame is read, so that few images are held at a time."""
        wanted: defaultdict[tuple[Camera, int], list[int]] = defaultdict(list)
        unfinished: dict[int, tuple[Snapshot, int]] = {}
        for number, refs in enumerate(moments):
            snapshot = Snapshot(refs, {}, {}, [])
            needed = {**self.depth_refs_at(snapshot.stamp_ns), **refs}
            unfinished[number] = snapshot, len(needed)
            for camera, ref in needed.items():
                wanted[camera, ref.stamp_ns].append(number)
        cameras = list({camera for camera, _ in wanted})
        for frame in read_frames(self.recording, cameras, self.progress, what):
            if (key := (frame.camera, frame.stamp_ns)) not in wanted:
                continue
            try:
                image, depth = self._decode(frame)
            except MessageError:
                continue  # A whole frame with this stamp is still to come.
            for number in wanted.pop(key):
                snapshot, count = unfinished[number]
                snapshot.frames[frame.camera], snapshot.images[frame.camera] = frame, image
                snapshot.depths.extend([depth] if depth else [])
                if len(snapshot.frames) == count:
                    yield unfinished.pop(number)[0]

    def _decode(self, frame: CameraFrame) -> tuple[CameraImage, DepthImage | None]:
        image = frame.camera.decode(frame.message)
        if image.modality != "depth":
            return image, None
        lens = self.index.geometry.known_lens(self.view_of(frame.camera))
        return replace(image, intrinsics=lens), read_depth(frame)


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


@contextmanager
def open_cameras(
    rig: Rig,
    source: str,
    cameras: Sequence[Camera],
    classes: Sequence[SemanticClass],
    labels: Path | str | None,
    progress: Progress,
) -> Iterator[FrameReader]:
    """For cameras that need have no experts. The rig's others are read if they are there.

    `labels` is a folder or zip of images named by stamp, a topic, or None to read none.
    """
    names = list(dict.fromkeys(camera.name for camera in cameras))
    rig = rig_for(source, rig).without_models(names, classes)
    with open_cache() as cache, open_recording(source, rig, rig.cameras_for(names)) as recording:
        truth = GroundTruth(rig, source, cache, labels)
        index = index_recording(rig, names, recording, truth, progress, list(rig.cameras.values()))
        yield FrameReader(rig, recording, index, cache, progress)
