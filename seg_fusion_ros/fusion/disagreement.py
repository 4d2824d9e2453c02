"""Where the experts contradict the fused labels."""

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import PROBABILITY, has_evidence
from seg_fusion_ros.fusion.job import FusedFrame
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import resize_nearest, size_of


def disagreement(frame: FusedFrame) -> NDArray[np.uint8]:
    """(H, W): the most by which an expert prefers another class, as a probability from 0 to 255."""
    tensors = frame.job.tensors()
    labels = resize_nearest(frame.labels, size_of(tensors[0]))
    known = labels != UNKNOWN
    chosen = np.where(known, labels, 0)
    limits = frame.job.recipe.limits or [None] * len(tensors)
    margin = np.zeros(labels.shape, np.float32)
    for tensor, mapping in zip(tensors, limits, strict=True):
        own, own_labels = tensor, chosen
        if mapping:
            own, own_labels = mapping.gathered(tensor), mapping.own_labels(chosen)
        judges = known & (own_labels != UNKNOWN) & has_evidence(tensor)
        given = np.take_along_axis(own, np.where(judges, own_labels, 0)[:, :, None], 2)[:, :, 0]
        margin = np.maximum(margin, (PROBABILITY[own.min(axis=2)] - PROBABILITY[given]) * judges)
    return resize_nearest(np.rint(255 * margin).astype(np.uint8), frame.job.view.size)
