"""The recent pictures of the depth cameras, as registration and the cloud need them."""

from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, Sight, View
from seg_fusion_ros.sensors.health import LOOSEST, blindness
from seg_fusion_ros.sensors.measures import measure
from seg_fusion_ros.sensors.warping import Depth, thinned

_KEPT = 32
_PLAUSIBLE_M = (0.05, 200.0)


@dataclass(frozen=True, eq=False)
class DepthShot:
    view: View
    stamp_ns: int
    changed_ns: int
    """The stamp with which this picture first came."""
    metres: NDArray[np.float32]


class Vouched(NamedTuple):
    """What the live experts say of cameras whose pictures do not change."""

    until_ns: Mapping[str, int]
    """By camera topic: the stamp up to which an expert holds it to be working."""
    still_since_ns: float
    """A picture that first came after this stamp shows a scene that has not moved since."""


def depth_shot(
    camera: Camera, message: Any, arrival_ns: int, whole: bool = False
) -> DepthShot | None:
    """None for a malformed or blind picture, which would put evidence in the wrong place."""
    try:
        picture = camera.decode(message)
    except MessageError:
        return None
    if blindness(measure(picture, _PLAUSIBLE_M), "depth", LOOSEST):
        return None
    view = View(camera.topic, picture.size, message.header.frame_id)
    stamp_ns = camera.stamp_ns(message, arrival_ns)
    return DepthShot(view, stamp_ns, stamp_ns, picture.pixels if whole else thinned(picture.pixels))


class Depths:
    def __init__(self, geometry: Geometry, max_age_s: float, kept: int = _KEPT) -> None:
        self._geometry, self._max_age_ns = geometry, 1e9 * max_age_s
        self._shots: defaultdict[str, deque[DepthShot]] = defaultdict(lambda: deque(maxlen=kept))

    def add(self, shot: DepthShot) -> None:
        shots = self._shots[shot.view.topic]
        if shots and np.array_equal(shots[-1].metres, shot.metres):
            shot = replace(shot, changed_ns=shots[-1].changed_ns)
        shots.append(shot)
        self._geometry.see(shot.view)

    def at(self, stamp_ns: int, target: View, vouched: Vouched | None = None) -> Depth | None:
        """From the first camera that can serve. A picture that repeats needs to be vouched for."""
        for topic in self._geometry.cameras:
            shots = reversed(self._shots.get(topic, ()))
            if not (shot := min(shots, key=lambda s: abs(s.stamp_ns - stamp_ns), default=None)):
                continue
            taken_ns = shot.changed_ns
            if vouched and taken_ns >= vouched.still_since_ns:
                taken_ns = shot.stamp_ns
            elif vouched:
                taken_ns = min(shot.stamp_ns, max(taken_ns, vouched.until_ns.get(topic, taken_ns)))
            if abs(taken_ns - stamp_ns) <= self._max_age_ns:
                try:
                    return _depth(shot, self._geometry.relate(shot.view, target))
                except GeometryError:
                    continue
        return None

    def obstacle(self, target: View) -> str:
        """Why a camera that has been heard cannot be registered into this view."""
        try:
            for shots in self._shots.values():
                self._geometry.relate(shots[-1].view, target)
        except GeometryError as error:
            return f"depth cannot be registered: {error}"
        return ""


@lru_cache(8)
def _depth(shot: DepthShot, sight: Sight | None) -> Depth:
    """One object per picture, so that the lookups made from it are made once."""
    return Depth(shot.metres, sight)
