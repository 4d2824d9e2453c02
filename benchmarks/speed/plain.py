"""The plain baseline: the papers' equations in eager torch or NumPy, on float32 softmaxes."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch.nn import functional

from seg_fusion_ros.fusion.methods.rule import Rule
from seg_fusion_ros.sensors.image import Size

Library = Literal["numpy", "torch"]
Array = Any
Scorer = Callable[[Sequence[Array], Sequence[Array]], Array]
"""(pixels, K) softmaxes and (pixels, 1) variances to (pixels, K) scores."""

MIXTURES = ("average", "variance")
"""Their scores are probabilities. The others' are logits."""
_FLOOR = 1e-7


def scorer(method: str, rule: Rule, library: Library, device: str = "cpu") -> Scorer:
    """The fitted numbers are the rule's. The softmaxes may lie in memory either way round."""
    xp: Any = np if library == "numpy" else torch

    def constant(values: Array) -> Array:
        scaled = np.array(values / rule.temperature, np.float32)
        return scaled if library == "numpy" else torch.from_numpy(scaled).to(device)

    tables, bias = constant(rule.weights), constant(rule.bias)
    diagonals = constant(rule.weights.diagonal(axis1=1, axis2=2))

    def product(log_p: Array, table: Array) -> Array:
        by_pixel = log_p.flags.c_contiguous if xp is np else log_p.is_contiguous()
        return log_p @ table if by_pixel else (table.T @ log_p.T).T

    def term(expert: int, p: Array) -> Array:
        if method == "bayes":
            votes = p.argmax(1) if xp is np else p.max(1).indices
            return (
                tables[expert].take(votes, 0) if xp is np else tables[expert].index_select(0, votes)
            )
        log_p = xp.log(p + _FLOOR)
        return log_p * diagonals[expert] if method == "pooled" else product(log_p, tables[expert])

    def scores(softmaxes: Sequence[Array], variances: Sequence[Array]) -> Array:
        if method == "average":
            return _total(softmaxes) / len(softmaxes)
        if method == "variance":
            weighted = [p / variance for p, variance in zip(softmaxes, variances, strict=True)]
            return _total(weighted) / _total([1 / variance for variance in variances])
        return _total([*(term(expert, p) for expert, p in enumerate(softmaxes)), bias])

    return scores


def _total(terms: Sequence[Array]) -> Array:
    total = terms[0] + terms[1]
    for term in terms[2:]:
        total += term
    return total


def decided(method: str, scores: Array) -> tuple[Array, Array]:
    """(pixels,) uint8 labels and confidence."""
    if isinstance(scores, np.ndarray):
        labels = scores.argmax(1)
        top = np.take_along_axis(scores, labels[:, None], 1)
        if method not in MIXTURES:
            top = 1 / (np.exp(scores - top) @ np.ones((scores.shape[1], 1), np.float32))
        return labels.astype(np.uint8), (255 * top[:, 0]).astype(np.uint8)
    top, labels = scores.max(1)
    if method not in MIXTURES:
        top = 1 / (scores - top[:, None]).exp_().sum(1)
    return labels.byte(), (255 * top).byte()


def upsampled(method: str, scores: torch.Tensor, grid: Size, size: Size) -> tuple[Array, Array]:
    """As `decided`, from torch's scores at the tensors' size."""
    log_p = scores.log() if method in MIXTURES else scores.log_softmax(1)
    cells = log_p.reshape(1, grid[1], grid[0], -1).permute(0, 3, 1, 2)
    top, labels = functional.interpolate(cells, size[::-1], mode="bilinear")[0].max(0)
    return labels.byte(), (255 * top.exp()).byte()
