"""Tensors and rules of any shape, from what the shipped experts make of simulated streets."""

from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.tensor import (
    LOG_PROBABILITY,
    VARIANCE_ENCODING,
    Tensor,
    Variance,
    has_evidence,
    quantise,
    tensor_encoding,
)
from seg_fusion_ros.fusion.kernels import Kernel, LabelsAndConfidence
from seg_fusion_ros.fusion.methods import AVERAGE, CARD_RULES, POOLED, VARIANCE, pooled
from seg_fusion_ros.fusion.methods.rule import Rule, Rules, Statistics
from seg_fusion_ros.fusion.reception import read_tensor, read_variance
from seg_fusion_ros.fusion.variance import certainties
from seg_fusion_ros.recording.messages import image_message
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.image import Size

METHOD_NAMES = (*CARD_RULES, VARIANCE, POOLED)
STRIDE = 4
_STREETS = 24


@dataclass
class Frame:
    tensors: list[Tensor]
    variances: list[Variance]
    size: Size

    def __post_init__(self) -> None:
        self._tensors = [image_message(t, tensor_encoding(t), None) for t in self.tensors]
        self._variances = [image_message(v, VARIANCE_ENCODING, None) for v in self.variances]

    @property
    def grid(self) -> Size:
        return self.size[0] // STRIDE, self.size[1] // STRIDE

    def fused(self, kernel: Kernel, method: str, rules: Rules) -> LabelsAndConfidence:
        """From the messages, with the checks that the node makes."""
        tensors = [read_tensor(image, self.tensors[0].shape[2]) for image in self._tensors]
        factors = None
        if method == VARIANCE:
            factors = certainties(list(map(read_variance, self._variances)), self.grid)
        return kernel.fuse(tensors, rules, self.size, factors)


def frame_of(experts: int, classes: int, size: Size, seed: int, noise: bool = False) -> Frame:
    """A mosaic of real tensors, so that edges are as dense as a network makes them.

    The simulator's classes are repeated, and smooth noise decides among the copies. Depth abstains
    in the sky. With `noise`, every cell is drawn anew: the kernel's worst case.
    """
    random, (width, height) = np.random.default_rng(seed), (side // STRIDE for side in size)
    streets = _street_tensors()
    rows, columns = -(-height // streets.shape[2]), -(-width // streets.shape[3])
    chosen = streets[random.integers(_STREETS, size=(rows, columns))]
    mosaics = chosen.transpose(2, 0, 3, 1, 4, 5).reshape(3, rows * chosen.shape[3], -1, 9)
    coarse = random.normal(size=(classes, height // 16 + 1, width // 16 + 1))
    drift = np.dstack([cv2.resize(plane, (width, height)) for plane in coarse])
    tensors = []
    for expert in range(experts):
        street = mosaics[expert % 3, :height, :width]
        logits = LOG_PROBABILITY[street[:, :, np.arange(classes) % street.shape[2]]] + drift
        logits = 2 * random.normal(size=logits.shape) if noise else logits
        tensor = quantise(log_softmax(logits + 0.1 * random.normal(size=logits.shape), axis=2))
        tensors.append(tensor * has_evidence(street)[:, :, None])
    variances = 10 ** random.uniform(-4, -3, (experts, height, width))
    return Frame(tensors, list(variances.astype(np.float32)), size)


def rules_of(method: str, experts: int, classes: int) -> Rules:
    random, eye = np.random.default_rng(0), np.eye(classes)
    statistics = [
        Statistics(
            random.uniform(1, 20, eye.shape) + 500 * eye, random.uniform(0.1, 0.2, eye.shape) + eye
        )
        for _ in range(experts)
    ]
    weights, bias = random.uniform(0.3, 0.6, (experts, classes)), random.normal(0, 0.1, classes)

    @cache
    def rules(members: tuple[int, ...]) -> Rule:
        if method == POOLED:
            return pooled.rule(weights[list(members)], bias)
        own = [statistics[member] for member in members]
        return CARD_RULES[AVERAGE if method == VARIANCE else method](own, classes)

    return lambda members: rules(tuple(members))


@cache
def _street_tensors() -> NDArray[np.uint8]:
    """(streets, 3 experts, h, w, K)"""
    rig, split = load_rig("sim"), SimulatedSplit("val")
    experts = [Model(rig.folder_of(name), rig.card_of(name)) for name in rig.expert_names]
    samples = (split.read(index).images for index in range(_STREETS))
    return np.array(
        [
            [one.infer([images[one.card.inputs[0].modality]]).tensor for one in experts]
            for images in samples
        ]
    )
