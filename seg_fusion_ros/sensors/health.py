"""From a picture's measures to a verdict: blind, or worth a weight between 0.3 and 1."""

from collections.abc import Sequence
from typing import Annotated, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from seg_fusion_ros.schema import Schema
from seg_fusion_ros.sensors.measures import Measures
from seg_fusion_ros.sensors.picture import Modality

Blindness = Literal["black", "saturated", "noise", "covered", "blurred", "frozen", "no returns"]
Weight = NDArray[np.float32]
"""(h, w) over the picture that was measured, and (1, 1) where it is even."""

MIN_WEIGHT = 0.3  # On the validation frames, a ruined picture at this weight costs about nothing.
_MIN_RETURNS = 0.02
_FAR_M = 8.0  # One distance everywhere is a wall if it is near, and a range limit if it is far.
_LOOSENING_SHARE, _LOOSENING_MARGIN = 0.05, 1.3


class PictureLimits(Schema):
    """Past any of these, a picture is blind. The bounds keep a card from tightening them."""

    min_contrast: Annotated[float, Field(ge=0, le=1.0)] = 1.0
    max_saturated: Annotated[float, Field(ge=0.9, le=1)] = 0.9
    max_noise: Annotated[float, Field(ge=2.0)] = 2.0
    min_sharpness: Annotated[float, Field(ge=0, le=0.07)] = 0.07


LOOSEST = PictureLimits(min_contrast=0.3, max_saturated=0.97, max_noise=4.0, min_sharpness=0.01)
"""As far as calibration goes, so that faulty calibration frames cannot switch a check off."""


def blindness(seen: Measures, modality: Modality, limits: PictureLimits) -> Blindness | None:
    if seen.returns < _MIN_RETURNS:
        return "no returns"
    if seen.saturated > limits.max_saturated and (modality != "depth" or seen.level >= _FAR_M):
        return "saturated"
    noisy = seen.noise > limits.max_noise
    if noisy and seen.noise * seen.contrast > 8:  # Less is a sensor's own, behind a cover.
        return "noise"
    if noisy or seen.contrast < limits.min_contrast:
        return "black" if seen.level < 0.05 else "covered"
    return "blurred" if max(seen.sharpness, 0) < limits.min_sharpness else None


def weight(seen: Measures, modality: Modality) -> Weight:
    """The worst symptom decides."""
    symptoms = [1.0, seen.least_sharpness / 0.18, 0.2 / max(seen.noise, 1e-9)]
    if modality != "depth":
        symptoms.append(1.3 - 2 * seen.saturated)
    if modality == "rgb":  # Thermal is stretched before the network sees it.
        symptoms.append(seen.contrast / 12)
    overall = max(min(symptoms), MIN_WEIGHT)
    if seen.covered is None:
        return np.full((1, 1), overall, np.float32)
    rows, columns = (round(side / 14) for side in seen.covered.shape)  # The border, put back.
    covered = cv2.copyMakeBorder(seen.covered, rows, rows, columns, columns, cv2.BORDER_REPLICATE)
    return np.where(covered, MIN_WEIGHT, overall).astype(np.float32)


def loosened(healthy: Sequence[Measures]) -> PictureLimits:
    """Limits that leave a margin to all but the worst few of these pictures."""
    default = PictureLimits()

    def limit(key: str, values: list[float], sign: int) -> float:
        """`sign` is 1 for an upper limit."""
        worst = sorted(values, reverse=sign > 0)[int(_LOOSENING_SHARE * len(values))]
        low, high = sorted((getattr(default, key), getattr(LOOSEST, key)))
        return round(float(np.clip(worst * _LOOSENING_MARGIN**sign, low, high)), 3)

    return PictureLimits(
        min_contrast=limit("min_contrast", [seen.contrast for seen in healthy], -1),
        max_saturated=limit("max_saturated", [seen.saturated for seen in healthy], 1),
        max_noise=limit("max_noise", [seen.noise for seen in healthy], 1),
        min_sharpness=limit("min_sharpness", [seen.sharpness for seen in healthy], -1),
    )
