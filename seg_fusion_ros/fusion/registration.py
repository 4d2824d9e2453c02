"""Brings one frame's tensors onto one grid over the labels' view."""

from collections.abc import Sequence
from dataclasses import dataclass

from seg_fusion_ros.experts.tensor import Tensor, Variance
from seg_fusion_ros.fusion.sampling import finest_grid, resample, sample_at
from seg_fusion_ros.sensors.geometry import Sight, any_parallax
from seg_fusion_ros.sensors.lens import Floats
from seg_fusion_ros.sensors.picture import Size
from seg_fusion_ros.sensors.warping import Depth, lookup, warp_picture


@dataclass(frozen=True)
class Registration:
    sights: tuple[Sight | None, ...]
    """One per tensor. None where its camera shows the labels' view."""
    depth: Depth | None
    plane_m: float

    @property
    def title(self) -> str:
        """What parallax is taken from."""
        if not any(self.sights):
            return "aligned"
        if not any_parallax(self.sights):
            return "one point"
        return "depth" if self.depth else f"plane at {self.plane_m:g} m"

    def places(self, index: int, grid: Size) -> Floats | None:
        """(2, h, w) where that tensor's camera sees each cell."""
        if (sight := self.sights[index]) is None:
            return None
        return lookup(sight, grid, self.depth if sight.has_parallax else None, self.plane_m)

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
            variance if (at := self.places(i, grid)) is None else warp_picture(variance, at, grid)
            for i, variance in enumerate(variances)
        ]
