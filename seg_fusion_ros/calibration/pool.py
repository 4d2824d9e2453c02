"""Fits a pool's weights and a rule's confidence, by regularised multinomial regression."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, logsumexp

from seg_fusion_ros.calibration.cells import Cells
from seg_fusion_ros.experts.card import Confidence, Pool
from seg_fusion_ros.experts.tensor import LOG_PROBABILITY
from seg_fusion_ros.fusion.methods.pooled import CLASS_WEIGHT_EXPONENT

Floats = NDArray[np.float64]
Features = Callable[[slice], NDArray[np.float32]]
"""(inputs, cells, K) for a run of the cells."""

_POOL_RIDGE, _CONFIDENCE_RIDGE, _SHARED_RIDGE = 0.01, 0.001, 0.001
_ENOUGH_FRAMES = 40  # With fewer, the per-class ridges grow in proportion.
_PINNED = 1e4  # A ridge that holds its term at zero.
_MAX_OFFSET = 15.0
_CHUNK_VALUES = 2**18
_MAX_ITERATIONS, _TOLERANCE = 40, 1e-5


def fit_pool(cells: Cells, start: Pool | None = None, level: Sequence[int] = ()) -> Pool:
    """The fit is for labels, so rare classes count for more. A `start` nearby only saves time.

    The experts whose indices are in `level` get one weight for all classes.
    """
    experts, known = len(cells.outputs), ~cells.scarce
    common, _ = _without_scarce(cells)
    table = np.zeros((experts + 1, cells.classes))
    table[:-1] = 1 / experts
    if common.classes > 1:
        counts = np.bincount(common.truth, common.weight)
        weight = common.weight * counts[common.truth] ** -CLASS_WEIGHT_EXPONENT
        # Terms that were fitted without the scarce classes may suppress them, so the ridge grows:
        # hardly if one class in nine is scarce, and enough to pin the terms if one in three is.
        strength = _POOL_RIDGE * (1 + (6 * cells.scarce.mean()) ** 6)
        ridge = np.full((experts + 1, common.classes), min(_ridge(common, strength), _PINNED))
        ridge[list(level)] = _PINNED
        first = np.array([*start.weights, start.bias]) if start else table / 2
        table[:, known] = _regress(
            lambda run: LOG_PROBABILITY.take(common.outputs[:, run]),
            common.truth,
            weight,
            ridge,
            first[:, known],
        )
        table[:, ~known] = table[:, known].mean(axis=1, keepdims=True)
    table[list(level)] = table[list(level)].mean(axis=1, keepdims=True)
    if common.classes > 1 and not known.all():
        log_p = LOG_PROBABILITY.take(cells.outputs)
        scores = np.einsum("ink,ik->nk", log_p, table[:-1], dtype=float)
        table[-1, ~known] += _scarce_offset(scores + table[-1], cells)
    return Pool(weights=tuple(map(_rounded, table[:-1])), bias=_rounded(table[-1]))


def fit_confidence(
    scores: NDArray[np.float32], cells: Cells, log_linear: bool = True
) -> Confidence:
    """From a rule's (N, K) scores, without class weights.

    Log loss suits a pool or a network's own output. Other scores are not log-probabilities at any
    one temperature, so theirs is then tuned to the confidence in the chosen label.
    """
    known, bias = ~cells.scarce, np.zeros(cells.classes)
    common, kept = _without_scarce(cells)
    if common.classes < 2:
        return Confidence(temperature=1.0, bias=_rounded(bias))
    all_scores, scores = scores, scores[np.ix_(kept, known)]
    scores -= scores.max(axis=1, keepdims=True)
    scale = max(float(-scores.mean()) / 4, 1e-2)  # Dirichlet's scores run to the thousands.
    ridge = np.outer([_PINNED, _ridge(common, _CONFIDENCE_RIDGE)], np.ones(common.classes))
    start = np.outer([0.7, 0.0], np.ones(common.classes))
    weight = common.weight.astype(np.float64)
    table = _regress(lambda run: scores[None, run] / scale, common.truth, weight, ridge, start)
    sharpness = max(table[0].mean(), 1e-6) / scale
    bias[known] = np.clip(table[1], -_MAX_OFFSET, _MAX_OFFSET)
    if not log_linear:
        sharpness *= _brier_factor(scores * sharpness, table[1], common)
    if not known.all():
        bias[~known] = _scarce_offset(all_scores * sharpness + bias, cells)
    temperature = np.clip(1 / sharpness, 1e-3, 1e6)
    return Confidence(temperature=float(f"{temperature:.5g}"), bias=_rounded(bias))


def _without_scarce(cells: Cells) -> tuple[Cells, NDArray[np.bool_]]:
    """The problem among the other classes alone, and which cells that keeps.

    Left in, a class that the frames lack would teach the fit never to predict it.
    """
    known = ~cells.scarce
    kept = known[cells.truth]
    if known.all():
        return cells, kept
    rest, renumbered = cells.where(kept), (np.cumsum(known) - 1).astype(np.uint8)
    return replace(rest, outputs=rest.outputs[:, :, known], truth=renumbered[rest.truth]), kept


def _scarce_offset(scores: NDArray[Any], cells: Cells) -> float:
    """How far to lower the scarce classes' (N, K) scores, which is seldom at all.

    Classes that n frames lack may well fill one frame in n + 1, but no more than that.
    """
    scarce = cells.scarce
    odds = logsumexp(scores[:, scarce], axis=1) - logsumexp(scores[:, ~scarce], axis=1)
    allowed = 1 / (len(np.unique(cells.frame)) + 1)

    def excess(offset: float) -> float:
        surplus = expit(odds + offset) - scarce[cells.truth]
        return float(np.average(surplus, weights=cells.weight)) - allowed

    if excess(0) <= 0:
        return 0.0
    return -_MAX_OFFSET if excess(-_MAX_OFFSET) >= 0 else float(brentq(excess, -_MAX_OFFSET, 0))


def _brier_factor(scores: NDArray[Any], bias: Floats, cells: Cells) -> float:
    """The factor on the scores that best predicts whether the label is right (Brier score)."""
    labels = scores.argmax(axis=1)
    by_class = np.ascontiguousarray(scores.T, np.float32)
    shifts = (bias[:, None] - bias[labels]).astype(np.float32)

    def error(log_factor: float) -> float:
        odds = np.exp(np.clip(math.exp(log_factor) * by_class + shifts, -30, 30)).sum(axis=0)
        return float(np.square(1 / odds - (labels == cells.truth)) @ cells.weight)

    return math.exp(minimize_scalar(error, bounds=(-1, 1), options={"xatol": 0.01}).x)


def _ridge(cells: Cells, strength: float) -> float:
    return strength * max(_ENOUGH_FRAMES / len(np.unique(cells.frame)), 1)


def _regress(
    features: Features,
    truth: NDArray[np.uint8],
    weight: Floats,
    ridge: Floats,
    start: Floats,
) -> Floats:
    """(inputs + 1, K): a row of weights per input, then the bias.

    A weight is one shared by the input's classes plus the class's own, which `ridge` holds near 0.
    This is Newton's method with step halving. SciPy's trust-exact, on the same derivatives, takes
    20 to 35% longer and moves calibrated weights by up to 0.002.
    """
    rows, classes = ridge.shape
    # This maps the parameters, the shared ones first, to the entries of the table.
    expand = np.hstack([np.repeat(np.eye(rows)[:, :-1], classes, axis=0), np.eye(ridge.size)])
    penalty = np.concatenate([np.full(rows - 1, _SHARED_RIDGE), ridge.ravel()])
    shared = start[:-1].mean(axis=1)
    own = np.where(ridge < _PINNED, start - np.append(shared, 0)[:, None], 0)
    best, best_loss = np.concatenate([shared, own.ravel()]), np.inf
    step, share = np.zeros_like(best), (weight / weight.sum()).astype(np.float32)
    for _ in range(_MAX_ITERATIONS):
        trial = best - step
        table = (expand @ trial).reshape(ridge.shape)
        loss, gradient, hessian = _derivatives(features, truth, share, table.astype(np.float32))
        loss += penalty @ trial**2
        if loss >= best_loss:
            step /= 2
            continue
        best, best_loss, gradient = trial, loss, expand.T @ gradient + 2 * penalty * trial
        step = np.linalg.solve(expand.T @ hessian @ expand + 2 * np.diag(penalty), gradient)
        if gradient @ step < _TOLERANCE:
            best = best - step
            break
    fitted: Floats = (expand @ best).reshape(ridge.shape)
    return fitted


def _derivatives(
    features: Features,
    truth: NDArray[np.uint8],
    share: NDArray[np.float32],
    table: NDArray[np.float32],
) -> tuple[float, Floats, Floats]:
    """The log loss, and its gradient and Hessian in the entries of `table`."""
    rows, classes = table.shape
    loss, gradient, hessian = 0.0, np.zeros(table.size), np.zeros((table.size, table.size))
    same_class = np.tile(np.eye(classes, dtype=bool), (rows, rows))
    length = max(_CHUNK_VALUES // table.size, 1000)
    for first in range(0, len(truth), length):
        run = slice(first, first + length)
        # Cells run along the last axis, so that sums over the classes are fast.
        inputs = np.ones((rows, classes, len(truth[run])), np.float32)
        inputs[:-1] = features(run).transpose(0, 2, 1)
        scores = np.einsum("ikn,ik->kn", inputs, table)
        scores -= scores.max(axis=0)
        p = np.exp(np.maximum(scores, -30))
        mass, true = p.sum(axis=0), (truth[run], np.arange(p.shape[1]))
        p /= mass
        loss += float((share[run] * (np.log(mass) - scores[true])).sum(dtype=np.float64))
        expected = (inputs * p).reshape(table.size, -1)
        weighted = expected * share[run]
        hessian += (weighted @ inputs.reshape(table.size, -1).T) * same_class
        hessian -= weighted @ expected.T
        p[true] -= 1
        gradient += np.einsum("ikn,kn->ik", inputs, p * share[run]).ravel()
    return loss, gradient, hessian


def _rounded(values: Floats) -> tuple[float, ...]:
    return tuple(round(float(value), 4) + 0.0 for value in values)  # Adding 0 avoids -0.0.
