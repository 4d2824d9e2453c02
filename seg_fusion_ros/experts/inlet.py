"""From camera messages to the pictures that an expert reads. The node and replay both use it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.intake import Intake
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.picture import Picture


class Frame(NamedTuple):
    message: Any
    stamp_ns: int
    """After the rig's corrections."""

    @property
    def frame_id(self) -> str:
        return str(self.message.header.frame_id)


class Inlet:
    def __init__(
        self, cameras: Sequence[Camera], geometry: Geometry, max_skew_s: float, max_wait_s: float
    ) -> None:
        self.cameras, self.geometry = cameras, geometry
        self._intake: Intake[Frame] = Intake(len(cameras), max_skew_s, max_wait_s)

    def info_topics(self) -> set[str]:
        """Depth needs its lens, and several cameras need theirs compared."""
        needy = [c for c in self.cameras if c.modality == "depth" or len(self.cameras) > 1]
        shown = (self.geometry.cameras.get(camera.aligned_with or "") for camera in needy)
        return {camera.info_topic for camera in (*needy, *shown) if camera}

    def add(self, camera: int, message: Any, arrival_ns: int, now_s: float) -> list[Frame] | None:
        """One frame per camera, if this message completes a set."""
        frame = Frame(message, self.cameras[camera].stamp_ns(message, arrival_ns))
        return self._intake.add(camera, frame.stamp_ns, frame, now_s)

    def pictures(self, frames: Sequence[Frame]) -> list[Picture]:
        pictures, views = [], []
        for camera, frame in zip(self.cameras, frames, strict=True):
            picture = camera.decode(frame.message)
            views.append(View(camera.topic, picture.size, frame.frame_id))
            self.geometry.see(views[-1])
            if camera.modality == "depth" and (lens := self.geometry.known_lens(views[-1])):
                picture = replace(picture, intrinsics=lens)
            pictures.append(picture)
        require_one_view(views, self.geometry)
        return pictures


def require_one_view(views: Sequence[View], geometry: Geometry) -> None:
    """A network that reads several cameras pairs them pixel by pixel."""
    for view in views[1:]:
        try:
            same = geometry.relate(view, views[0]) is None
        except GeometryError:
            same = False
        if not same:
            raise MessageError(
                f"one network reads {views[0].topic} and {view.topic}, whose views are not known "
                "to be the same; publish them registered and give cameras."
                f"{geometry.name_of(view.topic)} aligned_with: {geometry.name_of(views[0].topic)}, "
                "or use one expert per camera"
            )
