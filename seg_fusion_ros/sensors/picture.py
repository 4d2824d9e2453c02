"""A decoded camera picture, in the one form that each modality takes inside the package."""

import re
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.fingerprints import fingerprint_of

Modality = Literal["rgb", "depth", "thermal"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)
Size = tuple[int, int]
"""Width and height in pixels."""

MAX_SIDE = 8192
_FOCAL_RATIOS = (0.02, 100.0)


def is_focal_ratio(ratio: float) -> bool:
    """Whether a lens can have this focal length, as a fraction of the picture's side."""
    return _FOCAL_RATIOS[0] < ratio < _FOCAL_RATIOS[1]


@dataclass(frozen=True)
class Intrinsics:
    """Pinhole parameters as fractions of the width (x) and height (y), so resizing keeps them."""

    fx: float
    fy: float
    cx: float = 0.5
    cy: float = 0.5
    distortion: tuple[float, ...] = ()
    """As CameraInfo's D."""
    fisheye: bool = False

    @staticmethod
    def centred(focal_ratio: float, size: Size) -> "Intrinsics":
        """Square pixels, with a focal length of `focal_ratio` times the width."""
        return Intrinsics(focal_ratio, focal_ratio * size[0] / size[1])

    def within(self, left: float, top: float, width: float, height: float) -> "Intrinsics":
        """The intrinsics of a window, given in fractions of the picture."""
        cx, cy = (self.cx - left) / width, (self.cy - top) / height
        return replace(self, fx=self.fx / width, fy=self.fy / height, cx=cx, cy=cy)


@dataclass(frozen=True)
class Picture:
    """rgb: (H, W, 3) uint8. depth: (H, W) float32 metres, 0 if invalid. thermal: (H, W) counts."""

    modality: Modality
    pixels: NDArray[Any]
    intrinsics: Intrinsics | None = None

    @property
    def size(self) -> Size:
        return size_of(self.pixels)

    def fingerprint(self) -> str:
        """The same for the same pixels, whichever file or message they came in."""
        return fingerprint_of(self.pixels)


def parse_size(text: str, least: int = 1, most: int = MAX_SIDE) -> Size:
    """Raises ValueError."""
    match = re.fullmatch(r"([0-9]{1,5}) ?x ?([0-9]{1,5})", text.strip().lower())
    if not match or not all(least <= int(side) <= most for side in match.groups()):
        raise ValueError(f"{text!r:.60} is not WIDTHxHEIGHT, each {least} to {most}")
    return int(match[1]), int(match[2])


def size_of(array: NDArray[Any]) -> Size:
    return array.shape[1], array.shape[0]


def width_of(size: Size, width: int) -> Size:
    """The size scaled to this width, and at most twice as high."""
    return width, min(max(round(size[1] * width / size[0]), 1), 2 * width)


def same_view(one: Size, other: Size) -> bool:
    """Whether one could be the other, scaled."""
    return abs(one[0] / one[1] * other[1] / other[0] - 1) <= 0.02


def resize(pixels: NDArray[Any], size: Size) -> NDArray[Any]:
    """Resize without aliasing. Halving first is several times faster than a general area filter."""
    while pixels.shape[1] >= 2 * size[0] and pixels.shape[0] >= 2 * size[1]:
        half = (pixels.shape[1] // 2, pixels.shape[0] // 2)
        pixels = cv2.resize(pixels, half, interpolation=cv2.INTER_AREA)
    return cv2.resize(pixels, size, interpolation=cv2.INTER_LINEAR)


def resize_nearest(pixels: NDArray[Any], size: Size) -> NDArray[Any]:
    """Resize without mixing values, as labels and depth with holes need."""
    return cv2.resize(pixels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def shrunk(picture: Picture, largest: Size) -> Picture:
    shrink = resize_nearest if picture.modality == "depth" else resize
    return replace(picture, pixels=shrink(picture.pixels, within(picture.size, largest)))


def within(size: Size, largest: Size) -> Size:
    return min(size[0], largest[0]), min(size[1], largest[1])


def stretch(values: NDArray[np.float32], tail_percent: float) -> NDArray[np.float32]:
    """(H, W) values mapped to 0..1 between two percentiles. A constant picture gives zeros."""
    ranked = np.sort(values[::3, ::3], axis=None)
    tail = int(len(ranked) * tail_percent / 100)
    low, high = float(ranked[tail]), float(ranked[-1 - tail])
    stretched: NDArray[np.float32] = np.clip((values - low) / max(high - low, 1.0), 0.0, 1.0)
    return stretched
