"""Fuses one frame, once its tensors are chosen."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.tensor import PROBABILITY, Tensor, has_evidence
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import Kernel, LabelsAndConfidence
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.methods.rule import Factors, RuleSet
from seg_fusion_ros.fusion.partial import forget_guesses, own_softmax
from seg_fusion_ros.fusion.registration import DepthValidity, Registration
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.fusion.selection import select_experts
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.fusion.variance import certainties
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.image import Intrinsics, Size, resize_nearest, size_of


@dataclass(frozen=True)
class Job:
    """All that one frame needs, fixed when it was matched."""

    stamp_ns: int
    view: View
    """Gives the labels their size and frame."""
    lens: Intrinsics | None
    inputs: tuple[StampedTensor, ...]
    rule_set: RuleSet
    registration: Registration
    lead: int = 0
    """The position of the input that gave the stamp. Its camera is sure to be live."""
    lead_camera: Camera | None = None
    depth_validity: DepthValidity | None = None

    @property
    def experts(self) -> list[str]:
        return [one.expert for one in self.inputs]

    @property
    def skew_s(self) -> float:
        """Between the oldest and the newest of its tensors."""
        stamps_ns = [one.stamp_ns for one in self.inputs]
        return (max(stamps_ns) - min(stamps_ns)) / 1e9

    def tensors(self) -> list[Tensor]:
        """Registered, and all on one grid."""
        return self.registration.tensors([one.tensor for one in self.inputs])

    def cells(self) -> tuple[list[Tensor], Factors | None]:
        """The tensors, and their weights in each cell if the method has any."""
        tensors = self.tensors()
        variances = [one.variance for one in self.inputs if one.variance is not None]
        if len(variances) < len(tensors) or not METHODS[self.rule_set.method].needs_variance:
            return tensors, None
        grid = size_of(tensors[0])
        return tensors, certainties(self.registration.variances(variances, grid), grid)


@dataclass(frozen=True)
class FusedFrame:
    job: Job
    labels: NDArray[np.uint8]
    confidence: NDArray[np.uint8]

    def disagreement(self) -> NDArray[np.uint8]:
        """(H, W): the most by which an expert prefers another class, from 0 to 255."""
        tensors = self.job.tensors()
        labels = resize_nearest(self.labels, size_of(tensors[0]))
        margin = np.zeros(labels.shape, np.float32)
        for tensor, mapping in zip(tensors, self.job.rule_set.mappings, strict=True):
            own, own_labels = mapping.to_own_classes(tensor), mapping.own_labels(labels)
            counts = (own_labels != UNKNOWN) & has_evidence(tensor)
            given = np.take_along_axis(own, np.where(counts, own_labels, 0)[:, :, None], 2)[:, :, 0]
            margin = np.maximum(
                margin, (PROBABILITY[own.min(axis=2)] - PROBABILITY[given]) * counts
            )
        return resize_nearest(np.rint(255 * margin).astype(np.uint8), self.job.view.size)


def fuse_tensors(
    kernel: Kernel,
    tensors: Sequence[Tensor],
    rule_set: RuleSet,
    size: Size,
    factors: Factors | None = None,
) -> LabelsAndConfidence:
    """Two (H, W) images from one tensor per expert, all on one grid."""
    labels, confidence = kernel.fuse(tensors, rule_set.rules, size, factors)
    forget_guesses(labels, confidence, tensors, rule_set.mappings)
    return labels, confidence


def fuse_alone(
    kernel: Kernel, tensor: Tensor, mapping: ClassMapping, size: Size
) -> LabelsAndConfidence:
    """One expert's own labels and softmax, from a tensor in the rig's classes."""
    return fuse_tensors(kernel, [tensor], own_softmax(mapping), size)


def drop_uncertain(labels: NDArray[np.uint8], confidence: NDArray[np.uint8], least: float) -> None:
    """Makes the pixels under this probability unknown, in place."""
    if least:
        weak = confidence < math.ceil(255 * least)
        np.copyto(labels, UNKNOWN, where=weak)
        np.copyto(confidence, 0, where=weak)


class OfflineResult(NamedTuple):
    labels: NDArray[np.uint8]
    confidence: NDArray[np.uint8]
    experts: tuple[str, ...]
    """Those that were fused."""
    left_out: dict[str, str]
    """Why each of the others was not."""


class OfflineFusion:
    """Fuses tensors that show one moment and one view, choosing experts as the engine does."""

    def __init__(
        self,
        classes: Sequence[str],
        experts: Iterable[ExpertParams],
        joint: JointCalibration | None,
        kernel: Kernel,
        trusted: Collection[str] = (),
    ) -> None:
        self.classes = len(classes)
        self._experts = {expert.name: expert for expert in experts}
        self._rule_cache = RuleCache(classes, joint)
        self._kernel, self._trusted = kernel, trusted

    def rule_set(self, method: str, names: Iterable[str]) -> RuleSet:
        return self._rule_cache.rule_set(method, tuple(self._experts[name] for name in names))

    def fuse(self, method: str, tensors: Mapping[str, Tensor], size: Size) -> OfflineResult:
        """`tensors` are by expert, in the rig's classes. Without any, every pixel is unknown."""
        working = [expert for name, expert in self._experts.items() if name in tensors]
        states = select_experts(working, method, self._rule_cache, self._trusted)
        left_out = {name: one.cause for name, one in states.items() if one.state != "ok"}
        if not (names := tuple(sorted(states.keys() - left_out.keys()))):
            unknown = np.full(size[::-1], UNKNOWN, np.uint8)
            return OfflineResult(unknown, np.zeros_like(unknown), names, left_out)
        rule_set = self.rule_set(method, names)
        cells = on_one_grid([tensors[name] for name in names])
        return OfflineResult(*fuse_tensors(self._kernel, cells, rule_set, size), names, left_out)
