"""What an expert takes from its cameras: their frames, matched by stamp, and their geometry."""

from collections import deque
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.timing import period_of

Item = TypeVar("Item")

_MAX_WAITING, _STAMPS_KEPT = 16, 10
_HALF_PERIOD = 0.55  # Just over half, since stamps jitter.


class CameraFrame(NamedTuple):
    """One image message, not yet decoded."""

    camera: Camera
    message: Any
    arrival_ns: int

    @property
    def stamp_ns(self) -> int:
        """After the rig's corrections."""
        return self.camera.stamp_ns(self.message, self.arrival_ns)

    @property
    def frame_id(self) -> str:
        return str(self.message.header.frame_id)


class _Waiting(NamedTuple):
    stamp_ns: int
    arrival_s: float
    item: Any


class StampMatcher(Generic[Item]):
    """Groups one frame of each camera. Each is used once, so sets come at the slowest's rate."""

    def __init__(self, cameras: int, max_skew_s: float, max_wait_s: float) -> None:
        self._max_skew_s, self._max_wait_s = max_skew_s, max_wait_s
        self._stamps_ns = [deque[int](maxlen=_STAMPS_KEPT) for _ in range(cameras)]
        self._queues = [deque[_Waiting](maxlen=_MAX_WAITING) for _ in range(cameras)]

    def add(self, camera: int, stamp_ns: int, item: Item, now_s: float) -> list[Item] | None:
        """One item per camera, if this one completes a set."""
        self._stamps_ns[camera].append(stamp_ns)
        self._queues[camera].append(_Waiting(stamp_ns, now_s, item))
        positions, tolerance_ns = [], self._tolerance_ns()
        for own, queue in enumerate(self._queues):
            # A camera that falls behind must not delay the labels: other experts can take over.
            while queue and now_s - queue[0].arrival_s > self._max_wait_s:
                queue.popleft()
            skews_ns = [abs(waiting.stamp_ns - stamp_ns) for waiting in queue]
            if not queue or min(skews_ns) > tolerance_ns:
                return None
            positions.append(len(queue) - 1 if own == camera else skews_ns.index(min(skews_ns)))
        for queue, position in zip(self._queues, positions, strict=True):
            for _ in range(position):
                queue.popleft()
        return [queue.popleft().item for queue in self._queues]

    def _tolerance_ns(self) -> float:
        """Within half a period, or one lost frame would pair each later one with its neighbour."""
        periods_ns = filter(None, map(period_of, self._stamps_ns))
        return min([1e9 * self._max_skew_s, *(_HALF_PERIOD * period for period in periods_ns)])


def needed_info_topics(cameras: Sequence[Camera], geometry: Geometry) -> set[str]:
    """The CameraInfo that an expert reads: depth needs its lens, and several are compared."""
    own = [camera for camera in cameras if camera.modality == "depth" or len(cameras) > 1]
    aligned = (geometry.cameras.get(camera.aligned_with or "") for camera in own)
    return {camera.info_topic for camera in (*own, *aligned) if camera}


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
