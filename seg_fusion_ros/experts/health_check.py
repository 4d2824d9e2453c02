"""Decides, image by image, whether an expert can see. Time is read from the stamps."""

from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Card, DepthInput, Input
from seg_fusion_ros.experts.model import Inference
from seg_fusion_ros.experts.preprocessing import cropped
from seg_fusion_ros.sensors.health import (
    Blindness,
    ImageLimits,
    Measures,
    Weight,
    blindness,
    measure,
    weight,
    without_border,
)
from seg_fusion_ros.sensors.image import CameraImage, size_of

FROZEN_AFTER_S = 0.5
_FROZEN_AFTER_REPEATS = 3  # However slow the camera, showing each image three times is healthy.
_HABIT_MARGIN = 1.4
_NOISY_AFTER_S = 1.0
_FINE_WIDTH, _COARSE_SIZE = 160, (16, 12)
_OVER_CONTRAST, _OVER_FINE_CHANGE = 0.05, 0.4


class Stillness:
    """Whether a camera's images repeat, and when its scene last moved.

    A real sensor's noise changes every image, even on a parked robot, so repeats mean a frozen
    driver. A simulator may have no noise. Then only the other cameras can tell a freeze from a
    still scene, and the fusion node compares them.
    """

    def __init__(self, simulated: bool) -> None:
        """Under simulated time, noise does not count as motion."""
        self._simulated = simulated
        self._image: CameraImage | None = None
        self._count, self._held_s, self._changes = 0, 0.0, 0
        self._recent_holds_s: deque[float] = deque([0.0], maxlen=8)
        self._anchor: NDArray[np.float32] | None = None
        """The scene when it last moved."""
        self.may_lack_noise = True
        """Under simulated time, or if the first image stood still and no noise showed since."""
        self._noisy_s = 0.0
        """For how long each image has changed while the scene has not."""
        self.since_ns = 0
        """The stamp with which the newest image first came."""
        self.moved_ns = 0
        self.moves = False

    def see(self, image: CameraImage, stamp_ns: int, step_s: float) -> bool:
        """Returns whether it is a repeat."""
        pixels, last = without_border(image.pixels), self._image
        self.since_ns, self.moves = min(self.since_ns, stamp_ns), False
        self.moved_ns *= self.moved_ns <= stamp_ns  # The clock may have been reset.
        if last and last.intrinsics == image.intrinsics and np.array_equal(last.pixels, pixels):
            self._count, self._held_s = self._count + 1, self._held_s + step_s
            return True
        if not self.frozen:
            self._recent_holds_s.append(self._held_s)
        if self._changes == 1:
            self.may_lack_noise = self._simulated or self.frozen
        changed = self.may_lack_noise and self._scene_changed(pixels)
        self._noisy_s = 0.0 if changed or self._count else self._noisy_s + step_s
        self.may_lack_noise &= self._simulated or self._noisy_s < _NOISY_AFTER_S
        self.moves = changed if self._simulated else last is not None
        self.since_ns, self.moved_ns = stamp_ns, stamp_ns if self.moves else self.moved_ns
        self._image = replace(image, pixels=pixels.copy())  # A caller may reuse its buffer.
        self._count, self._held_s, self._changes = 0, 0.0, self._changes + 1
        return False

    def discount(self) -> None:
        """The newest image is blind. Real cameras too may start with equal, black ones."""
        if self._changes == 1:
            self._changes = 0

    @property
    def frozen(self) -> bool:
        return self._held_s > FROZEN_AFTER_S and self._count >= _FROZEN_AFTER_REPEATS

    @property
    def habitual(self) -> bool:
        """Whether this camera has lately held an image so long, and moved on.

        If not, this may be the start of a freeze, and the old image must not vote on a new scene.
        """
        return self._held_s <= _HABIT_MARGIN * max(self._recent_holds_s)

    def _scene_changed(self, pixels: NDArray[Any]) -> bool:
        """Averaging over large cells removes noise, and keeps motion."""
        step = max(pixels.shape[1] // _FINE_WIDTH, 1)
        scene, anchor = pixels[::step, ::step].astype(np.float32), self._anchor
        if anchor is None or anchor.shape != scene.shape:
            self._anchor = scene
            return False
        change = scene - anchor
        coarse = np.abs(cv2.resize(change, _COARSE_SIZE, interpolation=cv2.INTER_AREA)).mean()
        least = max(_OVER_CONTRAST * anchor.std(), _OVER_FINE_CHANGE * np.abs(change).mean())
        if changed := bool(coarse > least):
            self._anchor = scene
        return changed


_HOLD_S, _LONGEST_HOLD_S, _RELAPSE_WITHIN_S = 0.25, 2.0, 5.0
_ASSUMED_STEP_S = 0.03  # Where stamps stand still or go back.

_CAUSES = {
    "black": "check the lens cap, the exposure and the light",
    "saturated": "check the exposure, or shade the camera",
    "noise": "check the cable and the gain",
    "covered": "the image shows no detail; clear the lens",
    "blurred": "clean or focus the lens",
    "frozen": "not one pixel changes; restart the driver, or for a simulator set use_sim_time, "
    "or for a still image set tolerate: [frozen] for this expert",
}

Infer = Callable[[Sequence[CameraImage], Weight], Inference]
Clock = Literal["real", "simulated"]


@dataclass(frozen=True)
class ImageHealth:
    votes: bool
    blind_cause: str
    """Starts with the kind of blindness and a colon. Empty unless the expert is blind."""
    repeat: bool
    """The images are the ones before them again."""
    weight: Weight
    measures: tuple[Measures, ...]
    """One per camera."""
    still_since_ns: int | None = None
    """Set if it votes with an image that is unchanged since, as only a still scene allows."""
    moved_ns: int | None = None
    """Set if its scene is at rest: when that last moved, or 0."""


class HealthCheck:
    def __init__(
        self,
        card: Card,
        tolerate: Collection[Blindness] = (),
        limits: ImageLimits | None = None,
        clock: Clock | None = None,
    ) -> None:
        """The limits are the card's unless given.

        Give `clock` only if the healths reach a roster. Without it, no scene counts as still.
        """
        self._modalities = [spec.modality for spec in card.inputs]
        self._watches = watches_of(card, tolerate, limits, clock)
        self._inference: Inference | None = None

    def answer(
        self, images: Sequence[CameraImage], stamp_ns: int, infer: Infer
    ) -> tuple[ImageHealth, Inference | None]:
        """There is no inference if the vote is withheld. Repeated images reuse the last one."""
        health = self.judge(images, stamp_ns)
        if not health.repeat:
            self.forget()
        if health.votes and self._inference is None:
            self._inference = infer(images, health.weight)
        return health, self._inference if health.votes else None

    def forget(self) -> None:
        """The next images are inferred, even if they are a repeat."""
        self._inference = None

    def recalibrate(self, card: Card) -> None:
        """Takes the card's limits, and keeps what it knows of the last images."""
        for watch, new in zip(self._watches, watches_of(card, ()), strict=True):
            watch.limits = new.limits

    def judge(self, images: Sequence[CameraImage], stamp_ns: int) -> ImageHealth:
        """An expert with several cameras sees as well as the worst of them."""
        pairs = zip(self._watches, images, strict=True)
        healths = [watch.judge(image, stamp_ns) for watch, image in pairs]
        if len(healths) == 1:
            return healths[0]
        causes = (
            f"{health.blind_cause} (its {modality} camera)"
            for health, modality in zip(healths, self._modalities, strict=True)
            if health.blind_cause
        )
        grid = max(size_of(health.weight) for health in healths)
        still_ns = [one.still_since_ns for one in healths if one.still_since_ns is not None]
        moved_ns = [one.moved_ns for one in healths if one.moved_ns is not None]
        return ImageHealth(
            all(health.votes for health in healths),
            next(causes, ""),
            all(health.repeat for health in healths),
            np.min([cv2.resize(health.weight, grid) for health in healths], axis=0),
            tuple(health.measures[0] for health in healths),
            min(still_ns, default=None),
            max(moved_ns) if len(moved_ns) == len(healths) else None,
        )


def watches_of(
    card: Card,
    tolerate: Collection[Blindness],
    limits: ImageLimits | None = None,
    clock: Clock | None = None,
) -> list["CameraWatch"]:
    stored = card.valid_calibration.picture_limits if card.valid_calibration else ()
    return [
        CameraWatch(spec, tolerate, limits or own or ImageLimits(), clock)
        for spec, own in zip_longest(card.inputs, stored)
    ]


class CameraWatch:
    def __init__(
        self,
        spec: Input,
        tolerate: Collection[Blindness],
        limits: ImageLimits,
        clock: Clock | None = None,
    ) -> None:
        self._spec, self._tolerate, self.limits = spec, tolerate, limits
        self._stillness, self._recovery = Stillness(clock == "simulated"), _Recovery()
        self._clock = clock
        self._measures = Measures()
        self._stamp_ns: int | None = None

    def judge(self, image: CameraImage, stamp_ns: int) -> ImageHealth:
        step_s = 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / 1e9
        step_s, self._stamp_ns = step_s if step_s > 0 else _ASSUMED_STEP_S, stamp_ns
        stillness = self._stillness
        if not (repeat := stillness.see(image, stamp_ns, step_s)):
            self._measures = self._measure(image)
        tolerant = "frozen" in self._tolerate
        may_rest = tolerant or bool(self._clock and stillness.may_lack_noise)
        found = [
            blindness(self._measures, image.modality, self.limits),
            "frozen" if stillness.frozen and not may_rest else None,
        ]
        if found[0]:
            stillness.discount()
        kind = next((kind for kind in found if kind and kind not in self._tolerate), None)
        cause = self._recovery.step(self._explain(kind, image) if kind else "", step_s)
        return ImageHealth(
            (stillness.habitual or may_rest) and not cause,
            cause,
            repeat,
            weight(self._measures, image.modality),
            (self._measures,),
            stillness.since_ns if may_rest and not (tolerant or stillness.habitual) else None,
            stillness.moved_ns if may_rest and not stillness.moves else None,
        )

    def _measure(self, image: CameraImage) -> Measures:
        """What the crop hides, such as the robot's own body, is not judged."""
        seen = CameraImage(image.modality, cropped(image.pixels, self._spec.crop))
        if isinstance(self._spec, DepthInput):
            return measure(seen, (self._spec.min_m, self._spec.max_m))
        return measure(seen)

    def _explain(self, kind: str, image: CameraImage) -> str:
        if kind == "no returns" and isinstance(self._spec, DepthInput):
            range_m = f"{self._spec.min_m:g} to {self._spec.max_m:g} m"
            sample_m = image.pixels[::4, ::4]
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
