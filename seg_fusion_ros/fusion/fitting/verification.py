"""Scores `auto` on whole pictures, as `evaluate` does, and holds it to its promise.

Cross-validation scores tensor cells. Upsampling can reorder the methods, above all where the
tensors are coarse, so each choice is run through the kernel against its experts alone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.fitting.subsets import luck
from seg_fusion_ros.fusion.guesses import fuse_without_guesses
from seg_fusion_ros.fusion.joint import Choice, JointCalibration, SubsetFit
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, POOLED
from seg_fusion_ros.fusion.rulebook import Rulebook, Voter, leaders_of
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.metrics import UNKNOWN, confusion, mean_iou
from seg_fusion_ros.sensors.picture import size_of

Frame = tuple[Mapping[str, Tensor], NDArray[np.uint8]]
"""The tensors by expert, and the labels."""
Counts = dict[Choice, NDArray[np.int64]]


class Scorer:
    """Fuses labelled frames under one calibration, and counts the pixels."""

    def __init__(
        self,
        classes: Sequence[str],
        joint: JointCalibration | None,
        voters: Mapping[str, Voter],
        trusted: Collection[str] = (),
    ) -> None:
        self._book, self._kernel = Rulebook(classes, joint), open_kernel("cpu")
        self._classes, self._voters, self._trusted = len(classes), voters, trusted

    def title(self, experts: Sequence[str]) -> str:
        return self._book.recipe(AUTO, tuple(self._voters[name] for name in experts)).title

    def counts(self, choice: Choice, frame: Frame) -> NDArray[np.int64]:
        """(K, K + 1), from those of its experts that the fusion node would take."""
        tensors, truth = frame
        live = [self._voters[name] for name in choice.experts if name in tensors]
        labels = np.full_like(truth, UNKNOWN)
        if voters := tuple(voter for voter in live if not voter.yields(live, self._trusted)):
            cells = on_one_grid([tensors[voter.name] for voter in voters])
            recipe = self._book.recipe(choice.method, voters)
            labels = fuse_without_guesses(self._kernel, cells, recipe, size_of(truth))[0]
        return confusion(truth, labels, self._classes)


def verified(
    joint: JointCalibration, voters: Mapping[str, Voter], frames: Iterable[Frame]
) -> JointCalibration:
    """A choice that loses to one of its experts gives way to the best of them and their pool."""
    scorer = Scorer(joint.classes, joint, voters)
    totals: defaultdict[tuple[str, ...], Counts] = defaultdict(dict)
    for frame in frames:
        counts: Counts = {}
        for fit in (fit for fit in joint.subsets if set(fit.experts) <= frame[0].keys()):
            for choice in _candidates(fit, voters):
                if choice not in counts:
                    counts[choice] = scorer.counts(choice, frame)
                totals[fit.experts][choice] = totals[fit.experts].get(choice, 0) + counts[choice]
    margin = 0.1 + luck(joint.frames)
    subsets = tuple(_kept_or_replaced(f, voters, totals[f.experts], margin) for f in joint.subsets)
    return joint.model_copy(update={"subsets": subsets})


def _candidates(fit: SubsetFit, voters: Mapping[str, Voter]) -> list[Choice]:
    """The present choice, the pool, then each expert that is no specialist, alone."""
    together = [Choice(method=method, experts=fit.experts) for method in (AUTO, POOLED)]
    leaders = leaders_of([voters[name] for name in fit.experts])
    return together + [Choice(method=AVERAGE, experts=(voter.name,)) for voter in leaders]


def _kept_or_replaced(
    fit: SubsetFit, voters: Mapping[str, Voter], counts: Counts, margin: float
) -> SubsetFit:
    present, pool, *alone = _candidates(fit, voters)
    if not counts or not any(
        mean_iou(counts[c]) > mean_iou(counts[present]) + margin for c in alone
    ):
        return fit
    rivals = [*alone, pool] if len(fit.experts) > 1 else alone
    return fit.model_copy(update={"auto": max(rivals, key=lambda choice: mean_iou(counts[choice]))})
