"""Segmentation scores from confusion counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

UNKNOWN = 255
"""In a prediction, no evidence. In ground truth, a pixel to ignore."""
ECE_BINS = 15


def confusion(
    truth: NDArray[np.uint8], predicted: NDArray[np.uint8], classes: int
) -> NDArray[np.int64]:
    """(K, K + 1) counts. Rows are ground truth, and the last column counts unknown predictions."""
    pairs = np.bincount(((truth.astype(np.uint16) << 8) | predicted).ravel(), minlength=256 * 256)
    return pairs.reshape(256, 256)[:classes, [*range(classes), UNKNOWN]].astype(np.int64)


def overlaps(counts: NDArray[Any]) -> NDArray[np.float64]:
    """(3, K) intersection, union and true pixels, from (K, K) or (K, K + 1) counts."""
    actual, hits = counts.sum(axis=1), np.diagonal(counts)
    return np.array([hits, actual + counts.sum(axis=0)[: len(counts)] - hits, actual], np.float64)


def class_iou(counts: NDArray[Any]) -> NDArray[np.float64]:
    """(K,) IoU in percent; NaN for a class absent from truth."""
    hits, union, actual = overlaps(counts)
    return np.where(actual > 0, 100.0 * hits / np.maximum(union, 1), np.nan)


def mean_iou(counts: NDArray[Any]) -> float:
    """Mean IoU in percent over the classes in the ground truth; NaN if there are none."""
    return float(miou_of_overlaps(overlaps(counts))) if counts.any() else float("nan")


def miou_of_overlaps(sums: NDArray[np.float64]) -> NDArray[np.float64]:
    """(...) from (..., 3, K), each with some ground truth."""
    hits, union, actual = np.moveaxis(sums, -2, 0)
    miou: NDArray[np.float64] = (100 * hits / np.maximum(union, 1)).sum(-1) / (actual > 0).sum(-1)
    return miou


def mean_accuracy_and_precision(counts: NDArray[Any]) -> tuple[float, float]:
    """In percent over the classes in the ground truth. One never predicted has no precision: 0."""
    hits, union, actual = overlaps(counts)[:, counts.any(axis=1)]
    predicted = np.maximum(union - actual + hits, 1)
    return 100 * float((hits / actual).mean()), 100 * float((hits / predicted).mean())


def reliability(by_confidence: NDArray[Any]) -> NDArray[np.float64]:
    """(bins, 3) pixels, summed confidence and right pixels, from (256, wrong or right) pixels."""
    confidence, pixels = np.arange(256) / 255, by_confidence.sum(axis=1)
    bins = np.minimum(np.arange(256) * ECE_BINS // 255, ECE_BINS - 1)
    columns = (pixels, pixels * confidence, by_confidence[:, 1])
    return np.array([np.bincount(bins, column, ECE_BINS) for column in columns], np.float64).T


def calibration_error(by_confidence: NDArray[Any]) -> float:
    """The expected calibration error in percent; NaN without pixels."""
    pixels, confidence, right = reliability(by_confidence).T
    return 100 * float(np.abs(confidence - right).sum() / pixels.sum()) if pixels.any() else np.nan
