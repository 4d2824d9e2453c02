"""Where only experts that know some classes see a pixel, the other classes are unknown."""

from collections.abc import Sequence

import numpy as np

from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.fusion.kernels import Kernel, LabelsAndConfidence
from seg_fusion_ros.fusion.methods import AVERAGE
from seg_fusion_ros.fusion.methods.partial import at_its_word
from seg_fusion_ros.fusion.methods.rule import Factors, members_of
from seg_fusion_ros.fusion.rules import RuleSet
from seg_fusion_ros.fusion.sampling import nearest_cells
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size


def own_answer(
    kernel: Kernel, tensor: Tensor, mapping: ClassMapping, size: Size
) -> LabelsAndConfidence:
    """One expert's labels and softmax, from a tensor that `mapping` has spread."""
    rule, limits = at_its_word(mapping), (mapping if mapping.partial else None,)
    recipe = RuleSet(AVERAGE, AVERAGE, "cards", lambda _: rule, limits)
    return fuse_without_guesses(kernel, [tensor], recipe, size)


def fuse_without_guesses(
    kernel: Kernel,
    tensors: Sequence[Tensor],
    recipe: RuleSet,
    size: Size,
    factors: Factors | None = None,
) -> LabelsAndConfidence:
    """Two (H, W) images from one tensor per voter, all on one grid."""
    labels, confidence = kernel.fuse(tensors, recipe.rules, size, factors)
    if not any(limits := recipe.limits):
        return labels, confidence
    subsets = np.sum([has_evidence(t).astype(int) << i for i, t in enumerate(tensors)], axis=0)
    rows, columns = map(nearest_cells, subsets.shape, labels.shape)
    for subset in np.flatnonzero(np.bincount(subsets.ravel())[1:]) + 1:
        members = members_of(int(subset))
        if len(mappings := [mapping for i in members if (mapping := limits[i])]) == len(members):
            guessed = np.ones(256, bool)
            guessed[list(joined(tuple(mappings)).named)] = False
            where = guessed.take(labels) & (subsets == subset).take(columns, 1).take(rows, 0)
            labels[where], confidence[where] = UNKNOWN, 0
    return labels, confidence
