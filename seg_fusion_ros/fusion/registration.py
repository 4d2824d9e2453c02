"""Brings each expert's tensor into the view of the labels."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.tensor import Tensor, Variance
from seg_fusion_ros.fusion.sampling import finest_grid, resample, sample_at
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
    """What the live experts say of depth cameras whose images do not change."""

    valid_until_ns: Mapping[str, int]
    """By camera topic: the stamp up to which an expert holds it to be working."""
    still_since_ns: float
    """An image that first came after this stamp shows a scene that has not moved since."""

    def taken_ns(self, image: DepthImage) -> int:
        """The newest stamp at which this image is known to have shown the scene."""
        if image.changed_ns >= self.still_since_ns:
            return image.stamp_ns
        until_ns = self.valid_until_ns.get(image.view.topic, image.changed_ns)
        return min(image.stamp_ns, max(image.changed_ns, until_ns))


def read_depth(frame: CameraFrame, whole: bool = False) -> DepthImage | None:
    """None for a malformed or blind image, which would put evidence in the wrong place."""
    try:
        image = frame.camera.decode(frame.message)
    except MessageError:
        return None
    if blindness(measure(image, _PLAUSIBLE_M), "depth", LOOSEST):
        return None
    view, stamp_ns = View(frame.camera.topic, image.size, frame.frame_id), frame.stamp_ns
    return DepthImage(view, stamp_ns, stamp_ns, image.pixels if whole else thinned(image.pixels))


class DepthBuffer:
    """The recent images of the depth cameras."""

    def __init__(self, geometry: Geometry, max_age_s: float, kept: int = _KEPT) -> None:
        self.geometry, self._max_age_ns, self._kept = geometry, 1e9 * max_age_s, kept
        self._images: dict[str, deque[DepthImage]] = {}

    def add(self, image: DepthImage) -> None:
        recent = self._images.setdefault(image.view.topic, deque(maxlen=self._kept))
        if recent and np.array_equal(recent[-1].metres, image.metres):
            image = replace(image, changed_ns=recent[-1].changed_ns)
        recent.append(image)
        self.geometry.see(image.view)

    def at(
        self, stamp_ns: int, target: View, validity: DepthValidity | None = None
    ) -> Depth | None:
        """From the first camera that can serve. A repeated image is as old as its first copy."""
        for topic in filter(self._images.__contains__, self.geometry.cameras):
            image = min(reversed(self._images[topic]), key=lambda one: abs(one.stamp_ns - stamp_ns))
            taken_ns = validity.taken_ns(image) if validity else image.changed_ns
            if abs(taken_ns - stamp_ns) <= self._max_age_ns:
                with suppress(GeometryError):
                    return _depth(image, self.geometry.relate(image.view, target))
        return None

    def problem(self, target: View) -> str:
        """Why a camera that has sent an image cannot be registered into this view."""
        views = (recent[-1].view for recent in self._images.values())
        cause = next(filter(None, (problem_of(view, target, self.geometry) for view in views)), "")
        return cause and f"depth cannot be registered: {cause}"


@lru_cache(8)
def _depth(image: DepthImage, pair: CameraPair | None) -> Depth:
    """One object per image, so that the lookups made from it are made once."""
    return Depth(image.metres, pair)


@dataclass(frozen=True)
class Registration:
    pairs: tuple[CameraPair | None, ...]
    """One per tensor. None where its camera shows the labels' view."""
    depth: Depth | None
    plane_m: float

    @staticmethod
    def of(
        sources: Iterable[View],
        target: View,
        stamp_ns: int,
        depths: DepthBuffer,
        plane_m: float,
        validity: DepthValidity | None = None,
    ) -> "Registration":
        """Raises GeometryError."""
        pairs = tuple(depths.geometry.relate(source, target) for source in sources)
        depth = depths.at(stamp_ns, target, validity) if any_parallax(pairs) else None
        return Registration(pairs, depth, plane_m)

    @property
    def title(self) -> str:
        """What parallax is taken from."""
        if not any(self.pairs):
            return "aligned"
        if not any_parallax(self.pairs):
            return "one point"
        return "depth" if self.depth else f"plane at {self.plane_m:g} m"

    def uv(self, index: int, grid: Size) -> Floats | None:
        """(2, h, w) where that tensor's camera sees each cell."""
        if (pair := self.pairs[index]) is None:
            return None
        return lookup(pair, grid, self.depth if pair.has_parallax else None, self.plane_m)

    def tensors(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """At the size of the finest. Each abstains where its camera does not see."""
        grid = finest_grid(tensors)
        return [
            resample(tensor, grid) if (at := self.uv(i, grid)) is None else sample_at(tensor, at)
            for i, tensor in enumerate(tensors)
        ]

    def variances(self, variances: Sequence[Variance], grid: Size) -> list[Variance]:
        return [
            variance if (at := self.uv(i, grid)) is None else warp_image(variance, at, grid)
            for i, variance in enumerate(variances)
        ]


class ViewSelector:
    """Chooses whose view the labels are in."""

    def __init__(self, reference: str, geometry: Geometry, fixed: View | None) -> None:
        """With a `fixed` view the labels never leave it, as when they are to be scored."""
        self._geometry, self._fixed = geometry, fixed is not None
        self.by_expert: dict[str, View] = {}
        self.preferred = fixed
        """The reference's view once it has been seen, and until then the first one used."""
        self._reference = self._preferred_expert = reference

    def on_view(self, expert: str, view: View) -> None:
        self.by_expert[expert] = view
        self._geometry.see(view)
        if not self._fixed and expert in (self._reference, self._preferred_expert):
            self.preferred, self._preferred_expert = view, expert

    def on_used(self, target: View) -> None:
        if self.preferred is None:
            self.preferred = target
            self._preferred_expert = next(n for n, view in self.by_expert.items() if view == target)

    def target_for(self, experts: Iterable[str]) -> View | None:
        """The preferred view, or while none of these can be registered into it, the first one's."""
        views = [self.by_expert[name] for name in experts if name in self.by_expert]
        if self._fixed or not views or self._registrable(views):
            return self.preferred
        return views[0]

    def problem(self, expert: str, target: View | None) -> str:
        """Why this expert cannot be registered into the target, with the fix."""
        view = self.by_expert.get(expert)
        return problem_of(view, target, self._geometry) if view and target else ""

    def depth_topics(self) -> list[str]:
        """None while no camera has a baseline to the others, so depth then costs nothing."""
        if (target := self.preferred) is None:
            return []
        views = self._registrable(self.by_expert.values())
        needed = any_parallax(self._geometry.relate(view, target) for view in views)
        return self._geometry.depth_topics() if needed else []

    def _registrable(self, views: Iterable[View]) -> list[View]:
        target = self.preferred
        return [view for view in views if target and not problem_of(view, target, self._geometry)]


def problem_of(view: View, target: View, geometry: Geometry) -> str:
    """Why one view cannot be registered into the other. Empty if it can."""
    try:
        geometry.relate(view, target)
    except GeometryError as error:
        return str(error)
    return ""
