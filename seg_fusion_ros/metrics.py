"""Segmentation scores from confusion counts."""

import numpy as np
from numpy.typing import NDArray

UNKNOWN = 255
"""In a prediction, no evidence. In ground truth, a pixel to ignore."""


def confusion(
    truth: NDArray[np.uint8], predicted: NDArray[np.uint8], classes: int
) -> NDArray[np.int64]:
    """(K, K + 1) counts. Rows are ground truth, and the last column counts unknown predictions."""
    pairs = np.bincount(((truth.astype(np.uint16) << 8) | predicted).ravel(), minlength=256 * 256)
    return pairs.reshape(256, 256)[:classes, [*range(classes), UNKNOWN]].astype(np.int64)


def class_iou(counts: NDArray[np.int64]) -> NDArray[np.float64]:
    """(K,) IoU in percent from (K, K) or (K, K + 1) counts; NaN for a class absent from truth."""
    actual = counts.sum(axis=1)
    hits = np.diagonal(counts)
    union = actual + counts.sum(axis=0)[: len(counts)] - hits
    return np.where(actual > 0, 100.0 * hits / np.maximum(union, 1), np.nan)


def mean_iou(counts: NDArray[np.int64]) -> float:
    """Mean IoU in percent over the classes in the ground truth; NaN if there are none."""
    return float(np.nanmean(class_iou(counts))) if counts.any() else float("nan")
