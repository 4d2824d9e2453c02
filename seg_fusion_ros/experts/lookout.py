"""Decides, picture by picture, whether an expert may vote. Time is read from the stamps."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

import cv2
import numpy as np

from seg_fusion_ros.experts.card import Card, DepthInput, Input
from seg_fusion_ros.experts.pipeline import Inference
from seg_fusion_ros.experts.preprocessing import cropped
from seg_fusion_ros.experts.stillness import Stillness
from seg_fusion_ros.sensors.health import Blindness, PictureLimits, Weight, blindness, weight
from seg_fusion_ros.sensors.measures import Measures, measure
from seg_fusion_ros.sensors.picture import Picture, size_of

_HOLD_S, _LONGEST_HOLD_S, _RELAPSE_WITHIN_S = 0.25, 2.0, 5.0
_ASSUMED_STEP_S = 0.03  # Where stamps stand still or go back.

_CAUSES = {
    "black": "check the lens cap, the exposure and the light",
    "saturated": "check the exposure, or shade the camera",
    "noise": "check the cable and the gain",
    "covered": "the picture shows no detail; clear the lens",
    "blurred": "clean or focus the lens",
    "frozen": "not one pixel changes; restart the driver, or for a simulator set use_sim_time, "
    "or for a still image set tolerate: [frozen] for this expert",
}

Infer = Callable[[Sequence[Picture], Weight], Inference]
Clock = Literal["real", "simulated"]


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
    still_since_ns: int | None = None
    """Set if it votes with a picture that is unchanged since, as only a still scene allows."""
    moved_ns: int | None = None
    """Set if its scene is at rest: when that last moved, or 0."""


class Lookout:
    def __init__(
        self,
        card: Card,
        tolerate: Collection[Blindness] = (),
        limits: PictureLimits | None = None,
        clock: Clock | None = None,
    ) -> None:
        """The limits are the card's unless given.

        Give `clock` only if the verdicts reach a roster. Without it, no scene counts as still.
        """
        self._modalities = [spec.modality for spec in card.inputs]
        self._watches = watches_of(card, tolerate, limits, clock)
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
        still_ns = [one.still_since_ns for one in verdicts if one.still_since_ns is not None]
        moved_ns = [one.moved_ns for one in verdicts if one.moved_ns is not None]
        return Verdict(
            all(verdict.votes for verdict in verdicts),
            next(causes, ""),
            all(verdict.repeat for verdict in verdicts),
            np.min([cv2.resize(verdict.weight, grid) for verdict in verdicts], axis=0),
            tuple(verdict.measures[0] for verdict in verdicts),
            min(still_ns, default=None),
            max(moved_ns) if len(moved_ns) == len(verdicts) else None,
        )


def watches_of(
    card: Card,
    tolerate: Collection[Blindness],
    limits: PictureLimits | None = None,
    clock: Clock | None = None,
) -> list["CameraWatch"]:
    stored = card.valid_calibration.picture_limits if card.valid_calibration else ()
    return [
        CameraWatch(spec, tolerate, limits or own or PictureLimits(), clock)
        for spec, own in zip_longest(card.inputs, stored)
    ]


class CameraWatch:
    def __init__(
        self,
        spec: Input,
        tolerate: Collection[Blindness],
        limits: PictureLimits,
        clock: Clock | None = None,
    ) -> None:
        self._spec, self._tolerate, self.limits = spec, tolerate, limits
        self._stillness, self._recovery = Stillness(clock == "simulated"), _Recovery()
        self._clock = clock
        self._measures = Measures()
        self._stamp_ns: int | None = None

    def judge(self, picture: Picture, stamp_ns: int) -> Verdict:
        step_s = 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / 1e9
        step_s, self._stamp_ns = step_s if step_s > 0 else _ASSUMED_STEP_S, stamp_ns
        stillness = self._stillness
        if not (repeat := stillness.see(picture, stamp_ns, step_s)):
            self._measures = self._measure(picture)
        tolerant = "frozen" in self._tolerate
        may_rest = tolerant or bool(self._clock and stillness.may_lack_noise)
        found = [
            blindness(self._measures, picture.modality, self.limits),
            "frozen" if stillness.frozen and not may_rest else None,
        ]
        if found[0]:
            stillness.discount()
        kind = next((kind for kind in found if kind and kind not in self._tolerate), None)
        cause = self._recovery.step(self._explain(kind, picture) if kind else "", step_s)
        return Verdict(
            (stillness.habitual or may_rest) and not cause,
            cause,
            repeat,
            weight(self._measures, picture.modality),
            (self._measures,),
            stillness.since_ns if may_rest and not (tolerant or stillness.habitual) else None,
            stillness.moved_ns if may_rest and not stillness.moves else None,
        )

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
