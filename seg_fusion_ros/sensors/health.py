"""Measures an image's quality, and decides whether its camera is blind or what weight it gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from seg_fusion_ros.schema import Schema
from seg_fusion_ros.sensors.image import (
    CameraImage,
    Modality,
    Size,
    resize,
    resize_nearest,
    size_of,
    width_of,
)

Plane = NDArray[Any]
"""(H, W) float32"""
Blindness = Literal["black", "saturated", "noise", "covered", "blurred", "frozen", "no returns"]
Weight = NDArray[np.float32]
"""(h, w) over the image that was measured, and (1, 1) where it is even."""

_BORDER = 16  # This part of each side may hold telemetry rows, a time stamp or a black frame.
_WIDTH = 280  # An image of 320 without its border.
_COARSE_WIDTH = 35
_SECOND_DIFFERENCE = np.array([[1, -2, 1]], np.float32)
_NOISE_KERNEL = _SECOND_DIFFERENCE.T @ _SECOND_DIFFERENCE
_NOISE_TILES = (8, 6)
_ENERGY_OF_HALVED_NOISE = 0.21  # The mean squared second difference of unit white noise, halved.

_DEPTH_CONTRAST = 0.075  # In ln(metres). A flat wall has no contrast of its own, yet is healthy.
_DEPTH_SHARPNESS_SCALE = 7.0  # Puts blurred depth on the scale of a blurred grey image.
_NEAREST_M = 0.3

_GLOW = 0.06  # Light through a finger has contrast but next to no detail. Scenes have over 0.3.
_DARK = 50
_FLAT = 0.025  # Of the image's contrast.
_SMALLEST_COVER = np.ones((13, 5), np.uint8)  # At the coarse size: half the height of 4:3.

MIN_WEIGHT = 0.3  # On the validation frames, a ruined image at this weight costs about nothing.
_MIN_RETURNS = 0.02
_FAR_M = 8.0  # One distance everywhere is a wall if it is near, and a range limit if it is far.
_LOOSENING_SHARE, _LOOSENING_MARGIN = 0.05, 1.3


@dataclass(frozen=True)
class Measures:
    level: float = 0.0
    """The mean, as a share of the encoding's range. For depth, in metres."""
    contrast: float = math.inf
    """The standard deviation of the image at 35 pixels' width, in grey levels or counts.

    A smooth glow has none.
    """
    noise: float = 0.0
    """The standard deviation of the noise (Immerkær 1996) over the contrast."""
    saturated: float = 0.0
    """The share of pixels at the top of the range."""
    sharpness: float = math.inf
    """Fine detail over coarser detail. Natural scenes have 0.2 to 1.5."""
    least_sharpness: float = math.inf
    """The same along the worse axis, which shows motion blur."""
    returns: float = 1.0
    """The share of pixels with a measurement."""
    covered: NDArray[np.uint8] | None = None
    """A coarse mask of large regions without any detail, if there are any."""


class ImageLimits(Schema):
    """Past any of these, a camera is blind. The bounds keep a card from tightening them."""

    min_contrast: Annotated[float, Field(ge=0, le=1.0)] = 1.0
    max_saturated: Annotated[float, Field(ge=0.9, le=1)] = 0.9
    max_noise: Annotated[float, Field(ge=2.0)] = 2.0
    min_sharpness: Annotated[float, Field(ge=0, le=0.07)] = 0.07


LOOSEST = ImageLimits(min_contrast=0.3, max_saturated=0.97, max_noise=4.0, min_sharpness=0.01)
"""As far as calibration goes, so that faulty calibration frames cannot switch a check off."""


def without_border(pixels: NDArray[Any]) -> NDArray[Any]:
    height, width = pixels.shape[:2]
    top, left = height // _BORDER, width // _BORDER
    return pixels[top : height - top, left : width - left]


def measure(image: CameraImage, range_m: tuple[float, float] = (1e-3, math.inf)) -> Measures:
    """Depth outside `range_m` counts as no return."""
    pixels = without_border(image.pixels)
    # It is never enlarged, which would look like blur.
    width = next((w for w in (_WIDTH, _WIDTH // 2) if w <= pixels.shape[1]), pixels.shape[1])
    size = width_of(size_of(pixels), width)
    if image.modality == "depth":
        return _of_depth(pixels, size, range_m)
    top = float(np.iinfo(pixels.dtype).max)
    if image.modality == "rgb":
        pixels = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return _of_grey(resize(pixels, size).astype(np.float32), top, image.modality == "rgb")


def blindness(measures: Measures, modality: Modality, limits: ImageLimits) -> Blindness | None:
    if measures.returns < _MIN_RETURNS:
        return "no returns"
    if measures.saturated > limits.max_saturated and (
        modality != "depth" or measures.level >= _FAR_M
    ):
        return "saturated"
    noisy = measures.noise > limits.max_noise
    if noisy and measures.noise * measures.contrast > 8:  # Less is a sensor's own, behind a cover.
        return "noise"
    if noisy or measures.contrast < limits.min_contrast:
        return "black" if measures.level < 0.05 else "covered"
    return "blurred" if max(measures.sharpness, 0) < limits.min_sharpness else None


def weight(measures: Measures, modality: Modality) -> Weight:
    """The worst of the measures decides."""
    scores = [1.0, measures.least_sharpness / 0.18, 0.2 / max(measures.noise, 1e-9)]
    if modality != "depth":
        scores.append(1.3 - 2 * measures.saturated)
    if modality == "rgb":  # Thermal is stretched before the network sees it.
        scores.append(measures.contrast / 12)
    overall = max(min(scores), MIN_WEIGHT)
    if measures.covered is None:
        return np.full((1, 1), overall, np.float32)
    rows, columns = (round(side / 14) for side in measures.covered.shape)  # The border, put back.
    covered = cv2.copyMakeBorder(
        measures.covered, rows, rows, columns, columns, cv2.BORDER_REPLICATE
    )
    return np.where(covered, MIN_WEIGHT, overall).astype(np.float32)


def loosened(healthy: Sequence[Measures]) -> ImageLimits:
    """Limits that leave a margin to all but the worst few of these images."""
    default = ImageLimits()

    def limit(key: str, values: list[float], sign: int) -> float:
        """`sign` is 1 for an upper limit."""
        worst = sorted(values, reverse=sign > 0)[int(_LOOSENING_SHARE * len(values))]
        low, high = sorted((getattr(default, key), getattr(LOOSEST, key)))
        return round(float(np.clip(worst * _LOOSENING_MARGIN**sign, low, high)), 3)

    return ImageLimits(
        min_contrast=limit("min_contrast", [measures.contrast for measures in healthy], -1),
        max_saturated=limit("max_saturated", [measures.saturated for measures in healthy], 1),
        max_noise=limit("max_noise", [measures.noise for measures in healthy], 1),
        min_sharpness=limit("min_sharpness", [measures.sharpness for measures in healthy], -1),
    )


def _of_grey(grey: Plane, top: float, visible_light: bool) -> Measures:
    levels = [grey]
    while levels[-1].shape[1] > _COARSE_WIDTH:
        levels.append(cv2.pyrDown(levels[-1]))
    # Noise is everywhere and texture is not, so the calmer tiles tell them apart.
    tiles = cv2.resize(_noise(grey), _NOISE_TILES, interpolation=cv2.INTER_AREA)
    noise = float(np.sort(tiles, axis=None)[tiles.size // 4])
    contrast = float(levels[-1].std())
    sharpness = least_sharpness = math.inf
    covered = None
    if grey.shape[1] >= _WIDTH // 2 and len(levels[-1]) >= 5:
        fine, coarse = (
            _energy(_second_differences(levels[-3])),
            _energy(_second_differences(levels[-1])),
        )
        if len(levels) > 3:
            fine -= _ENERGY_OF_HALVED_NOISE * noise**2
        sharpness, least_sharpness = _ratios(fine, coarse)
        detail = math.sqrt(_energy(_second_differences(levels[-1][1:-1, 1:-1])).sum())
        if visible_light and detail < _GLOW * contrast:
            contrast = 0.0
        covered = _covered(levels[-1], contrast, visible_light)
    return Measures(
        level=cv2.mean(grey)[0] / top,
        contrast=contrast,
        noise=noise / max(contrast, 1e-3),
        saturated=np.count_nonzero(grey >= 0.98 * top) / grey.size,
        sharpness=sharpness,
        least_sharpness=least_sharpness,
        covered=covered,
    )


def _of_depth(pixels: Plane, size: Size, range_m: tuple[float, float]) -> Measures:
    depth_m = resize_nearest(pixels, size)
    valid = ((depth_m >= range_m[0]) & (depth_m <= range_m[1])).astype(np.uint8)
    depth_m *= valid
    if not (returns := np.count_nonzero(valid)):
        return Measures(returns=0.0)
    log_m = np.log(np.maximum(depth_m, np.float32(1e-3)))
    inner = cv2.erode(valid, np.ones((3, 3), np.uint8))
    # Picking the nearest pixel would cut a smooth slope into steps.
    sharpness, least_sharpness = _depth_sharpness(cv2.resize(pixels, size), inner)
    return Measures(
        level=cv2.mean(depth_m, valid)[0],
        noise=cv2.mean(_noise(log_m), inner)[0] / _DEPTH_CONTRAST,
        saturated=np.count_nonzero(depth_m >= 0.999 * depth_m.max()) / returns,
        sharpness=sharpness,
        least_sharpness=least_sharpness,
        returns=returns / valid.size,
    )


def _depth_sharpness(depth_m: Plane, valid: NDArray[Any]) -> tuple[float, float]:
    """A plane is linear in inverse depth, so only edges and creases bend it. Are they abrupt?

    Fine against coarse detail would not do: a bare corridor has little that is fine.
    """
    if depth_m.shape[1] < _WIDTH // 2:
        return math.inf, math.inf
    inverse: Plane = 1 / np.maximum(depth_m, np.float32(_NEAREST_M))
    if depth_m.shape[1] == _WIDTH:
        inverse, valid = cv2.pyrDown(inverse), cv2.erode(valid, np.ones((5, 5), np.uint8))[::2, ::2]
    clear = cv2.erode(valid, np.ones((5, 5), np.uint8))
    clear[:4] = clear[-4:] = clear[:, :4] = clear[:, -4:] = 0  # Mirroring creases a slope.
    if np.count_nonzero(clear) < clear.size // 10:
        return math.inf, math.inf
    across, down = _second_differences(inverse)
    twice = (
        cv2.filter2D(across, -1, _SECOND_DIFFERENCE),
        cv2.filter2D(down, -1, _SECOND_DIFFERENCE.T),
    )
    return _ratios(_energy(twice, clear) / _DEPTH_SHARPNESS_SCALE, _energy((across, down), clear))


def _covered(coarse: Plane, contrast: float, visible_light: bool) -> NDArray[np.uint8] | None:
    """A cover is flat and dark, where a bare wall is flat and lit.

    In thermal, the sky is as flat as a cover, so only one over most of the image counts.
    """
    across, down = _second_differences(coarse)
    flat = np.abs(across) + np.abs(down) < max(_FLAT * contrast, 0.5)
    mask = np.pad(flat & (coarse < _DARK) if visible_light else flat, 1).astype(np.uint8)
    upright = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SMALLEST_COVER)
    lying = cv2.morphologyEx(mask, cv2.MORPH_OPEN, _SMALLEST_COVER.T)
    # Its edge bends the image, and so lies outside the flat part.
    grown = cv2.dilate(cv2.max(upright, lying), np.ones((5, 5), np.uint8))
    region = np.asarray(grown[1:-1, 1:-1], np.uint8)
    return region if region.mean() > (0 if visible_light else 0.5) else None


def _noise(plane: Plane) -> Plane:
    """Its mean is the standard deviation of Gaussian noise."""
    return np.abs(cv2.filter2D(plane, -1, math.sqrt(math.pi / 2) / 6 * _NOISE_KERNEL))


def _second_differences(plane: Plane) -> tuple[Plane, Plane]:
    """Across and down."""
    return cv2.filter2D(plane, -1, _SECOND_DIFFERENCE), cv2.filter2D(
        plane, -1, _SECOND_DIFFERENCE.T
    )


def _energy(planes: tuple[Plane, Plane], mask: NDArray[Any] | None = None) -> NDArray[np.float64]:
    inner = None if mask is None else mask[1:-1, 1:-1]
    return np.array([cv2.mean(np.square(plane[1:-1, 1:-1]), inner)[0] for plane in planes])


def _ratios(fine: NDArray[np.float64], coarse: NDArray[np.float64]) -> tuple[float, float]:
    """Over both axes, and along the worse of those that have any detail to judge."""
    if not coarse.any():
        return math.inf, math.inf
    detailed = coarse > 0.005 * coarse.sum()
    return float(fine.sum() / coarse.sum()), float((fine[detailed] / coarse[detailed]).min())
