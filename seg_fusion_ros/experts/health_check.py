"""Decides, image by image, whether an expert can see. Time is read from the stamps."""

from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.card import Card, DepthInput, Input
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
_HOLD_MARGIN = 1.4
_NOISY_AFTER_S = 1.0
_FINE_WIDTH, _COARSE_SIZE = 160, (16, 12)
_OVER_CONTRAST, _OVER_FINE_CHANGE = 0.05, 0.4
_HOLD_S, _LONGEST_HOLD_S, _RELAPSE_WITHIN_S = 0.25, 2.0, 5.0
_ASSUMED_STEP_S = 0.03  # Where stamps stand still or go back.

_FIXES = {
    "black": "check the lens cap, the exposure and the light",
    "saturated": "check the exposure, or shade the camera",
    "noise": "check the cable and the gain",
    "covered": "the image shows no detail; clear the lens",
    "blurred": "clean or focus the lens",
    "frozen": "not one pixel changes; restart the driver, or for a simulator set use_sim_time, "
    "or for a still image set tolerate: [frozen] for this expert",
}

Clock = Literal["real", "simulated"]


@dataclass(frozen=True)
class ImageHealth:
    usable: bool
    blind_cause: str
    """Starts with the kind of blindness and a colon. Empty unless the expert is blind."""
    repeat: bool
    """The images are the ones before them again."""
    weight: Weight
    measures: tuple[Measures, ...]
    """One per camera."""
    still_since_ns: int | None = None
    """Set if the image is unchanged since this stamp, and so usable only in a still scene."""
    moved_ns: int | None = None
    """Set if its scene is at rest: when that last moved, or 0."""


class HealthCheck:
    """An expert with several cameras sees as well as the worst of them."""

    def __init__(
        self,
        card: Card,
        tolerate: Collection[Blindness] = (),
        limits: ImageLimits | None = None,
        clock: Clock | None = None,
    ) -> None:
        """The limits are the card's unless given.

        With a `clock`, repeated images may count as a still scene. Give one only if a fusion
        engine then compares the cameras with each other.
        """
        self._modalities = [spec.modality for spec in card.inputs]
        self._cameras = camera_checks(card, tolerate, limits, clock)

    def check(self, images: Sequence[CameraImage], stamp_ns: int) -> ImageHealth:
        pairs = zip(self._cameras, images, strict=True)
        results = [camera.check(image, stamp_ns) for camera, image in pairs]
        return results[0] if len(results) == 1 else self._worst(results)

    def reset(self) -> None:
        """Forgets all earlier images."""
        for camera in self._cameras:
            camera.reset()

    def recalibrate(self, card: Card) -> None:
        """Takes the card's limits, and keeps what it knows of the last images."""
        for camera, new in zip(self._cameras, camera_checks(card, ()), strict=True):
            camera.limits = new.limits

    def _worst(self, results: Sequence[ImageHealth]) -> ImageHealth:
        causes = (
            f"{one.blind_cause} (its {modality} camera)"
            for one, modality in zip(results, self._modalities, strict=True)
            if one.blind_cause
        )
        grid = max(size_of(one.weight) for one in results)
        weights = [cv2.resize(one.weight, grid) for one in results]
        still_ns = [one.still_since_ns for one in results if one.still_since_ns is not None]
        moved_ns = [one.moved_ns for one in results if one.moved_ns is not None]
        return ImageHealth(
            usable=all(one.usable for one in results),
            blind_cause=next(causes, ""),
            repeat=all(one.repeat for one in results),
            weight=np.min(np.array(weights, np.float32), axis=0),
            measures=tuple(one.measures[0] for one in results),
            still_since_ns=min(still_ns, default=None),
            moved_ns=max(moved_ns) if len(moved_ns) == len(results) else None,
        )


def camera_checks(
    card: Card,
    tolerate: Collection[Blindness],
    limits: ImageLimits | None = None,
    clock: Clock | None = None,
) -> list["CameraCheck"]:
    """One per input of the card."""
    stored = card.valid_calibration.picture_limits if card.valid_calibration else ()
    return [
        CameraCheck(spec, tolerate, limits or own or ImageLimits(), clock)
        for spec, own in zip_longest(card.inputs, stored)
    ]


class CameraCheck:
    def __init__(
        self,
        spec: Input,
        tolerate: Collection[Blindness],
        limits: ImageLimits,
        clock: Clock | None = None,
    ) -> None:
        self._spec, self._tolerate, self.limits, self._clock = spec, tolerate, limits, clock
        self.reset()

    def reset(self) -> None:
        self._motion, self._recovery = _Motion(self._clock == "simulated"), _Recovery()
        self._measures = Measures()
        self._stamp_ns: int | None = None

    def check(self, image: CameraImage, stamp_ns: int) -> ImageHealth:
        step_s, motion = self._advance_to(stamp_ns), self._motion
        repeat = motion.add(image, stamp_ns, step_s)
        if not repeat:
            self._measures = self._measure(image)
        may_be_still = "frozen" in self._tolerate or bool(self._clock and motion.may_lack_noise)
        blind = blindness(self._measures, image.modality, self.limits)
        if blind:
            motion.ignore_if_first()
        found = (blind, "frozen" if motion.frozen and not may_be_still else None)
        kind = next((kind for kind in found if kind and kind not in self._tolerate), None)
        cause = self._recovery.step(self._explain(kind, image) if kind else "", step_s)
        needs_still_scene = not (motion.hold_is_usual or "frozen" in self._tolerate)
        return ImageHealth(
            usable=(motion.hold_is_usual or may_be_still) and not cause,
            blind_cause=cause,
            repeat=repeat,
            weight=weight(self._measures, image.modality),
            measures=(self._measures,),
            still_since_ns=motion.since_ns if may_be_still and needs_still_scene else None,
            moved_ns=motion.moved_ns if may_be_still and not motion.moves else None,
        )

    def _advance_to(self, stamp_ns: int) -> float:
        """Returns the time since the last image."""
        step_s = 0.0 if self._stamp_ns is None else (stamp_ns - self._stamp_ns) / 1e9
        self._stamp_ns = stamp_ns
        return step_s if step_s > 0 else _ASSUMED_STEP_S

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
        return f"{kind}: {_FIXES[kind]}"


class _Recovery:
    """Blind at once, and back only after a healthy interval, which doubles with each relapse."""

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


class _Motion:
    """Whether a camera's images repeat, and when its scene last moved.

    A real sensor's noise changes every image, even on a parked robot, so repeats mean a frozen
    driver. A simulator may have no noise. Then only the other cameras can tell a freeze from a
    still scene, and the fusion node compares them.
    """

    def __init__(self, simulated: bool) -> None:
        """Under simulated time, noise does not count as motion."""
        self.may_lack_noise = True
        """Under simulated time, or if the first image stood still and no noise showed since."""
        self.since_ns = 0
        """The stamp with which the newest image first came."""
        self.moved_ns = 0
        self.moves = False
        self._simulated = simulated
        self._image: CameraImage | None = None
        self._distinct_images = self._repeats = 0
        self._held_s = 0.0
        """For how long the newest image has been repeated."""
        self._recent_holds_s: deque[float] = deque([0.0], maxlen=8)
        self._anchor: NDArray[np.float32] | None = None
        """The scene when it last moved."""
        self._noisy_s = 0.0
        """For how long each image has changed while the scene has not."""

    def add(self, image: CameraImage, stamp_ns: int, step_s: float) -> bool:
        """Returns whether it is a repeat."""
        self.since_ns = min(self.since_ns, stamp_ns)  # The clock may have been reset.
        if self.moved_ns > stamp_ns:
            self.moved_ns = 0
        pixels, last = without_border(image.pixels), self._image
        if last and last.intrinsics == image.intrinsics and np.array_equal(last.pixels, pixels):
            self._repeats, self._held_s, self.moves = (
                self._repeats + 1,
                self._held_s + step_s,
                False,
            )
            return True
        if not self.frozen:
            self._recent_holds_s.append(self._held_s)
        scene_changed = self._watch_noise(pixels, step_s)
        self.moves = scene_changed if self._simulated else last is not None
        if self.moves:
            self.moved_ns = stamp_ns
        self._image = replace(image, pixels=pixels.copy())  # A caller may reuse its buffer.
        self.since_ns, self._repeats, self._held_s = stamp_ns, 0, 0.0
        self._distinct_images += 1
        return False

    def ignore_if_first(self) -> None:
        """For a blind image. Real cameras too may start with equal, black ones."""
        if self._distinct_images == 1:
            self._distinct_images = 0

    @property
    def frozen(self) -> bool:
        return self._held_s > FROZEN_AFTER_S and self._repeats >= _FROZEN_AFTER_REPEATS

    @property
    def hold_is_usual(self) -> bool:
        """Whether this camera has lately held an image so long, and moved on.

        If not, this may be the start of a freeze, and the old image must not label a new scene.
        """
        return self._held_s <= _HOLD_MARGIN * max(self._recent_holds_s)

    def _watch_noise(self, pixels: NDArray[Any], step_s: float) -> bool:
        """Updates `may_lack_noise` from a new image. Returns whether a noiseless scene changed."""
        if self._distinct_images == 1:
            self.may_lack_noise = self._simulated or self.frozen
        scene_changed = self.may_lack_noise and self._scene_changed(pixels)
        self._noisy_s = 0.0 if scene_changed or self._repeats else self._noisy_s + step_s
        if self._noisy_s >= _NOISY_AFTER_S and not self._simulated:
            self.may_lack_noise = False
        return scene_changed

    def _scene_changed(self, pixels: NDArray[Any]) -> bool:
        """Averaging over large cells removes noise, and keeps motion."""
        step = max(pixels.shape[1] // _FINE_WIDTH, 1)
        scene, anchor = pixels[::step, ::step].astype(np.float32), self._anchor
        if anchor is None or anchor.shape != scene.shape:
            self._anchor = scene
            return False
        change = scene - anchor
        coarse = np.abs(cv2.resize(change, _COARSE_SIZE, interpolation=cv2.INTER_AREA)).mean()
        least = np.maximum(_OVER_CONTRAST * anchor.std(), _OVER_FINE_CHANGE * np.abs(change).mean())
        if changed := bool(coarse > least):
            self._anchor = scene
        return changed
