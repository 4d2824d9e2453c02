"""A decoded camera image, in the one form that each modality takes, and its fingerprint."""

import hashlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import cv2
import numpy as np
from numpy.typing import NDArray

Modality = Literal["rgb", "depth", "thermal"]
MODALITIES: tuple[Modality, ...] = get_args(Modality)
Size = tuple[int, int]
"""Width and height in pixels."""

MAX_SIDE = 8192
_FOCAL_RATIOS = (0.02, 100.0)

_HASH_DIGITS = 12
_THUMBNAIL = (8, 6)
_CELLS = _THUMBNAIL[0] * _THUMBNAIL[1]
PATTERN = f"^[0-9a-f]{{{_HASH_DIGITS}}}([0-9a-f]{{{2 * _CELLS}}})?$"
"""Of a fingerprint."""
_THUMBNAIL_TOLERANCE = 2  # Of 255, in every cell. JPEG at a quality of 75 stays within it.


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
        """The intrinsics of a window, given in fractions of the image."""
        cx, cy = (self.cx - left) / width, (self.cy - top) / height
        return replace(self, fx=self.fx / width, fy=self.fy / height, cx=cx, cy=cy)


@dataclass(frozen=True)
class CameraImage:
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


def is_focal_ratio(ratio: float) -> bool:
    """Whether a lens can have this focal length, as a fraction of the image's side."""
    return _FOCAL_RATIOS[0] < ratio < _FOCAL_RATIOS[1]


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


def shrunk(image: CameraImage, largest: Size) -> CameraImage:
    shrink = resize_nearest if image.modality == "depth" else resize
    return replace(image, pixels=shrink(image.pixels, within(image.size, largest)))


def within(size: Size, largest: Size) -> Size:
    return min(size[0], largest[0]), min(size[1], largest[1])


def stretch(values: NDArray[np.float32], tail_percent: float) -> NDArray[np.float32]:
    """(H, W) values mapped to 0..1 between two percentiles. A constant image gives zeros."""
    ranked = np.sort(values[::3, ::3], axis=None)
    tail = int(len(ranked) * tail_percent / 100)
    low, high = float(ranked[tail]), float(ranked[-1 - tail])
    stretched: NDArray[np.float32] = np.clip((values - low) / max(high - low, 1.0), 0.0, 1.0)
    return stretched


def fingerprint_of(pixels: NDArray[Any]) -> str:
    """Hex digits: a hash, then a thumbnail. Those stored by release 0.1 are the hash alone."""
    digest = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:_HASH_DIGITS]
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    cells = cv2.resize(grey.astype(np.float32), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    stretched = (cells - cells.min()) * (255 / max(float(np.ptp(cells)), 1e-6))
    return digest + bytes(np.rint(stretched).astype(np.uint8)).hex()


def recognised(seen: Iterable[str], stored: Collection[str]) -> set[str]:
    """Those of a recording's fingerprints whose images are among the stored ones.

    Hashes are matched first. A stored image that matched by hash is not matched by thumbnail, so
    the frames next to it stay new. Where over a quarter of the stored images look alike, as from a
    fixed camera, only the hash counts.
    """
    seen, hashes = set(seen), {one[:_HASH_DIGITS] for one in stored}
    found = {one for one in seen if one[:_HASH_DIGITS] in hashes}
    with_thumbnail = [one for one in stored if one[_HASH_DIGITS:]]
    unmatched = np.array([one not in found for one in with_thumbnail], bool)
    if not unmatched.any():
        return found
    thumbnails = np.array(list(map(_thumbnail, with_thumbnail)))
    for one in seen - found:
        alike = _alike(thumbnails, one)
        if (alike & unmatched).any() and alike.sum() <= max(len(with_thumbnail) // 4, 2):
            found.add(one)
    return found


def unlike(stored: Iterable[str], others: Collection[str]) -> set[str]:
    """The stored fingerprints less the others, and without thumbnails that would match those."""
    thumbnails = np.array(list(map(_thumbnail, others))).reshape(-1, _CELLS)
    return {
        one[:_HASH_DIGITS] if _alike(thumbnails, one).any() else one
        for one in set(stored) - set(others)
    }


def _alike(thumbnails: NDArray[np.int16], fingerprint: str) -> NDArray[np.bool_]:
    differences = np.abs(thumbnails - _thumbnail(fingerprint))
    return np.asarray(differences.max(axis=1) <= _THUMBNAIL_TOLERANCE)


def _thumbnail(fingerprint: str) -> NDArray[np.int16]:
    return np.frombuffer(bytes.fromhex(fingerprint[_HASH_DIGITS:]), np.uint8).astype(np.int16)
