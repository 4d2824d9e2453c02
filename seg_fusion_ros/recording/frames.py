"""Chosen moments of a recording, with every camera's image and the way between their views."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.camera_input import require_one_view
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.fusion.registration import DepthBuffer, Registration, read_depth
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.cache import DiskCache, open_cache
from seg_fusion_ros.recording.index import FrameRef, RecordingIndex, index_recording, nearest_shot
from seg_fusion_ros.recording.labels import GroundTruth
from seg_fusion_ros.recording.messages import Recording, loss_notes
from seg_fusion_ros.recording.progress import Progress, tracked
from seg_fusion_ros.recording.sources import open_recording, rig_for
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import GeometryError, View, any_parallax
from seg_fusion_ros.sensors.image import CameraImage, Size, resize_nearest, size_of

Item = TypeVar("Item")
Shots = Mapping[Camera, FrameRef]
"""One moment's frames. The first camera's stamp is the moment's."""


@dataclass(frozen=True)
class Snapshot:
    shots: Shots
    images: Mapping[Camera, CameraImage]
    depths: DepthBuffer

    @property
    def stamp_ns(self) -> int:
        return next(iter(self.shots.values())).stamp_ns


@dataclass(frozen=True)
class Footage:
    rig: Rig
    recording: Recording
    index_recording: RecordingIndex
    cache: DiskCache
    progress: Progress

    @property
    def remarks(self) -> list[str]:
        return [*loss_notes(self.recording), *self.survey.notes]

    def view_of(self, camera: Camera) -> View:
        return self.survey.every_camera[camera].view

    def require_one_view(self, cameras: Sequence[Camera]) -> None:
        require_one_view([self.view_of(camera) for camera in cameras], self.survey.geometry)

    def can_register(self, camera: Camera, target: View) -> bool:
        try:
            self.survey.geometry.relate(self.view_of(camera), target)
        except GeometryError:
            return False
        return True

    def shots_at(self, stamp_ns: int, cameras: Sequence[Camera]) -> dict[Camera, FrameRef]:
        """Of those cameras that have a frame of this moment."""
        feeds, skew_s = self.survey.every_camera, self.rig.file.fusion.max_skew_s
        found = ((c, nearest_shot(feeds[c].shots, stamp_ns, skew_s)) for c in cameras)
        return {camera: shot for camera, shot in found if shot}

    def together(self, cameras: Sequence[Camera]) -> list[Shots]:
        """The moments that all these cameras have. The slowest sets them, for the least skew."""
        slowest = max((self.survey.every_camera[c] for c in cameras), key=lambda f: f.period_s)
        sets = (self.shots_at(shot.stamp_ns, cameras) for shot in slowest.shots)
        whole = {shots[cameras[0]].stamp_ns: shots for shots in sets if len(shots) == len(cameras)}
        if not whole:
            raise FileError(
                f"{self.recording.name}: no frames on {' and '.join(c.topic for c in cameras)} "
                "match in time; seg-fusion doctor --source measures their time_offset_s"
            )
        return list(whole.values())

    def snapshots(self, moments: Sequence[Shots], what: str) -> Iterator[Snapshot]:
        """Each as soon as its last frame is read, so that few images are held at a time."""
        depth_cameras = [c for c in self.survey.every_camera if c.modality == "depth"]
        waiting: defaultdict[tuple[Camera, int], list[int]] = defaultdict(list)
        missing: list[int] = []
        for number, shots in enumerate(moments):
            stamp_ns = next(iter(shots.values())).stamp_ns
            feeds = ((camera, self.survey.every_camera[camera]) for camera in depth_cameras)
            needed = {c: shot for c, feed in feeds if (shot := feed.nearest(stamp_ns))} | {**shots}
            missing.append(len(needed))
            for camera, shot in needed.items():
                waiting[camera, shot.stamp_ns].append(number)
        cameras = list({camera for camera, _ in waiting})
        kinds, geometry = self.recording.kinds_for(cameras), self.survey.geometry
        images: defaultdict[int, dict[Camera, CameraImage]] = defaultdict(dict)
        depths: defaultdict[int, DepthBuffer] = defaultdict(
            lambda: DepthBuffer(geometry, self.rig.file.fusion.max_age_s)
        )
        messages = self.recording.messages(kinds)
        for recorded in tracked(messages, self.progress, what, self.recording.count(kinds)):
            for camera in (camera for camera in cameras if camera.topic == recorded.topic):
                if (
                    key := (camera, camera.stamp_ns(recorded.message, recorded.time_ns))
                ) not in waiting:
                    continue
                try:
                    image, depth = camera.decode(recorded.message), None
                except MessageError:
                    continue  # A whole frame with this stamp is still to come.
                if camera.modality == "depth":
                    image = replace(image, intrinsics=geometry.known_lens(self.view_of(camera)))
                    depth = read_depth(camera, recorded.message, recorded.time_ns)
                for number in waiting.pop(key):
                    images[number][camera], missing[number] = image, missing[number] - 1
                    own = depths[number]
                    if depth:
                        own.add(depth)
                    if not missing[number]:
                        yield Snapshot(moments[number], images.pop(number), depths.pop(number))

    def registration(self, seen: Snapshot, sources: Sequence[View], target: View) -> Registration:
        try:
            pairs = tuple(self.survey.geometry.relate(source, target) for source in sources)
        except GeometryError as error:
            raise FileError(f"{self.recording.name}: {error}") from error
        depth = seen.depths.at(seen.stamp_ns, target) if any_parallax(pairs) else None
        return Registration(pairs, depth, self.rig.file.fusion.plane_distance_m)

    def carried(
        self, seen: Snapshot, labels: NDArray[np.uint8], source: View, target: View, size: Size
    ) -> NDArray[np.uint8]:
        """Labels of one view in another, at this size. What the first does not see is ignored."""
        if (places := self.registration(seen, [source], target).places(0, size)) is None:
            return resize_nearest(labels, size)
        x, y = (
            np.clip(np.nan_to_num(plane) * side, 0, side - 1).astype(np.intp)
            for plane, side in zip(places, size_of(labels), strict=True)
        )
        return np.where(np.isnan(places[0]), np.uint8(UNKNOWN), labels[y, x])


def evenly(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


@contextmanager
def open_footage(
    source: str,
    rig: Rig,
    cameras: Sequence[Camera],
    classes: Sequence[SemanticClass],
    labels: Path | str | None,
    progress: Progress,
) -> Iterator[Footage]:
    """These cameras must be in it. The rig's others are read if they are."""
    names = list(dict.fromkeys(camera.name for camera in cameras))
    rig = rig_for(source, rig).without_models(names, classes)
    needed = [rig.cameras[name] for name in names]
    with open_cache() as cache, open_recording(source, rig, needed) as recording:
        truth = GroundTruth(rig, source, cache, labels)
        found = index_recording(rig, names, recording, truth, progress, list(rig.cameras.values()))
        yield Footage(rig, recording, found, cache, progress)
