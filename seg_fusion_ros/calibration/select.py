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
from seg_fusion_ros.calibration.dirichlet import Tally
from seg_fusion_ros.calibration.pool import fit_confidence, fit_pool
from seg_fusion_ros.experts.card import Dirichlet, Pool
from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.guesses import fuse_without_guesses
from seg_fusion_ros.fusion.joint import Choice, JointCalibration, SubsetFit, subsets_of
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO, AVERAGE, METHODS, POOLED, pooled
from seg_fusion_ros.fusion.methods.rule import Rule, Statistics
from seg_fusion_ros.fusion.rules import ExpertParams, RuleCache, independent, leaders_of
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.metrics import UNKNOWN, confusion, mean_iou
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
        leading = [
            dirichlet if mapping.groups == classes.groups else None
            for dirichlet, mapping in zip(dirichlets, mappings, strict=True)
        ]
        frames = np.unique(self._cells.frame)
        self._blocks = np.array_split(frames, max(min(BLOCKS, len(frames)), 1))
        self._folds = [_Fold(b, _statistics_without(b, self._cells, leading)) for b in self._blocks]
        self._answers: dict[Choice, NDArray[np.uint8]] = {}
        self._fits: list[SubsetFit] = []

    def fit(self, subset: Sequence[int], overlap: bool) -> SubsetFit | None:
        """None if they never had evidence together, or a pool could not weigh their specialists."""
        seen, own = self._cells.seen_by(subset), self._cells.of(subset)
        level = [place for place, i in enumerate(subset) if self._mappings[i].partial]
        shown = [set(np.compress(~own.scarce, self._mappings[subset[i]].columns)) for i in level]
        if not seen.any() or len(level) == len(subset) or any(len(one) < 2 for one in shown):
            return None
        experts = tuple(self._names[i] for i in subset)
        pool, confidence = fit_pool(own, level=level), {}
        for method in (POOLED,) if level else (POOLED, *METHODS):
            scores = _held_out_scores(method, own, subset, self._folds, pool, level)
            log_linear = method == POOLED or (method == AVERAGE and len(subset) == 1)
            confidence[method] = fit_confidence(scores, own, log_linear)
            answers = np.zeros_like(self._cells.truth)
            answers[seen] = scores.argmax(axis=1)
            self._answers[Choice(method=method, experts=experts)] = answers
        rivals = [Choice(method=m, experts=experts) for m in ([POOLED] if overlap else confidence)]
        rivals += [Choice(method=AVERAGE, experts=(name,)) for name in experts]
        rivals += [fit.auto for fit in self._fits if set(fit.experts) < set(experts)]
        counts = {
            choice: _by_block(own, self._answers[choice][seen], self._blocks)
            for choice in rivals
            if choice in self._answers
        }
        mious = {c.title(len(experts)): round(mean_iou(n.sum(0)), 1) for c, n in counts.items()}
        fit = SubsetFit(
            experts=experts,
            pool=pool,
            confidence=confidence,
            auto=_choose(counts, experts, luck(len(np.unique(own.frame)))),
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
            rule = METHODS[method].rule([fold.statistics[i] for i in subset], cells.classes)
        tested = np.isin(cells.frame, fold.held_out)
        scores[tested] = rule.scores(list(cells.outputs[:, tested]))
    return scores


def _by_block(
    cells: Cells, answers: NDArray[np.uint8], blocks: list[NDArray[np.int32]]
) -> NDArray[np.float64]:
    """(blocks, K, K)"""
    masks = (np.isin(cells.frame, block) for block in blocks)
    return np.array([cells.where(mask).confusion(answers[mask]) for mask in masks if mask.any()])


def luck(frames: int) -> float:
    """The lead in mIoU that a worse choice may have on so few frames. From twenty on, none."""
    return max(30 / frames - 1.5, 0)


def _choose(
    counts: dict[Choice, NDArray[np.float64]], experts: tuple[str, ...], margin: float
) -> Choice:
    """The best of many noisy scores flatters itself, so the plain choice stays unless beaten.

    That is the expert's own answer, or for several their pool. Another method must lead by more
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


LabelledTensors = tuple[Mapping[str, Tensor], NDArray[np.uint8]]
"""The tensors by expert, and the labels."""
Counts = dict[Choice, NDArray[np.int64]]


class Scorer:
    """Fuses labelled frames under one calibration, and counts the pixels."""

    def __init__(
        self,
        classes: Sequence[str],
        joint: JointCalibration | None,
        voters: Mapping[str, ExpertParams],
        trusted: Collection[str] = (),
    ) -> None:
        self._book, self._kernel = RuleCache(classes, joint), open_kernel("cpu")
        self._classes, self._voters, self._trusted = len(classes), voters, trusted

    def title(self, experts: Sequence[str]) -> str:
        return self._book.recipe(AUTO, tuple(self._voters[name] for name in experts)).title

    def counts(self, choice: Choice, frame: LabelledTensors) -> NDArray[np.int64]:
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
    joint: JointCalibration, voters: Mapping[str, ExpertParams], frames: Iterable[LabelledTensors]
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


def _candidates(fit: SubsetFit, voters: Mapping[str, ExpertParams]) -> list[Choice]:
    """The present choice, the pool, then each expert that is no specialist, alone."""
    together = [Choice(method=method, experts=fit.experts) for method in (AUTO, POOLED)]
    leaders = leaders_of([voters[name] for name in fit.experts])
    return together + [Choice(method=AVERAGE, experts=(voter.name,)) for voter in leaders]


def _kept_or_replaced(
    fit: SubsetFit, voters: Mapping[str, ExpertParams], counts: Counts, margin: float
) -> SubsetFit:
    present, pool, *alone = _candidates(fit, voters)
    if not counts or not any(
        mean_iou(counts[c]) > mean_iou(counts[present]) + margin for c in alone
    ):
        return fit
    rivals = [*alone, pool] if len(fit.experts) > 1 else alone
    return fit.model_copy(update={"auto": max(rivals, key=lambda choice: mean_iou(counts[choice]))})
