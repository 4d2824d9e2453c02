"""The definition of fusing, in plain float64. The fast kernels are tested against it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT, Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.methods.rule import Factors, Feature, Rule, Rules
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size


def fuse(
    tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
) -> LabelsAndConfidence:
    """Fuse each cell from the experts valid there, upsample among valid cells, take the argmax.

    Confidence is the calibrated probability of the chosen label, upsampled in the same way. A
    pixel in a cell without evidence is unknown.
    """
    log_p, p, valid = fuse_cells(tensors, rules, factors)
    rows, columns = _tents(valid.shape[0], size[1]), _tents(valid.shape[1], size[0])

    def upsample(cells: NDArray[np.float64]) -> NDArray[np.float64]:
        weighted = cells * valid[:, :, None]
        total = np.einsum("Yy,Xx,yxk->YXk", rows, columns, weighted, optimize=True)
        pixels: NDArray[np.float64] = total / np.maximum(rows @ valid @ columns.T, 1e-9)[:, :, None]
        return pixels

    labels = upsample(log_p).argmax(axis=2)
    confidence = np.take_along_axis(upsample(p), labels[:, :, None], 2)[:, :, 0]
    own_row = ((np.arange(size[1]) + 0.5) * valid.shape[0] / size[1]).astype(int)
    own_column = ((np.arange(size[0]) + 0.5) * valid.shape[1] / size[0]).astype(int)
    known = valid[np.ix_(own_row, own_column)]
    return (
        np.where(known, labels, UNKNOWN).astype(np.uint8),
        np.where(known, np.rint(255 * confidence), 0).astype(np.uint8),
    )


def fuse_cells(
    tensors: Sequence[Tensor], rules: Rules, factors: Factors | None = None
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.bool_]]:
    """(h, w, K) fused log-probabilities and calibrated probabilities, and (h, w) evidence."""
    log_p, p = np.zeros((2, *tensors[0].shape))
    valid = np.zeros(log_p.shape[:2], bool)
    for cell in np.ndindex(valid.shape):
        if members := tuple(i for i, tensor in enumerate(tensors) if tensor[cell].any()):
            rule = rules(members)
            own = [1.0 if factors is None else float(factors[i][cell]) for i in members]
            log_p[cell] = _apply(rule, [tensors[i][cell] for i in members], own)
            shift = 0 if rule.confidence_bias is None else rule.confidence_bias
            odds = np.exp(log_p[cell] + shift)
            p[cell], valid[cell] = odds / odds.sum(), True
    return log_p, p, valid


def _apply(
    rule: Rule, outputs: list[NDArray[np.uint8]], factors: list[float]
) -> NDArray[np.float64]:
    total, mixed = rule.bias, np.zeros_like(rule.bias)
    for output, feature, weights, factor in zip(
        outputs, rule.features, rule.weights, factors, strict=True
    ):
        log_p = -output.astype(np.float64) / STEPS_PER_NAT
        vote = np.arange(len(log_p)) == log_p.argmax()
        if feature == Feature.PROBABILITY:
            mixed += factor * np.exp(log_p) @ weights
        else:
            total = total + (vote if feature == Feature.VOTE else log_p) @ weights
    score = (total + np.log(mixed) if rule.mixture else total) / rule.temperature
    normalised: NDArray[np.float64] = score - np.logaddexp.reduce(score)
    return normalised


def _tents(cells: int, pixels: int) -> NDArray[np.float64]:
    """(pixels, cells) weights of linear interpolation."""
    position = np.clip((np.arange(pixels) + 0.5) * cells / pixels - 0.5, 0, cells - 1)
    weights: NDArray[np.float64] = np.maximum(1 - np.abs(position[:, None] - np.arange(cells)), 0)
    return weights
