"""Whether a camera's pictures repeat, and when its scene last moved.

A real sensor's noise changes every picture, even on a parked robot, so repeats mean a frozen
driver. A simulator may have no noise. Then only the other cameras can tell a freeze from a still
scene, and the fusion node compares them.
"""

from collections import deque
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.measures import without_border
from seg_fusion_ros.sensors.picture import Picture

FROZEN_AFTER_S = 0.5
_FROZEN_AFTER_REPEATS = 3  # However slow the camera, showing each picture three times is healthy.
_HABIT_MARGIN = 1.4
_NOISY_AFTER_S = 1.0
_FINE_WIDTH, _COARSE_SIZE = 160, (16, 12)
_OVER_CONTRAST, _OVER_FINE_CHANGE = 0.05, 0.4


class Stillness:
    def __init__(self, simulated: bool) -> None:
        """Under simulated time, noise does not count as motion."""
        self._simulated = simulated
        self._picture: Picture | None = None
        self._count, self._held_s, self._changes = 0, 0.0, 0
        self._recent_holds_s: deque[float] = deque([0.0], maxlen=8)
        self._anchor: NDArray[np.float32] | None = None
        """The scene when it last moved."""
        self.may_lack_noise = True
        """Under simulated time, or if the first picture stood still and no noise showed since."""
        self._noisy_s = 0.0
        """For how long each picture has changed while the scene has not."""
        self.since_ns = 0
        """The stamp with which the newest picture first came."""
        self.moved_ns = 0
        self.moves = False

    def see(self, picture: Picture, stamp_ns: int, step_s: float) -> bool:
        """Returns whether it is a repeat."""
        pixels, last = without_border(picture.pixels), self._picture
        self.since_ns, self.moves = min(self.since_ns, stamp_ns), False
        self.moved_ns *= self.moved_ns <= stamp_ns  # The clock may have been reset.
        if last and last.intrinsics == picture.intrinsics and np.array_equal(last.pixels, pixels):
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
        self._picture = replace(picture, pixels=pixels.copy())  # A caller may reuse its buffer.
        self._count, self._held_s, self._changes = 0, 0.0, self._changes + 1
        return False

    def discount(self) -> None:
        """The newest picture is blind. Real cameras too may start with equal, black ones."""
        if self._changes == 1:
            self._changes = 0

    @property
    def frozen(self) -> bool:
        return self._held_s > FROZEN_AFTER_S and self._count >= _FROZEN_AFTER_REPEATS

    @property
    def habitual(self) -> bool:
        """Whether this camera has lately held a picture so long, and moved on.

        If not, this may be the start of a freeze, and the old picture must not vote on a new scene.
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
