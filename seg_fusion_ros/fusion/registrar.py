"""Whose view the labels are in, and which experts can be registered into it."""

from collections.abc import Sequence

from seg_fusion_ros.fusion.depths import Depths, Vouched
from seg_fusion_ros.fusion.registration import Registration
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View, any_parallax


class Registrar:
    def __init__(
        self, reference: str, geometry: Geometry, settings: FusionSettings, fixed: View | None
    ) -> None:
        """With a `fixed` view the labels never leave it, as when they are to be scored."""
        self.geometry = geometry
        self.depths = Depths(geometry, settings.max_age_s)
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
        """Chooses the target for these experts. Returns why some cannot reach it, with the cure."""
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
        self, experts: Sequence[str], target: View, stamp_ns: int, vouched: Vouched
    ) -> Registration:
        if self.home is None:
            self._holder = next(name for name, view in self.views.items() if view == target)
            self.home = target
        sights = tuple(self.geometry.relate(self.views[name], target) for name in experts)
        depth = self.depths.at(stamp_ns, target, vouched) if any_parallax(sights) else None
        return Registration(sights, depth, self._plane_m)

    def _obstacle(self, view: View, target: View) -> str:
        try:
            self.geometry.relate(view, target)
        except GeometryError as error:
            return str(error)
        return ""
