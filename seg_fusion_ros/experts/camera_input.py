"""From camera messages to the images that an expert reads, matched by their stamps."""

import statistics
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.image import CameraImage

Item = TypeVar("Item")

_WAITING = 16
_HALF_PERIOD = 0.55  # Just over half, since stamps jitter.


class StampMatcher(Generic[Item]):
    """Each frame is used at most once, so the sets come at the slowest camera's rate."""

    def __init__(self, cameras: int, max_skew_s: float, max_wait_s: float) -> None:
        self._max_skew_s, self._max_wait_s = max_skew_s, max_wait_s
        self._stamps_ns: list[deque[int]] = [deque(maxlen=9) for _ in range(cameras)]
        self._waiting: list[deque[tuple[int, float, Item]]] = [
            deque(maxlen=_WAITING) for _ in range(cameras)
        ]

    def add(self, camera: int, stamp_ns: int, frame: Item, now_s: float) -> list[Item] | None:
        """One frame per camera, if this one completes a set."""
        self._stamps_ns[camera].append(stamp_ns)
        self._waiting[camera].append((stamp_ns, now_s, frame))
        places, tolerance_ns = [], 1e9 * self._tolerance_s()
        for own, waiting in enumerate(self._waiting):
            # A camera that falls behind must not drag the labels along: others can take over.
            while waiting and now_s - waiting[0][1] > self._max_wait_s:
                waiting.popleft()
            skews_ns = [abs(entry[0] - stamp_ns) for entry in waiting]
            if not waiting or min(skews_ns) > tolerance_ns:
                return None
            places.append(len(waiting) - 1 if own == camera else skews_ns.index(min(skews_ns)))
        return [
            [waiting.popleft() for _ in range(place + 1)][-1][2]
            for waiting, place in zip(self._waiting, places, strict=True)
        ]

    def _tolerance_s(self) -> float:
        """Within half a period, or one lost frame would pair each later one with its neighbour."""
        steps_ns = ([b - a for a, b in pairwise(own) if b > a] for own in self._stamps_ns)
        periods_s = [statistics.median_low(steps) / 1e9 for steps in steps_ns if steps]
        return min([self._max_skew_s, *(_HALF_PERIOD * period_s for period_s in periods_s)])


class CameraMessage(NamedTuple):
    message: Any
    stamp_ns: int
    """After the rig's corrections."""

    @property
    def frame_id(self) -> str:
        return str(self.message.header.frame_id)


class CameraInput:
    def __init__(
        self, cameras: Sequence[Camera], geometry: Geometry, max_skew_s: float, max_wait_s: float
    ) -> None:
        self.cameras, self.geometry = cameras, geometry
        self._intake: StampMatcher[CameraMessage] = StampMatcher(
            len(cameras), max_skew_s, max_wait_s
        )

    def info_topics(self) -> set[str]:
        """Depth needs its lens, and several cameras need theirs compared."""
        needy = [c for c in self.cameras if c.modality == "depth" or len(self.cameras) > 1]
        shown = (self.geometry.cameras.get(camera.aligned_with or "") for camera in needy)
        return {camera.info_topic for camera in (*needy, *shown) if camera}

    def add(
        self, camera: int, message: Any, arrival_ns: int, now_s: float
    ) -> list[CameraMessage] | None:
        """One frame per camera, if this message completes a set."""
        frame = CameraMessage(message, self.cameras[camera].stamp_ns(message, arrival_ns))
        return self._intake.add(camera, frame.stamp_ns, frame, now_s)

    def images(self, frames: Sequence[CameraMessage]) -> list[CameraImage]:
        images, views = [], []
        for camera, frame in zip(self.cameras, frames, strict=True):
            image = camera.decode(frame.message)
            views.append(View(camera.topic, image.size, frame.frame_id))
            self.geometry.see(views[-1])
            if camera.modality == "depth" and (lens := self.geometry.known_lens(views[-1])):
                image = replace(image, intrinsics=lens)
            images.append(image)
        require_one_view(views, self.geometry)
        return images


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
