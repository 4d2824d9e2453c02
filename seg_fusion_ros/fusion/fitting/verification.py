"""Holds `auto` to its promise on whole pictures.

Cross-validation scores tensor cells. Upsampling can reorder the methods, above all where the
tensors are coarse, so each choice is run through the kernel against its experts alone.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.joint import Choice, JointCalibration, SubsetFit
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, POOLED
from seg_fusion_ros.fusion.rulebook import Rulebook, Voter
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.metrics import confusion, mean_iou
from seg_fusion_ros.sensors.picture import size_of

Frame = tuple[Mapping[str, Tensor], NDArray[np.uint8]]
"""The tensors by expert, and the labels."""
Counts = dict[Choice, NDArray[np.int64]]


def verified(
    joint: JointCalibration, voters: Mapping[str, Voter], frames: Iterable[Frame]
) -> JointCalibration:
    """A choice that loses to one of its experts gives way to the best of them and their pool."""
    book, kernel, classes = Rulebook(joint.classes, joint), open_kernel("cpu"), len(joint.classes)
    totals: defaultdict[tuple[str, ...], Counts] = defaultdict(dict)
    for tensors, truth in frames:
        counts: Counts = {}
        for fit in (fit for fit in joint.subsets if set(fit.experts) <= tensors.keys()):
            for choice in _candidates(fit, voters):
                if choice not in counts:
                    rules = book.recipe(
                        choice.method, tuple(voters[n] for n in choice.experts)
                    ).rules
                    chosen = on_one_grid([tensors[name] for name in choice.experts])
                    counts[choice] = confusion(
                        truth, kernel.fuse(chosen, rules, size_of(truth))[0], classes
                    )
                totals[fit.experts][choice] = totals[fit.experts].get(choice, 0) + counts[choice]
    subsets = tuple(_kept_or_replaced(fit, voters, totals[fit.experts]) for fit in joint.subsets)
    return joint.model_copy(update={"subsets": subsets})


def _candidates(fit: SubsetFit, voters: Mapping[str, Voter]) -> list[Choice]:
    """The present choice, the pool, then each expert that knows every class, alone."""
    together = [Choice(method=method, experts=fit.experts) for method in (AUTO, POOLED)]
    return together + [
        Choice(method=AVERAGE, experts=(n,)) for n in fit.experts if not voters[n].limits
    ]


def _kept_or_replaced(fit: SubsetFit, voters: Mapping[str, Voter], counts: Counts) -> SubsetFit:
    present, pool, *alone = _candidates(fit, voters)
    if not counts or not any(mean_iou(counts[c]) > mean_iou(counts[present]) + 0.1 for c in alone):
        return fit
    rivals = [*alone, pool] if len(fit.experts) > 1 else alone
    return fit.model_copy(update={"auto": max(rivals, key=lambda choice: mean_iou(counts[choice]))})
