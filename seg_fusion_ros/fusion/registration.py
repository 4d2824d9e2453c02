"""Brings each expert's tensor into the view of the labels."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.tensor import Tensor, Variance
from seg_fusion_ros.fusion.sampling import finest_grid, resample, sample_at
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.camera_model import Floats
from seg_fusion_ros.sensors.geometry import CameraPair, Geometry, GeometryError, View, any_parallax
from seg_fusion_ros.sensors.health import LOOSEST, blindness, measure
from seg_fusion_ros.sensors.image import Size
from seg_fusion_ros.sensors.warping import Depth, lookup, thinned, warp_image

_KEPT = 32
_PLAUSIBLE_M = (0.05, 200.0)


@dataclass(frozen=True, eq=False)
class DepthImage:
    view: View
    stamp_ns: int
    changed_ns: int
    """The stamp with which this image first came."""
    metres: NDArray[np.float32]


class DepthValidity(NamedTuple):
    """What the live experts say of cameras whose images do not change."""

    until_ns: Mapping[str, int]
    """By camera topic: the stamp up to which an expert holds it to be working."""
    still_since_ns: float
    """An image that first came after this stamp shows a scene that has not moved since."""


def read_depth(
    camera: Camera, message: Any, arrival_ns: int, whole: bool = False
) -> DepthImage | None:
    """None for a malformed or blind image, which would put evidence in the wrong place."""
    try:
        image = camera.decode(message)
    except MessageError:
        return None
    if blindness(measure(image, _PLAUSIBLE_M), "depth", LOOSEST):
        return None
    view = View(camera.topic, image.size, message.header.frame_id)
    stamp_ns = camera.stamp_ns(message, arrival_ns)
    return DepthImage(view, stamp_ns, stamp_ns, image.pixels if whole else thinned(image.pixels))


class DepthBuffer:
    def __init__(self, geometry: Geometry, max_age_s: float, kept: int = _KEPT) -> None:
        self._geometry, self._max_age_ns = geometry, 1e9 * max_age_s
        self._shots: defaultdict[str, deque[DepthImage]] = defaultdict(lambda: deque(maxlen=kept))

    def add(self, shot: DepthImage) -> None:
        shots = self._shots[shot.view.topic]
        if shots and np.array_equal(shots[-1].metres, shot.metres):
            shot = replace(shot, changed_ns=shots[-1].changed_ns)
        shots.append(shot)
        self._geometry.see(shot.view)

    def at(self, stamp_ns: int, target: View, vouched: DepthValidity | None = None) -> Depth | None:
        """From the first camera that can serve. An image that repeats needs to be vouched for."""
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
def _depth(shot: DepthImage, pair: CameraPair | None) -> Depth:
    """One object per image, so that the lookups made from it are made once."""
    return Depth(shot.metres, pair)


@dataclass(frozen=True)
class Registration:
    pairs: tuple[CameraPair | None, ...]
    """One per tensor. None where its camera shows the labels' view."""
    depth: Depth | None
    plane_m: float

    @property
    def title(self) -> str:
        """What parallax is taken from."""
        if not any(self.pairs):
            return "aligned"
        if not any_parallax(self.pairs):
            return "one point"
        return "depth" if self.depth else f"plane at {self.plane_m:g} m"

    def places(self, index: int, grid: Size) -> Floats | None:
        """(2, h, w) where that tensor's camera sees each cell."""
        if (pair := self.pairs[index]) is None:
            return None
        return lookup(pair, grid, self.depth if pair.has_parallax else None, self.plane_m)

    def tensors(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """At the size of the finest. Each abstains where its camera does not see."""
        grid = finest_grid(tensors)
        return [
            resample(tensor, grid)
            if (at := self.places(i, grid)) is None
            else sample_at(tensor, at)
            for i, tensor in enumerate(tensors)
        ]

    def variances(self, variances: Sequence[Variance], grid: Size) -> list[Variance]:
        return [
            variance if (at := self.places(i, grid)) is None else warp_image(variance, at, grid)
            for i, variance in enumerate(variances)
        ]


class ViewSelector:
    def __init__(
        self, reference: str, geometry: Geometry, settings: FusionSettings, fixed: View | None
    ) -> None:
        """With a `fixed` view the labels never leave it, as when they are to be scored."""
        self.geometry = geometry
        self.depths = DepthBuffer(geometry, settings.max_age_s)
        self.views: dict[str, View] = {}
        """By expert."""
        self.home = fixed
        """The reference's view once it has been seen, and until then the first one served."""
        self.target = fixed
        """The home view, or while no healthy expert can reach that, the first one's own."""
        self._holder = None if fixed else reference
        self._reference, self._plane_m = self._holder, settings.plane_distance_m

    def see(self, expert: str, view: View) -> None:
        self.views[expert] = view
        self.geometry.see(view)
        if expert in (self._reference, self._holder):
            self.home, self._holder = view, expert

    def obstacles(self, experts: Sequence[str]) -> dict[str, str]:
        """Chooses the target for these experts. Returns why some cannot reach it, with the fix."""
        views = {name: self.views[name] for name in experts if name in self.views}
        home, fixed = self.home, self._reference is None
        reached = home and any(not self._obstacle(view, home) for view in views.values())
        self.target = target = home if reached or fixed or not views else next(iter(views.values()))
        found = {name: self._obstacle(view, target) for name, view in views.items() if target}
        return {name: cause for name, cause in found.items() if cause}

    def depth_topics(self) -> list[str]:
        """None while no camera stands apart from the others, so depth then costs nothing."""
        if (home := self.home) is None:
            return []
        reachable = (view for view in self.views.values() if not self._obstacle(view, home))
        if not any_parallax(self.geometry.relate(view, home) for view in reachable):
            return []
        return self.geometry.depth_topics()

    def register(
        self, experts: Sequence[str], target: View, stamp_ns: int, vouched: DepthValidity
    ) -> Registration:
        if self.home is None:
            self._holder = next(name for name, view in self.views.items() if view == target)
            self.home = target
        pairs = tuple(self.geometry.relate(self.views[name], target) for name in experts)
        depth = self.depths.at(stamp_ns, target, vouched) if any_parallax(pairs) else None
        return Registration(pairs, depth, self._plane_m)

    def _obstacle(self, view: View, target: View) -> str:
        try:
            self.geometry.relate(view, target)
        except GeometryError as error:
            return str(error)
        return ""
