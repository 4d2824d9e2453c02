"""Decides, picture by picture, whether an expert may vote. Time is read from the stamps."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import cv2
import numpy as np

from seg_fusion_ros.experts.card import Card, DepthInput, Input
from seg_fusion_ros.experts.pipeline import Inference
from seg_fusion_ros.experts.preprocessing import cropped
from seg_fusion_ros.sensors.health import Blindness, PictureLimits, Weight, blindness, weight
from seg_fusion_ros.sensors.measures import Measures, measure, without_border
from seg_fusion_ros.sensors.picture import Picture, size_of

FROZEN_AFTER_S = 0.5
_FROZEN_AFTER_REPEATS = 3  # However slow the camera, showing each picture three times is healthy.
_HABIT_MARGIN = 1.4
_HOLD_S, _LONGEST_HOLD_S, _RELAPSE_WITHIN_S = 0.25, 2.0, 5.0
_ASSUMED_STEP_S = 0.03  # Where stamps stand still or go back.

_CAUSES = {
    "black": "check the lens cap, the exposure and the light",
    "saturated": "check the exposure, or shade the camera",
    "noise": "check the cable and the gain",
    "covered": "the picture shows no detail; clear the lens",
    "blurred": "clean or focus the lens",
    "frozen": "not one pixel changes; restart the driver, or for a still image or a simulator "
    "without noise set tolerate: [frozen] for this expert",
}

Infer = Callable[[Sequence[Picture], Weight], Inference]


@dataclass(frozen=True)
class Verdict:
    votes: bool
    blind_cause: str
    """Starts with the kind of blindness and a colon. Empty unless the expert is blind."""
    repeat: bool
    """The pictures are the ones before them again."""
    weight: Weight
    measures: tuple[Measures, ...]
    """One per camera."""


class Lookout:
    def __init__(
        self, card: Card, tolerate: Collection[Blindness] = (), limits: PictureLimits | None = None
    ) -> None:
        """The limits are the card's unless given."""
        self._modalities = [spec.modality for spec in card.inputs]
        self._watches = watches_of(card, tolerate, limits)
        self._inference: Inference | None = None

    def answer(
        self, pictures: Sequence[Picture], stamp_ns: int, infer: Infer
    ) -> tuple[Verdict, Inference | None]:
        """There is no inference if the vote is withheld. Repeated pictures reuse the last one."""
        verdict = self.judge(pictures, stamp_ns)
        if not verdict.repeat:
            self.forget()
        if verdict.votes and self._inference is None:
            self._inference = infer(pictures, verdict.weight)
        return verdict, self._inference if verdict.votes else None

    def forget(self) -> None:
        """The next pictures are inferred, even if they are a repeat."""
        self._inference = None

    def recalibrate(self, card: Card) -> None:
        """Takes the card's limits, and keeps what it knows of the last pictures."""
        for watch, new in zip(self._watches, watches_of(card, ()), strict=True):
            watch.limits = new.limits

    def judge(self, pictures: Sequence[Picture], stamp_ns: int) -> Verdict:
        """An expert with several cameras sees as well as the worst of them."""
        pairs = zip(self._watches, pictures, strict=True)
        verdicts = [watch.judge(picture, stamp_ns) for watch, picture in pairs]
        if len(verdicts) == 1:
            return verdicts[0]
        causes = (
            f"{verdict.blind_cause} (its {modality} camera)"
            for verdict, modality in zip(verdicts, self._modalities, strict=True)
            if verdict.blind_cause
        )
        grid = max(size_of(verdict.weight) for verdict in verdicts)
        return Verdict(
            all(verdict.votes for verdict in verdicts),
            next(causes, ""),
            all(verdict.repeat for verdict in verdicts),
            np.min([cv2.resize(verdict.weight, grid) for verdict in verdicts], axis=0),
            tuple(verdict.measures[0] for verdict in verdicts),
        )


def watches_of(
    card: Card, tolerate: Collection[Blindness], limits: PictureLimits | None = None
) -> list["CameraWatch"]:
    stored = card.valid_calibration.picture_limits if card.valid_calibration else ()
    return [
        CameraWatch(spec, tolerate, limits or own or PictureLimits())
        for spec, own in zip_longest(card.inputs, stored)
    ]


class CameraWatch:
    def __init__(self, spec: Input, tolerate: Collection[Blindness], limits: PictureLimits) -> None:
        self._spec, self._tolerate, self.limits = spec, tolerate, limits
        self._repeats, self._recovery = _Repeats(), _Recovery()
        self._measures = Measures()
        self._stamp_ns: int | None = None

    def judge(self, picture: Picture, stamp_ns: int) -> Verdict:
        step_s = 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / 1e9
        step_s, self._stamp_ns = step_s if step_s > 0 else _ASSUMED_STEP_S, stamp_ns
        repeat = self._repeats.see(picture, step_s)
        if not repeat:
            self._measures = self._measure(picture)
        found = [
            blindness(self._measures, picture.modality, self.limits),
            "frozen" if self._repeats.frozen else None,
        ]
        kind = next((kind for kind in found if kind and kind not in self._tolerate), None)
        cause = self._recovery.step(self._explain(kind, picture) if kind else "", step_s)
        fresh = self._repeats.habitual or "frozen" in self._tolerate
        graded = weight(self._measures, picture.modality)
        return Verdict(fresh and not cause, cause, repeat, graded, (self._measures,))

    def _measure(self, picture: Picture) -> Measures:
        """What the crop hides, such as the robot's own body, is not judged."""
        seen = Picture(picture.modality, cropped(picture.pixels, self._spec.crop))
        if isinstance(self._spec, DepthInput):
            return measure(seen, (self._spec.min_m, self._spec.max_m))
        return measure(seen)

    def _explain(self, kind: str, picture: Picture) -> str:
        if kind == "no returns" and isinstance(self._spec, DepthInput):
            range_m = f"{self._spec.min_m:g} to {self._spec.max_m:g} m"
            sample_m = picture.pixels[::4, ::4]
            if np.count_nonzero(sample_m) <= sample_m.size // 10:
                return f"{kind}: no depth from {range_m}; uncover the camera, and check its emitter"
            return (
                f"{kind}: depth is about {np.median(sample_m[sample_m > 0]):.4g} m, outside "
                f"{range_m}; 16UC1 is read as millimetres and 32FC1 as metres, unless the rig "
                "gives the camera a depth_unit_m, such as 0.001"
            )
        return f"{kind}: {_CAUSES[kind]}"


class _Repeats:
    """A real sensor's noise changes every picture, even on a parked robot."""

    def __init__(self) -> None:
        self._picture: Picture | None = None
        self._count, self._held_s = 0, 0.0
        self._recent_holds_s: deque[float] = deque([0.0], maxlen=8)

    def see(self, picture: Picture, step_s: float) -> bool:
        pixels, last = without_border(picture.pixels), self._picture
        if last and last.intrinsics == picture.intrinsics and np.array_equal(last.pixels, pixels):
            self._count, self._held_s = self._count + 1, self._held_s + step_s
            return True
        if not self.frozen:
            self._recent_holds_s.append(self._held_s)
        self._picture = replace(picture, pixels=pixels.copy())  # A caller may reuse its buffer.
        self._count, self._held_s = 0, 0.0
        return False

    @property
    def frozen(self) -> bool:
        return self._held_s > FROZEN_AFTER_S and self._count >= _FROZEN_AFTER_REPEATS

    @property
    def habitual(self) -> bool:
        """Whether this camera has lately held a picture so long, and moved on.

        If not, this may be the start of a freeze, and the old picture must not vote on a new scene.
        """
        return self._held_s <= _HABIT_MARGIN * max(self._recent_holds_s)


class _Recovery:
    """Blind at once, and back only after a healthy spell, which doubles with each relapse."""

    def __init__(self) -> None:
        self._cause = ""
        self._hold_s = _HOLD_S
        self._healthy_s = float("inf")

    def step(self, cause: str, step_s: float) -> str:
        if not cause:
            self._healthy_s += step_s
            if self._healthy_s > self._hold_s:
                self._cause = ""
            return self._cause
        if not self._cause:
            relapse = self._healthy_s < self._hold_s + _RELAPSE_WITHIN_S
            self._hold_s = min(2 * self._hold_s, _LONGEST_HOLD_S) if relapse else _HOLD_S
        self._cause, self._healthy_s = cause, 0.0
        return cause
