"""The `fusion` block of a rig."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from seg_fusion_ros.fusion.methods import AUTO, known_method
from seg_fusion_ros.host import Device, GpuKernel
from seg_fusion_ros.names import Name
from seg_fusion_ros.schema import AnyCase, Schema

Seconds = Annotated[float, Field(gt=0, le=10)]
Share = Annotated[float, Field(ge=0, le=1)]


class GroundPlane(Schema):
    """How the reference camera stands over level ground."""

    height_m: Annotated[float, Field(ge=0.01, le=1000)]
    pitch_deg: Annotated[float, Field(ge=-90, le=90)]
    """Positive if it looks down."""
    roll_deg: Annotated[float, Field(ge=-180, le=180)] = 0.0
    """Positive if its right side is lower."""
    range_m: Annotated[float, Field(gt=0, le=1e4)] = 20.0


class FusionSettings(Schema):
    method: Annotated[str, AfterValidator(known_method)] = AUTO
    device: Annotated[Device, AnyCase] = "auto"
    gpu_kernel: Annotated[GpuKernel, AnyCase] = "torch"
    sync: Annotated[Literal["deadline", "approximate"], AnyCase] = "deadline"
    reference: Name | None = None
    """The expert whose camera gives the labels their stamp, size and frame."""
    max_wait_s: Seconds = 0.2
    max_skew_s: Seconds = 0.05
    max_age_s: Seconds = 0.25
    plane_distance_m: Annotated[float, Field(ge=0.05, le=1e6)] = 10.0
    """How far ahead of the reference the scene is taken to be, where no depth tells.

    On sim/val, 10 m is within half a point of the best distance, and it suits rooms too.
    """
    heartbeat_timeout_s: Annotated[float, Field(ge=0.2, le=60)] = 0.5
    trust_uncalibrated: tuple[Name, ...] = ()
    min_confidence: Share = 0.0
    ground_plane: GroundPlane | None = None

    @property
    def overdue_s(self) -> float:
        """A frame that is this late is given up."""
        return self.max_wait_s + self.max_age_s

    @property
    def silent_s(self) -> float:
        """The locks close after this long without an output. It allows 2 Hz some jitter."""
        return 2.2 * self.max_age_s

    @property
    def stale_s(self) -> float:
        """Labels that are older than this when they go out do not open the locks."""
        return max(self.overdue_s, 2 * self.max_age_s)
