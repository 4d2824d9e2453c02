"""Fusion on one CPU core, compiled by numba. It never imports torch."""

import math
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import LOG_PROBABILITY, PROBABILITY, Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.rule import Factors, Feature, Rules, members_of
from seg_fusion_ros.fusion.sampling import Taps, taps
from seg_fusion_ros.jit import compiled, is_cached
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.picture import Size

_VOTE, _PROBABILITY = int(Feature.VOTE), int(Feature.PROBABILITY)


class CpuKernel:
    def __init__(self, device: str = "cpu") -> None:
        self.device = device

    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        stack = np.stack(tensors)
        height, width, _ = shape = stack.shape[1:]
        subsets = np.zeros((height, width), np.uint16)
        _mark_subsets(stack, subsets)
        factors = np.ones(stack.shape[:3], np.float32) if factors is None else factors

        log_p, p = np.zeros(shape, np.float32), np.zeros(shape, np.float32)
        best = np.full((height, width), UNKNOWN, np.uint8)
        for subset in np.flatnonzero(np.bincount(subsets.ravel())[1:]) + 1:
            members = members_of(int(subset))
            rule = rules(members)
            shift = np.zeros(shape[2]) if rule.confidence_bias is None else rule.confidence_bias
            _fuse_cells(
                stack,
                factors,
                subsets == subset,
                np.array(members),
                np.array(rule.features),
                np.ascontiguousarray(rule.weights, np.float32),
                rule.bias.astype(np.float32),
                rule.mixture,
                np.float32(1 / rule.temperature),
                np.asarray(shift, np.float32),
                log_p,
                p,
                best,
            )

        labels, confidence = np.empty(size[::-1], np.uint8), np.empty(size[::-1], np.uint8)
        _upsample(log_p, p, best, taps(height, size[1]), taps(width, size[0]), labels, confidence)
        return labels, confidence


def fill_cache() -> None:
    """On the very first start, compile in a child: the compiler keeps 25 MB for good.

    Should the child fail, this process compiles on first use and shows the error itself.
    """
    if not is_cached(_upsample):
        script = f"from {__package__} import cpu, warm_up; warm_up(cpu.CpuKernel())"
        subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)


@compiled
def _mark_subsets(stack: NDArray[Any], subsets: NDArray[Any]) -> None:
    experts, height, width, classes = stack.shape
    for expert in range(experts):
        for y in range(height):
            for x in range(width):
                for k in range(classes):
                    if stack[expert, y, x, k]:
                        subsets[y, x] |= 1 << expert
                        break


@compiled
def _fuse_cells(
    stack: NDArray[Any],
    factors: NDArray[Any],
    chosen: NDArray[Any],
    members: NDArray[Any],
    features: NDArray[Any],
    weights: NDArray[Any],
    bias: NDArray[Any],
    mixture: bool,
    sharpness: np.float32,
    confidence_bias: NDArray[Any],
    log_p: NDArray[Any],
    p: NDArray[Any],
    best: NDArray[Any],
) -> None:
    _, height, width, classes = stack.shape
    total, mixed = np.empty(classes, np.float32), np.empty(classes, np.float32)
    odds = np.exp(confidence_bias)
    for y in range(height):
        for x in range(width):
            if not chosen[y, x]:
                continue
            for k in range(classes):
                total[k], mixed[k] = bias[k], 0
            for i in range(len(members)):
                expert = members[i]
                if features[i] == _VOTE:
                    vote = 0
                    for j in range(classes):
                        if stack[expert, y, x, j] < stack[expert, y, x, vote]:
                            vote = j
                    for k in range(classes):
                        total[k] += weights[i, vote, k]
                elif features[i] == _PROBABILITY:
                    for j in range(classes):
                        read = factors[expert, y, x] * PROBABILITY[stack[expert, y, x, j]]
                        for k in range(classes):
                            mixed[k] += read * weights[i, j, k]
                else:
                    for j in range(classes):
                        read = LOG_PROBABILITY[stack[expert, y, x, j]]
                        for k in range(classes):
                            total[k] += read * weights[i, j, k]

            top = 0
            for k in range(classes):
                total[k] = sharpness * (total[k] + math.log(mixed[k]) if mixture else total[k])
                if total[k] > total[top]:
                    top = k
            mass = shifted_mass = np.float32(0)
            for k in range(classes):
                p[y, x, k] = math.exp(max(total[k] - total[top], np.float32(-30)))
                mass += p[y, x, k]
                p[y, x, k] *= odds[k]
                shifted_mass += p[y, x, k]
            log_mass = math.log(mass)
            for k in range(classes):
                log_p[y, x, k] = total[k] - total[top] - log_mass
                p[y, x, k] /= shifted_mass
            best[y, x] = top


@compiled
def _upsample(
    log_p: NDArray[Any],
    p: NDArray[Any],
    best: NDArray[Any],
    rows: Taps,
    columns: Taps,
    labels: NDArray[Any],
    confidence: NDArray[Any],
) -> None:
    one = np.float32(1)
    for row in range(labels.shape[0]):
        y0, y1, down = rows.before[row], rows.after[row], rows.after_weight[row]
        for column in range(labels.shape[1]):
            label = best[rows.nearest[row], columns.nearest[column]]
            if label == UNKNOWN:
                labels[row, column], confidence[row, column] = UNKNOWN, 0
                continue
            x0, x1 = columns.before[column], columns.after[column]
            right = columns.after_weight[column]
            a, b = (one - down) * (one - right), (one - down) * right
            c, d = down * (one - right), down * right
            support = one
            # Where all four cells agree, any blend of them agrees too: most of a picture.
            if not label == best[y0, x0] == best[y0, x1] == best[y1, x0] == best[y1, x1]:
                support = a * (best[y0, x0] != UNKNOWN) + b * (best[y0, x1] != UNKNOWN)
                support += c * (best[y1, x0] != UNKNOWN) + d * (best[y1, x1] != UNKNOWN)
                top = np.float32(-np.inf)
                # Invalid cells hold zeros, so they add nothing to either blend.
                for k in range(log_p.shape[2]):
                    score = a * log_p[y0, x0, k] + b * log_p[y0, x1, k]
                    score += c * log_p[y1, x0, k] + d * log_p[y1, x1, k]
                    if score > top:
                        top, label = score, np.uint8(k)
            blend = a * p[y0, x0, label] + b * p[y0, x1, label]
            blend += c * p[y1, x0, label] + d * p[y1, x1, label]
            labels[row, column] = label
            confidence[row, column] = np.float32(255) * blend / support + np.float32(0.5)
