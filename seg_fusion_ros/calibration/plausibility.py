"""Tells wrong labels from scenes that are merely hard, before they calibrate anything.

In hard scenes an expert errs in all directions. Against wrong labels it is right in a way that
one change to the labels explains: other ids, a flip, or the labels of another frame.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.calibration.collect import LabelledTensors
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.experts.tensor import has_evidence
from seg_fusion_ros.metrics import UNKNOWN, confusion, mean_iou
from seg_fusion_ros.sensors.image import resize_nearest

Maps = NDArray[np.uint8]
"""(frames, h, w) class ids."""

MIN_SCENES = 3
_GRID = (64, 48)
_SAME_MIOU, _SAME_SHARE = 90.0, 0.9
_RECOGNISED_IOU, _MISSED_SHARE = 20.0, 0.25
_BETTER_FACTOR, _BETTER_MIOU = 1.5, 8.0
_CHANCE_FACTOR = 1.4
_SHIFTED_SHARE = 0.05

_CHANGES: dict[str, Callable[[Maps], Maps]] = {
    "be mirrored": lambda maps: maps[:, :, ::-1],
    "be upside down": lambda maps: maps[:, ::-1],
    "be rotated by 180 degrees": lambda maps: maps[:, ::-1, ::-1],
    "belong to the labelled frame after theirs": lambda maps: np.roll(maps, 1, axis=0),
    "belong to the labelled frame before theirs": lambda maps: np.roll(maps, -1, axis=0),
}


def doubt_of(
    mappings: Mapping[str, ClassMapping], classes: Sequence[str], frames: Iterable[LabelledTensors]
) -> str:
    """Why these labels should not calibrate these experts, and the fix. Empty if they may."""
    predicted, truth = _small_maps(list(mappings), frames)
    experts = {
        name: _Predictions(mapping, predicted[name], truth) for name, mapping in mappings.items()
    }
    for name in experts:
        count = _scenes(predicted[name], truth)
        if 0 < count < MIN_SCENES:  # An expert that saw no frame is reported by the fit.
            return (
                f"too few frames: calibrating needs {MIN_SCENES} labelled scenes that differ, and "
                f"'{name}' sees {count}; label more, best twenty"
            )
    best = max(predictions.miou() for predictions in experts.values())
    renumbered = max(predictions.miou_renumbered() for predictions in experts.values())
    for fault, change in _CHANGES.items():
        changed = max(predictions.miou(change) for predictions in experts.values())
        if changed > max(_BETTER_FACTOR * best, best + _BETTER_MIOU, renumbered):
            return (
                f"the labels seem to {fault}: with that undone, the best expert scores "
                f"{changed:.1f} mIoU in place of {best:.1f}; check them against the images"
            )
    return (
        _doubt_of_ids(experts, classes)
        or _doubt_of_some_frames(mappings, predicted, truth)
        or _doubt_of_chance(experts.values(), best)
    )


class _Predictions:
    """One expert's predictions and the labels, as far as it tells those apart, in the rig's ids."""

    def __init__(self, mapping: ClassMapping, predicted: Maps, truth: Maps) -> None:
        self._classes, self._predicted = len(mapping.columns), predicted
        rig_ids = np.full(256, UNKNOWN, np.uint8)
        rig_ids[: mapping.own_classes] = mapping.rig_ids
        self._truth = rig_ids[mapping.own_labels(truth)]

    def miou(self, change: Callable[[Maps], Maps] = lambda maps: maps) -> float:
        return float(np.nan_to_num(mean_iou(self._counts(change(self._truth)))))

    def miou_renumbered(self) -> float:
        """If each label were the class that fits it best."""
        best = self._iou().max(axis=1)
        return float(best.sum() / max(int(np.count_nonzero(best)), 1))

    def beats_chance(self) -> bool:
        """Whether it fits a frame's labels better than another frame's, where the two differ."""
        own, other = np.zeros((2, self._classes, self._classes + 1), np.int64)
        for offset in np.unique(np.linspace(1, len(self._truth) - 1, 8).astype(int)):
            rolled = np.roll(self._truth, offset, axis=0)
            differ = (rolled != self._truth) & (np.maximum(rolled, self._truth) != UNKNOWN)
            own += self._counts(self._truth, differ)
            other += self._counts(rolled, differ)
        return not own.any() or mean_iou(own) > _CHANCE_FACTOR * mean_iou(other)

    def misplaced(self) -> tuple[dict[int, int], int]:
        """The labels that it sees as another class, and the number that it sees as their own."""
        iou = self._iou()
        best = iou.max(axis=1)
        found = best >= _RECOGNISED_IOU
        wrong = np.flatnonzero(found & (iou.diagonal() < _MISSED_SHARE * best))
        return {int(k): int(iou[k].argmax()) for k in wrong}, int(found.sum()) - len(wrong)

    def _iou(self) -> NDArray[np.float64]:
        """(K labelled, K predicted) in percent."""
        counts = self._counts(self._truth)[:, :-1]
        union = counts.sum(axis=1, keepdims=True) + counts.sum(axis=0) - counts
        iou: NDArray[np.float64] = 100 * counts / np.maximum(union, 1)
        return iou

    def _counts(self, truth: Maps, where: NDArray[np.bool_] | bool = True) -> NDArray[np.int64]:
        counted = np.where((self._predicted != UNKNOWN) & where, truth, UNKNOWN).astype(np.uint8)
        return confusion(counted, self._predicted, self._classes)


def _doubt_of_ids(experts: Mapping[str, _Predictions], classes: Sequence[str]) -> str:
    """An expert may take one class for another. It does not also take that other for a third."""
    findings = {name: predictions.misplaced() for name, predictions in experts.items()}
    most_right = max(right for _, right in findings.values())
    for name, (taken, right) in sorted(findings.items(), key=lambda item: -len(item[1][0])):
        chained = sum(prediction in taken for prediction in taken.values())
        if chained < 2 and (len(taken) < 2 or len(taken) <= 2 * most_right):
            continue
        pairs = some_of([f"{classes[label]} as {classes[k]}" for label, k in taken.items()])
        if agreeing := [n for n, (own, count) in findings.items() if count > right and not own]:
            return (
                f"the classes of '{name}' seem to be in another order: it sees {pairs}, and "
                f"'{agreeing[0]}' does not; check the classes in its card, and its class map"
            )
        step, count = Counter(label - k for label, k in taken.items()).most_common(1)[0]
        fault = "in another order"
        if abs(step) == 1 and count > len(taken) / 2:
            fault = f"off by one, too {'high' if step > 0 else 'low'}"
        return (
            f"the label ids seem to be {fault}: '{name}' sees what is labelled {pairs}; "
            "check the masks' values against the list of classes"
        )
    return ""


def _doubt_of_some_frames(
    mappings: Mapping[str, ClassMapping], predicted: Mapping[str, Maps], truth: Maps
) -> str:
    """Masks from two exports may differ in their ids, and then the right ones hide the wrong."""

    def is_shifted(one: slice) -> bool:
        found = [
            _Predictions(s, predicted[name][one], truth[one]).misplaced()
            for name, s in mappings.items()
        ]
        steps = [Counter(label - k for label, k in taken.items()) for taken, _ in found]
        shifted = max(max(own[1], own[-1]) for own in steps)
        return shifted >= 2 and shifted > max(right for _, right in found)

    numbers = [str(at + 1) for at in range(len(truth)) if is_shifted(slice(at, at + 1))]
    if len(numbers) < max(2, _SHIFTED_SHARE * len(truth)):
        return ""
    return (
        f"the label ids of some frames seem to be off by one: numbers {some_of(numbers)} of the "
        f"{len(truth)} labelled frames, in their order; check those masks' values"
    )


def _doubt_of_chance(experts: Iterable[_Predictions], best: float) -> str:
    if any(predictions.beats_chance() for predictions in experts):
        return ""
    return (
        f"no expert fits the labels better than it fits those of other frames (at best {best:.1f} "
        "mIoU); check that the labels belong to these images and that their ids are right. "
        "If so, these scenes need other experts: see seg-fusion train"
    )


def _scenes(predicted: Maps, truth: Maps) -> int:
    """Up to MIN_SCENES: the frames that an expert saw, less those that repeat another."""

    def same(one: int, other: int) -> bool:
        alike = mean_iou(confusion(truth[one], truth[other], UNKNOWN)) > _SAME_MIOU
        return alike and bool((predicted[one] == predicted[other]).mean() > _SAME_SHARE)

    kept: list[int] = []
    for frame in np.flatnonzero(
        (np.maximum(predicted, truth) != UNKNOWN).any(axis=(1, 2))
    ).tolist():
        if len(kept) < MIN_SCENES and not any(same(frame, other) for other in kept):
            kept.append(frame)
    return len(kept)


def _small_maps(
    names: Sequence[str], frames: Iterable[LabelledTensors]
) -> tuple[dict[str, Maps], Maps]:
    """Each expert's predictions, and the labels, on a small grid."""
    truths = []
    predicted: dict[str, list[NDArray[np.uint8]]] = {name: [] for name in names}
    for tensors, truth in frames:
        truths.append(resize_nearest(truth, _GRID))
        for name, maps in predicted.items():
            prediction = np.full(_GRID[::-1], UNKNOWN)
            if (tensor := tensors.get(name)) is not None:
                prediction = np.where(has_evidence(tensor), tensor.argmin(axis=2), UNKNOWN)
            maps.append(resize_nearest(prediction.astype(np.uint8), _GRID))
    return {name: np.array(maps) for name, maps in predicted.items()}, np.array(truths)
