"""The segmentation loss."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.training.recipe import Loss


class SegmentationLoss:
    """Weighted cross-entropy (Zhang et al. 2021, equation 13) over its weights, plus soft IoU."""

    def __init__(self, settings: Loss, frequency: NDArray[np.float64]) -> None:
        self._soft_iou = settings.soft_iou
        self._weights = torch.tensor(np.log(1.02 + frequency) ** -settings.class_weight_power)

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(N, K, h, w) and (N, H, W)."""
        log_p = logits.float().log_softmax(1)
        truth = _pixels_by_cell(labels, log_p)
        weighted = truth * self._weights.to(log_p)[:, None, None]
        loss = -(weighted * log_p).sum() / weighted.sum().clamp(min=1e-6)
        if self._soft_iou:
            loss = loss + self._soft_iou * (1 - _soft_iou(log_p.exp(), truth))
        return loss


def _pixels_by_cell(labels: Tensor, like: Tensor) -> Tensor:
    """(N, K, h, w) counts. They keep an edge's place in a cell, without upsampling the logits."""
    count, classes, height, width = like.shape
    rows = torch.arange(labels.shape[1], device=labels.device) * height // labels.shape[1]
    columns = torch.arange(labels.shape[2], device=labels.device) * width // labels.shape[2]
    cells = (rows[:, None] * width + columns).flatten().expand(count, -1)
    ids = torch.where(labels == UNKNOWN, classes, labels.long()).flatten(1)
    pixels = like.new_zeros(count, (classes + 1) * height * width)
    pixels.scatter_add_(1, ids * height * width + cells, like.new_ones(ids.shape))
    return pixels.view(count, classes + 1, height, width)[:, :classes]


def _soft_iou(p: Tensor, truth: Tensor) -> Tensor:
    actual = truth.sum((0, 2, 3))
    hits = (p * truth).sum((0, 2, 3))
    union = actual + (p * truth.sum(1, keepdim=True)).sum((0, 2, 3)) - hits
    present = actual > 0
    return (hits / union.clamp(min=1))[present].sum() / present.sum().clamp(min=1)
