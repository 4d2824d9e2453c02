"""One moment of a recording, as each camera saw it."""

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.fusion.registration import DepthBuffer, read_depth
from seg_fusion_ros.names import CAMERA_INFO, TF_MESSAGE
from seg_fusion_ros.recording.messages import Recorded, Recording
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, View
from seg_fusion_ros.sensors.image import CameraImage
from seg_fusion_ros.sensors.warping import Depth

_READ_ON_S = 1.0


class Still:
    """The first frame of `camera` from `at_s` on, and the other cameras' nearest to it."""

    def __init__(self, recording: Recording, rig: Rig, camera: Camera, at_s: float) -> None:
        self._heard: list[Recorded] = []
        self._frames: dict[str, Recorded] = {}
        self.images: dict[str, CameraImage] = {}
        self.views: dict[str, View] = {}
        nearby = self._read(recording, rig, camera, at_s)
        self._stamp_ns = _stamp_ns(camera, nearby[camera.topic][0])
        for other in rig.cameras.values():
            if frames := nearby.get(other.topic):
                by_skew_ns = {abs(_stamp_ns(other, f) - self._stamp_ns): f for f in frames}
                if min(by_skew_ns) <= 1e9 * rig.file.fusion.max_age_s:
                    self._keep(other, by_skew_ns[min(by_skew_ns)], recording.name)
        if rig.reference_camera.name not in self.views:
            raise FileError(
                f"{recording.name}: has no frame of {rig.reference_camera.topic} near that of "
                f"{camera.topic}; choose another --at, or check the clocks with seg-fusion doctor"
            )

    def geometry(self, rig: Rig) -> Geometry:
        geometry = rig.geometry()
        for recorded in self._heard:
            if recorded.kind == CAMERA_INFO:
                geometry.on_info(recorded.topic, recorded.message)
            else:
                geometry.on_transforms(recorded.message)
        for view in self.views.values():
            geometry.see(view)
        return geometry

    def depth(self, rig: Rig, without: str = "") -> Depth | None:
        """In relation to the reference, from a camera other than the one named."""
        depths = DepthBuffer(self.geometry(rig), rig.file.fusion.max_age_s)
        for name, frame in self._frames.items():
            serves = (camera := rig.cameras[name]).modality == "depth" and name != without
            if serves and (shot := read_depth(camera, frame.message, frame.time_ns)):
                depths.add(shot)
        return depths.at(self._stamp_ns, self.views[rig.reference_camera.name])

    def _read(
        self, recording: Recording, rig: Rig, camera: Camera, at_s: float
    ) -> dict[str, list[Recorded]]:
        nearby: dict[str, list[Recorded]] = {}
        infos: dict[str, Recorded] = {}
        origin_ns = None
        for recorded in recording.messages(recording.kinds_for(list(rig.cameras.values()))):
            if recorded.kind == TF_MESSAGE:
                self._heard.append(recorded)
            elif recorded.kind == CAMERA_INFO:
                infos[recorded.topic] = recorded
            else:
                origin_ns = recorded.time_ns if origin_ns is None else origin_ns
                since_s = (recorded.time_ns - origin_ns) / 1e9 - at_s
                frames = nearby.setdefault(recorded.topic, [])
                if since_s >= (0 if recorded.topic == camera.topic else -_READ_ON_S):
                    frames.append(recorded)
                own = nearby.get(camera.topic)
                if own and recorded.time_ns - own[0].time_ns > 1e9 * _READ_ON_S:
                    break
                while frames and recorded.time_ns - frames[0].time_ns > 2e9 * _READ_ON_S:
                    del frames[0]
        self._heard += infos.values()
        if not nearby.get(camera.topic):
            raise FileError(f"{recording.name}: has no frame of {camera.topic} from {at_s:g} s on")
        return nearby

    def _keep(self, camera: Camera, frame: Recorded, source: str) -> None:
        try:
            image = self.images[camera.name] = camera.decode(frame.message)
        except MessageError as error:
            raise FileError(f"{source}: {camera.topic}: {error}") from error
        self._frames[camera.name] = frame
        self.views[camera.name] = View(camera.topic, image.size, frame.message.header.frame_id)


def _stamp_ns(camera: Camera, frame: Recorded) -> int:
    return camera.stamp_ns(frame.message, frame.time_ns)
