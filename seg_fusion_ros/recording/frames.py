"""The one way through a recording: its camera frames, in the order in which they were received."""

from collections.abc import Callable, Iterator, Sequence

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.fusion.registration import DepthBuffer, read_depth
from seg_fusion_ros.names import CAMERA_INFO, TF_MESSAGE
from seg_fusion_ros.recording.faults import Fault, Injector
from seg_fusion_ros.recording.messages import Kinds, Recorded, Recording
from seg_fusion_ros.recording.progress import Progress, silent, tracked
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, View
from seg_fusion_ros.sensors.image import CameraImage
from seg_fusion_ros.sensors.warping import Depth

_NEARBY_NS = 10**9


def read_frames(
    recording: Recording,
    cameras: Sequence[Camera],
    progress: Progress = silent,
    what: str = "",
    *,
    on_other: Callable[[Recorded], None] = lambda _: None,
    other_kinds: Kinds | None = None,
    faults: Sequence[Fault] = (),
) -> Iterator[CameraFrame]:
    """`on_other` gets the cameras' CameraInfo, /tf_static and any `other_kinds` as they come."""
    kinds = {**recording.kinds_for(cameras), **(other_kinds or {})}
    messages = tracked(recording.messages(kinds), progress, what, recording.count(kinds))
    for recorded in Injector(faults).apply(messages):
        own = [camera for camera in cameras if camera.topic == recorded.topic]
        if not own:
            on_other(recorded)
        yield from (CameraFrame(camera, recorded.message, recorded.time_ns) for camera in own)


def update_geometry(geometry: Geometry, recorded: Recorded) -> None:
    if recorded.kind == CAMERA_INFO:
        geometry.on_info(recorded.topic, recorded.message)
    elif recorded.kind == TF_MESSAGE:
        geometry.on_transforms(recorded.message)


class Still:
    """The first frame of `camera` from `at_s` on, and the other cameras' nearest to it.

    It needs no index, so it reads a long recording only up to that moment.
    """

    def __init__(self, recording: Recording, rig: Rig, camera: Camera, at_s: float) -> None:
        self.images: dict[str, CameraImage] = {}
        self.views: dict[str, View] = {}
        self._frames: dict[str, CameraFrame] = {}
        self._geometry_messages: list[Recorded] = []
        first, nearby = self._read(recording, rig, camera, at_s)
        self._stamp_ns = first.stamp_ns
        for other in rig.cameras.values():
            by_skew_ns = {abs(f.stamp_ns - first.stamp_ns): f for f in nearby if f.camera == other}
            if by_skew_ns and min(by_skew_ns) <= 1e9 * rig.file.fusion.max_age_s:
                self._keep(by_skew_ns[min(by_skew_ns)], recording.name)
        if rig.reference_camera.name not in self.views:
            raise FileError(
                f"{recording.name}: has no frame of {rig.reference_camera.topic} near that of "
                f"{camera.topic}; choose another --at, or check the clocks with seg-fusion doctor"
            )

    def geometry(self, rig: Rig) -> Geometry:
        geometry = rig.geometry()
        for recorded in self._geometry_messages:
            update_geometry(geometry, recorded)
        for view in self.views.values():
            geometry.see(view)
        return geometry

    def depth(self, rig: Rig, without: str = "") -> Depth | None:
        """In relation to the reference, from a camera other than the one named."""
        depths = DepthBuffer(self.geometry(rig), rig.file.fusion.max_age_s)
        for name, frame in self._frames.items():
            if frame.camera.modality == "depth" and name != without and (one := read_depth(frame)):
                depths.add(one)
        return depths.at(self._stamp_ns, self.views[rig.reference_camera.name])

    def _read(
        self, recording: Recording, rig: Rig, camera: Camera, at_s: float
    ) -> tuple[CameraFrame, list[CameraFrame]]:
        """That first frame, and all that came within a second of it."""
        infos: dict[str, Recorded] = {}

        def on_geometry(recorded: Recorded) -> None:
            if recorded.kind == CAMERA_INFO:
                infos[recorded.topic] = recorded
            else:
                self._geometry_messages.append(recorded)

        first, origin_ns, nearby = None, None, list[CameraFrame]()
        for frame in read_frames(recording, list(rig.cameras.values()), on_other=on_geometry):
            origin_ns = frame.arrival_ns if origin_ns is None else origin_ns
            if (
                first is None
                and frame.camera == camera
                and frame.arrival_ns - origin_ns >= 1e9 * at_s
            ):
                first = frame
            if first is None:
                nearby = [old for old in nearby if frame.arrival_ns - old.arrival_ns <= _NEARBY_NS]
            elif frame.arrival_ns - first.arrival_ns > _NEARBY_NS:
                break
            nearby.append(frame)
        self._geometry_messages += infos.values()
        if first is None:
            raise FileError(f"{recording.name}: has no frame of {camera.topic} from {at_s:g} s on")
        return first, nearby

    def _keep(self, frame: CameraFrame, source: str) -> None:
        camera = frame.camera
        try:
            image = self.images[camera.name] = camera.decode(frame.message)
        except MessageError as error:
            raise FileError(f"{source}: {camera.topic}: {error}") from error
        self._frames[camera.name] = frame
        self.views[camera.name] = View(camera.topic, image.size, frame.frame_id)
