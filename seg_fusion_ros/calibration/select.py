"""Fits each subset of experts, chooses its method, and checks the choice on whole images.

Cross-validation scores tensor cells. Upsampling can reorder the methods, above all where the
tensors are coarse, so each choice is then run through the kernel against its experts alone.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.calibration.cells import Cells
from seg_fusion_ros.calibration.collect import LabelledTensors
from seg_fusion_ros.calibration.dirichlet import Tally
from seg_fusion_ros.calibration.pool import fit_confidence, fit_pool
from seg_fusion_ros.experts.card import Dirichlet, Pool
from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.fusion.job import OfflineFusion
from seg_fusion_ros.fusion.joint import JointCalibration, subsets_of
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, CARD_RULES, POOLED, pooled
from seg_fusion_ros.fusion.methods.params import (
    Choice,
    ExpertParams,
    SubsetFit,
    broadest,
    independent,
)
from seg_fusion_ros.fusion.methods.rule import Rule, Statistics
from seg_fusion_ros.metrics import confusion, mean_iou
from seg_fusion_ros.sensors.image import size_of

BLOCKS = 5
_WORTH_MIOU = 1.0  # Cells are scored, not pixels, and upsampling moves methods by about this.


@dataclass(frozen=True)
class _Fold:
    held_out: NDArray[np.int32]
    """Frames. Where they are all there is, the fold is tested on what it learned from."""
    statistics: list[Statistics | None]


def fit_subsets(
    names: Sequence[str],
    cells: Cells,
    dirichlets: Sequence[Dirichlet],
    advance: Callable[[], None],
    cameras: Sequence[Collection[str]] = (),
    mappings: Sequence[ClassMapping] = (),
) -> list[SubsetFit]:
    """`cameras` and `mappings` are by expert. A subset is fitted in the classes that it knows."""
    mappings = mappings or [ClassMapping.whole(cells.classes)] * len(names)
    fitters: dict[ClassMapping, _Fitter] = {}
    fits = []
    for subset in subsets_of(len(names)):
        classes = joined(tuple(mappings[i] for i in subset))
        if classes not in fitters:
            fitters[classes] = _Fitter(names, cells, dirichlets, mappings, classes)
        overlap = bool(cameras) and len(independent([cameras[i] for i in subset])) < len(subset)
        if fit := fitters[classes].fit(subset, overlap):
            fits.append(fit.in_order(classes.columns))
        advance()
    return fits


class _Fitter:
    """Fits the subsets that tell the same classes apart, the smaller ones first."""

    def __init__(
        self,
        names: Sequence[str],
        cells: Cells,
        dirichlets: Sequence[Dirichlet],
        mappings: Sequence[ClassMapping],
        classes: ClassMapping,
    ) -> None:
        self._names, self._mappings = names, [mapping.among(classes) for mapping in mappings]
        self._cells = cells.in_own_classes(classes, mappings)
        of_the_base = [
            dirichlet if mapping.groups == classes.groups else None
            for dirichlet, mapping in zip(dirichlets, mappings, strict=True)
        ]
        frames = np.unique(self._cells.frame)
        self._blocks = np.array_split(frames, max(min(BLOCKS, len(frames)), 1))
        self._folds = [
            _Fold(b, _statistics_without(b, self._cells, of_the_base)) for b in self._blocks
        ]
        self._predictions: dict[Choice, NDArray[np.uint8]] = {}
        self._fits: list[SubsetFit] = []

    def fit(self, subset: Sequence[int], overlap: bool) -> SubsetFit | None:
        """None if they never had evidence together, or a pool could not weigh their specialists."""
        seen, own = self._cells.seen_by(subset), self._cells.of(subset)
        level = [position for position, i in enumerate(subset) if self._mappings[i].partial]
        shown = [set(np.compress(~own.scarce, self._mappings[subset[i]].columns)) for i in level]
        if not seen.any() or len(level) == len(subset) or any(len(one) < 2 for one in shown):
            return None
        experts = tuple(self._names[i] for i in subset)
        pool, confidence = fit_pool(own, level=level), {}
        for method in (POOLED,) if level else (POOLED, *CARD_RULES):
            scores = _held_out_scores(method, own, subset, self._folds, pool, level)
            log_linear = method == POOLED or (method == AVERAGE and len(subset) == 1)
            confidence[method] = fit_confidence(scores, own, log_linear)
            predictions = np.zeros_like(self._cells.truth)
            predictions[seen] = scores.argmax(axis=1)
            self._predictions[Choice(method=method, experts=experts)] = predictions
        candidates = [
            Choice(method=m, experts=experts) for m in ([POOLED] if overlap else confidence)
        ]
        candidates += [Choice(method=AVERAGE, experts=(name,)) for name in experts]
        candidates += [fit.auto for fit in self._fits if set(fit.experts) < set(experts)]
        counts = {
            choice: _by_block(own, self._predictions[choice][seen], self._blocks)
            for choice in candidates
            if choice in self._predictions
        }
        mious = {c.title(len(experts)): round(mean_iou(n.sum(0)), 1) for c, n in counts.items()}
        fit = SubsetFit(
            experts=experts,
            pool=pool,
            confidence=confidence,
            auto=_choose(counts, experts, chance_margin(len(np.unique(own.frame)))),
            cross_validated_miou=mious if len(self._blocks) > 1 else {},
        )
        self._fits.append(fit)
        return fit


def _learning_part(cells: Cells, held_out: NDArray[np.int32]) -> Cells:
    rest = ~np.isin(cells.frame, held_out)
    return cells.where(rest) if rest.any() else cells


def _statistics_without(
    held_out: NDArray[np.int32], cells: Cells, dirichlets: Sequence[Dirichlet | None]
) -> list[Statistics | None]:
    """The cards have seen every frame, so their tables are made again without the held-out ones."""
    statistics: list[Statistics | None] = []
    for expert, chosen in enumerate(dirichlets):
        tally = Tally.of_cells(_learning_part(cells.of([expert]), held_out), 0)
        fit = tally.dirichlet(chosen.beta, chosen.delta) if chosen and tally.counts.any() else None
        statistics.append(tally.statistics(fit) if fit else None)
    return statistics


def _held_out_scores(
    method: str,
    cells: Cells,
    subset: Sequence[int],
    folds: list[_Fold],
    start: Pool,
    level: Sequence[int],
) -> NDArray[np.float32]:
    """(N, K): each cell scored by a rule that never saw its block."""
    scores = np.empty(cells.outputs.shape[1:], np.float32)
    for fold in folds:
        rule: Rule
        if method == POOLED:
            pool = fit_pool(_learning_part(cells, fold.held_out), start, level)
            rule = pooled.rule(np.array(pool.weights), np.array(pool.bias))
        else:
            rule = CARD_RULES[method]([fold.statistics[i] for i in subset], cells.classes)
        tested = np.isin(cells.frame, fold.held_out)
        scores[tested] = rule.scores(list(cells.outputs[:, tested]))
    return scores


def _by_block(
    cells: Cells, predictions: NDArray[np.uint8], blocks: list[NDArray[np.int32]]
) -> NDArray[np.float64]:
    """(blocks, K, K)"""
    masks = (np.isin(cells.frame, block) for block in blocks)
    return np.array(
        [cells.where(mask).confusion(predictions[mask]) for mask in masks if mask.any()]
    )


def chance_margin(frames: int) -> float:
    """The lead in mIoU that a worse choice may have on so few frames. From twenty on, none."""
    return max(30 / frames - 1.5, 0)


def _choose(
    counts: dict[Choice, NDArray[np.float64]], experts: tuple[str, ...], margin: float
) -> Choice:
    """The best of many noisy scores flatters itself, so the plain choice stays unless beaten.

    That is the expert's own softmax, or for several their pool. Another method must lead by more
    than a point and two standard errors. Doing with fewer experts only has to lead.
    Any lead counts from `margin`.
    """
    plain = Choice(method=POOLED if len(experts) > 1 else AVERAGE, experts=experts)
    if len(counts[plain]) < 2:
        return plain

    def lead(choice: Choice) -> float:
        return mean_iou(counts[choice].sum(axis=0)) - mean_iou(counts[plain].sum(axis=0))

    def standard_error(choice: Choice) -> float:
        """Of the lead, by the jackknife."""
        rests = [[mean_iou(counts[c].sum(0) - one) for one in counts[c]] for c in (choice, plain)]
        return float(np.subtract(rests[0], rests[1]).std() * np.sqrt(len(counts[plain]) - 1))

    proven = [c for c in counts if lead(c) > max(2 * standard_error(c), _WORTH_MIOU)]
    fewer = [c for c in counts if len(c.experts) < len(experts)]
    return max([plain, *(c for c in (*proven, *fewer) if lead(c) > margin)], key=lead)


Counts = dict[Choice, NDArray[np.int64]]


def count_pixels(
    fusion: OfflineFusion, choice: Choice, frame: LabelledTensors
) -> NDArray[np.int64]:
    """(K, K + 1) confusion counts, from those of its experts that the fusion node would take."""
    tensors, truth = frame
    own = {name: tensors[name] for name in choice.experts if name in tensors}
    return confusion(truth, fusion.fuse(choice.method, own, size_of(truth)).labels, fusion.classes)


def verified(
    joint: JointCalibration, params: Mapping[str, ExpertParams], frames: Iterable[LabelledTensors]
) -> JointCalibration:
    """A choice that loses to one of its experts gives way to the best of them and their pool."""
    fusion = OfflineFusion(joint.classes, params.values(), joint, open_kernel("cpu"))
    totals: defaultdict[tuple[str, ...], Counts] = defaultdict(dict)
    for frame in frames:
        counts: Counts = {}
        for fit in (fit for fit in joint.subsets if set(fit.experts) <= frame[0].keys()):
            for choice in _to_verify(fit, params):
                if choice not in counts:
                    counts[choice] = count_pixels(fusion, choice, frame)
                totals[fit.experts][choice] = totals[fit.experts].get(choice, 0) + counts[choice]
    margin = 0.1 + chance_margin(joint.frames)
    subsets = tuple(_kept_or_replaced(f, params, totals[f.experts], margin) for f in joint.subsets)
    return joint.model_copy(update={"subsets": subsets})


def _to_verify(fit: SubsetFit, params: Mapping[str, ExpertParams]) -> list[Choice]:
    """The present choice, the pool, then each expert that is no specialist, alone."""
    together = [Choice(method=method, experts=fit.experts) for method in (AUTO, POOLED)]
    base = broadest([params[name] for name in fit.experts])
    return together + [Choice(method=AVERAGE, experts=(expert.name,)) for expert in base]


def _kept_or_replaced(
    fit: SubsetFit, params: Mapping[str, ExpertParams], counts: Counts, margin: float
) -> SubsetFit:
    present, pool, *alone = _to_verify(fit, params)
    if not counts or not any(
        mean_iou(counts[c]) > mean_iou(counts[present]) + margin for c in alone
    ):
        return fit
    candidates = [*alone, pool] if len(fit.experts) > 1 else alone
    return fit.model_copy(
        update={"auto": max(candidates, key=lambda choice: mean_iou(counts[choice]))}
    )
