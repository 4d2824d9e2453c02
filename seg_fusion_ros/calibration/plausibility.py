"""Tells labels that cannot be what the user meant from scenes that are merely hard.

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
    "be turned by 180 degrees": lambda maps: maps[:, ::-1, ::-1],
    "belong to the labelled frame after theirs": lambda maps: np.roll(maps, 1, axis=0),
    "belong to the labelled frame before theirs": lambda maps: np.roll(maps, -1, axis=0),
}


def doubt_of(
    mappings: Mapping[str, ClassMapping], classes: Sequence[str], frames: Iterable[LabelledTensors]
) -> str:
    """Why these labels should not calibrate these experts, and the fix. Empty if they may."""
    given, truth = _sketches(list(mappings), frames)
    experts = {name: Answers(mapping, given[name], truth) for name, mapping in mappings.items()}
    for name in experts:
        if 0 < (count := _scenes(given[name], truth)) < MIN_SCENES:  # The fit explains none.
            return (
                f"too few frames: calibrating needs {MIN_SCENES} labelled scenes that differ, and "
                f"'{name}' sees {count}; label more, best twenty"
            )
    best = max(answers.miou() for answers in experts.values())
    renumbered = max(answers.miou_renumbered() for answers in experts.values())
    for fault, change in _CHANGES.items():
        changed = max(answers.miou(change) for answers in experts.values())
        if changed > max(_BETTER_FACTOR * best, best + _BETTER_MIOU, renumbered):
            return (
                f"the labels seem to {fault}: with that undone, the best expert scores "
                f"{changed:.1f} mIoU in place of {best:.1f}; check them against the images"
            )
    return (
        _doubt_of_ids(experts, classes)
        or _doubt_of_some_frames(mappings, given, truth)
        or _doubt_of_chance(experts.values(), best)
    )


class Answers:
    """One expert's answers and the labels, as far as it tells those apart, in the rig's ids."""

    def __init__(self, mapping: ClassMapping, given: Maps, truth: Maps) -> None:
        self._classes, self._given = len(mapping.columns), given
        places = np.full(256, UNKNOWN, np.uint8)
        places[: mapping.own_classes] = mapping.places
        self._truth = places[mapping.own_labels(truth)]

    def miou(self, change: Callable[[Maps], Maps] = lambda maps: maps) -> float:
        return float(np.nan_to_num(mean_iou(self._counts(change(self._truth)))))

    def miou_renumbered(self) -> float:
        """If each label were the class that fits it best."""
        best = self._iou().max(axis=1)
        return float(best.sum() / max(np.count_nonzero(best), 1))

    def beats_chance(self) -> bool:
        """Whether it fits a frame's labels better than another frame's, where the two differ."""
        own, other = np.zeros((2, self._classes, self._classes + 1), np.int64)
        for turn in np.unique(np.linspace(1, len(self._truth) - 1, 8).astype(int)):
            turned = np.roll(self._truth, turn, axis=0)
            differ = (turned != self._truth) & (np.maximum(turned, self._truth) != UNKNOWN)
            own, other = (
                own + self._counts(self._truth, differ),
                other + self._counts(turned, differ),
            )
        return not own.any() or mean_iou(own) > _CHANCE_FACTOR * mean_iou(other)

    def misplaced(self) -> tuple[dict[int, int], int]:
        """By label, the class that it takes those pixels for; and how many labels it finds."""
        iou = self._iou()
        best = iou.max(axis=1)
        found = best >= _RECOGNISED_IOU
        wrong = np.flatnonzero(found & (iou.diagonal() < _MISSED_SHARE * best))
        return {int(k): int(iou[k].argmax()) for k in wrong}, int(found.sum()) - len(wrong)

    def _iou(self) -> NDArray[np.float64]:
        """(K labelled, K answered) in percent."""
        counts = self._counts(self._truth)[:, :-1]
        union = counts.sum(axis=1, keepdims=True) + counts.sum(axis=0) - counts
        iou: NDArray[np.float64] = 100 * counts / np.maximum(union, 1)
        return iou

    def _counts(self, truth: Maps, where: NDArray[np.bool_] | bool = True) -> NDArray[np.int64]:
        counted = np.where((self._given != UNKNOWN) & where, truth, UNKNOWN).astype(np.uint8)
        return confusion(counted, self._given, self._classes)


def _doubt_of_ids(experts: Mapping[str, Answers], classes: Sequence[str]) -> str:
    """An expert may take one class for another. It does not also take that other for a third."""
    findings = {name: answers.misplaced() for name, answers in experts.items()}
    most_right = max(right for _, right in findings.values())
    for name, (taken, right) in sorted(findings.items(), key=lambda item: -len(item[1][0])):
        chained = sum(answer in taken for answer in taken.values())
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
    mappings: Mapping[str, ClassMapping], given: Mapping[str, Maps], truth: Maps
) -> str:
    """Masks from two exports may differ in their ids, and then the right ones hide the wrong."""

    def is_shifted(one: slice) -> bool:
        found = [
            Answers(s, given[name][one], truth[one]).misplaced() for name, s in mappings.items()
        ]
        steps = [Counter(label - k for label, k in taken.items()) for taken, _ in found]
        shifted = max(max(own[1], own[-1]) for own in steps)
        return shifted >= 2 and shifted > max(right for _, right in found)

    places = [str(at + 1) for at in range(len(truth)) if is_shifted(slice(at, at + 1))]
    if len(places) < max(2, _SHIFTED_SHARE * len(truth)):
        return ""
    return (
        f"the label ids of some frames seem to be off by one: numbers {some_of(places)} of the "
        f"{len(truth)} labelled frames, in their order; check those masks' values"
    )


def _doubt_of_chance(experts: Iterable[Answers], best: float) -> str:
    if any(answers.beats_chance() for answers in experts):
        return ""
    return (
        f"no expert fits the labels better than it fits those of other frames (at best {best:.1f} "
        "mIoU); check that the labels belong to these images and that their ids are right. "
        "If so, these scenes need other experts: see seg-fusion train"
    )


def _scenes(given: Maps, truth: Maps) -> int:
    """Up to MIN_SCENES: the frames that an expert saw, less those that repeat another."""

    def same(one: int, other: int) -> bool:
        alike = mean_iou(confusion(truth[one], truth[other], UNKNOWN)) > _SAME_MIOU
        return alike and bool((given[one] == given[other]).mean() > _SAME_SHARE)

    kept: list[int] = []
    for frame in np.flatnonzero((np.maximum(given, truth) != UNKNOWN).any(axis=(1, 2))).tolist():
        if len(kept) < MIN_SCENES and not any(same(frame, other) for other in kept):
            kept.append(frame)
    return len(kept)


def _sketches(
    names: Sequence[str], frames: Iterable[LabelledTensors]
) -> tuple[dict[str, Maps], Maps]:
    """Each expert's answers, and the labels, on a small grid."""
    truths = []
    given: dict[str, list[NDArray[np.uint8]]] = {name: [] for name in names}
    for tensors, truth in frames:
        truths.append(resize_nearest(truth, _GRID))
        for name, maps in given.items():
            answer = np.full(_GRID[::-1], UNKNOWN)
            if (tensor := tensors.get(name)) is not None:
                answer = np.where(has_evidence(tensor), tensor.argmin(axis=2), UNKNOWN)
            maps.append(resize_nearest(answer.astype(np.uint8), _GRID))
    return {name: np.array(maps) for name, maps in given.items()}, np.array(truths)
