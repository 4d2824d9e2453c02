"""One frame on its way through the kernel."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.methods import VARIANCE
from seg_fusion_ros.fusion.methods.rule import Factors
from seg_fusion_ros.fusion.methods.variance import certainties
from seg_fusion_ros.fusion.registration import DepthValidity, Registration
from seg_fusion_ros.fusion.rules import RuleSet
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.image import Intrinsics, size_of


@dataclass(frozen=True)
class Job:
    """All that one frame needs, fixed when it was matched."""

    stamp_ns: int
    view: View
    """Gives the labels their size and frame."""
    lens: Intrinsics | None
    answers: tuple[StampedTensor, ...]
    recipe: RuleSet
    """Its voters are the answers' experts, in the same order."""
    registration: Registration
    lead: int = 0
    """The place of the answer that gave the stamp. Its camera is sure to be live."""
    lead_camera: Camera | None = None
    vouched: DepthValidity | None = None

    @property
    def skew_s(self) -> float:
        """Between the oldest and the newest of its tensors."""
        stamps_ns = [answer.stamp_ns for answer in self.answers]
        return (max(stamps_ns) - min(stamps_ns)) / 1e9

    def tensors(self) -> list[Tensor]:
        return self.registration.tensors([answer.tensor for answer in self.answers])

    def cells(self) -> tuple[list[Tensor], Factors | None]:
        """The tensors on one grid, and under `variance` their certainties."""
        tensors = self.tensors()
        variances = [answer.variance for answer in self.answers if answer.variance is not None]
        if self.recipe.method != VARIANCE or len(variances) < len(tensors):
            return tensors, None
        grid = size_of(tensors[0])
        return tensors, certainties(self.registration.variances(variances, grid), grid)


@dataclass(frozen=True)
class FusedFrame:
    job: Job
    labels: NDArray[np.uint8]
    confidence: NDArray[np.uint8]

    @property
    def experts(self) -> list[str]:
        return [answer.expert for answer in self.job.answers]


def forget_weak(labels: NDArray[np.uint8], confidence: NDArray[np.uint8], least: float) -> None:
    """Makes the pixels under this probability unknown, in place."""
    if least:
        weak = confidence < math.ceil(255 * least)
        np.copyto(labels, UNKNOWN, where=weak)
        np.copyto(confidence, 0, where=weak)
