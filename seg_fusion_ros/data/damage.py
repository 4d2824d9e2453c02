"""What each kind of fault does to a picture. Severity runs up to 1, which leaves nothing of use."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from seg_fusion_ros.sensors.picture import Picture

Values = NDArray[Any]
"""A picture's pixels as float32."""

_BLUR_WIDTHS = 1 / 80
_SMEAR_WIDTHS = 1 / 8
_SHADOW_WIDTHS = 1 / 20
_NOISE_RANGE_M = (0.5, 10.0)
_FARTHEST_M = 65.535


def damaged(picture: Picture, kind: str, severity: float, random: Generator) -> Picture:
    values = DAMAGE[kind](picture.pixels.astype(np.float32), picture, severity, random)
    if picture.modality != "depth":
        values = np.clip(np.rint(values), 0, np.iinfo(picture.pixels.dtype).max)
    return replace(picture, pixels=values.astype(picture.pixels.dtype))


def _black(values: Values, picture: Picture, severity: float, random: Generator) -> Values:
    """The gain falls. Depth loses its farthest returns first."""
    if picture.modality == "depth":
        return np.where(values < np.quantile(values, 1 - severity), values, 0)
    return values * (1 - severity)


def _saturate(values: Values, picture: Picture, severity: float, random: Generator) -> Values:
    """That share of the pixels reaches the top of the range."""
    knee = float(np.quantile(values, 1 - severity))
    if picture.modality == "depth":
        return np.where(values < knee, values, _FARTHEST_M)
    top, floor = np.iinfo(picture.pixels.dtype).max, float(values.min())
    return np.where(values < knee, (values - floor) * top / max(knee - floor, 1), top)


def _noise(values: Values, picture: Picture, severity: float, random: Generator) -> Values:
    """Uniform noise takes that share of each value."""
    low, high = _NOISE_RANGE_M if picture.modality == "depth" else (0, 255)
    if picture.pixels.dtype == np.uint16:
        low, high = values.min(), values.max()
    noise = low + (high - low) * random.random(values.shape, np.float32)
    mixed: Values = values + severity * (noise - values)
    return np.where(values > 0, mixed, 0) if picture.modality == "depth" else mixed


def _blur(values: Values, picture: Picture, severity: float, random: Generator) -> Values:
    sigma_px = severity * _BLUR_WIDTHS * picture.size[0]
    return _filtered(values, picture, lambda plane: cv2.GaussianBlur(plane, (0, 0), sigma_px))


def _smear(values: Values, picture: Picture, severity: float, random: Generator) -> Values:
    """Motion blur, as in a fast turn."""
    length_px = round(severity * _SMEAR_WIDTHS * picture.size[0]) | 1
    return _filtered(values, picture, lambda plane: cv2.blur(plane, (length_px, 1)))


def _cover(values: Values, picture: Picture, severity: float, random: Generator) -> Values:
    """Something dark and out of focus hides that share of the width, from the left."""
    across = (np.arange(picture.size[0], dtype=np.float32) + 0.5) / picture.size[0]
    seen = np.clip((across - severity) / _SHADOW_WIDTHS, 0, 1)
    if picture.modality == "depth":
        return values * (seen > 0)
    seen = seen[:, None] if picture.modality == "rgb" else seen
    shade = 20 if picture.modality == "rgb" else np.median(values)
    cover = shade + 1.5 * random.standard_normal(values.shape, np.float32)
    covered: Values = seen * values + (1 - seen) * cover
    return covered


def _filtered(values: Values, picture: Picture, smooth: Callable[[Values], Values]) -> Values:
    """Holes in depth stay holes, and are not averaged in."""
    if picture.modality != "depth":
        return smooth(values)
    valid = (values > 0).astype(np.float32)
    filtered: Values = valid * smooth(values) / np.maximum(smooth(valid), 1e-6)
    return filtered


DAMAGE: dict[str, Callable[[Values, Picture, float, Generator], Values]] = {
    "black": _black,
    "saturate": _saturate,
    "noise": _noise,
    "blur": _blur,
    "smear": _smear,
    "cover": _cover,
}
