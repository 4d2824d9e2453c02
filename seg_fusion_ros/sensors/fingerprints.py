"""Knowing a picture again, also after it was compressed or scaled.

A fingerprint is hex digits: a hash of the pixels, then a thumbnail. A stored one may be the hash
alone, as all of release 0.1 are.
"""

import hashlib
from collections.abc import Collection, Iterable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

_HASH_DIGITS = 12
_THUMBNAIL = (8, 6)
_CELLS = _THUMBNAIL[0] * _THUMBNAIL[1]
PATTERN = f"^[0-9a-f]{{{_HASH_DIGITS}}}([0-9a-f]{{{2 * _CELLS}}})?$"
_TOLERANCE = 2  # Of 255, in every cell. JPEG at a quality of 75 stays within it.


def fingerprint_of(pixels: NDArray[Any]) -> str:
    digest = hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:_HASH_DIGITS]
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY) if pixels.ndim == 3 else pixels
    cells = cv2.resize(grey.astype(np.float32), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    stretched = (cells - cells.min()) * (255 / max(float(np.ptp(cells)), 1e-6))
    return digest + bytes(np.rint(stretched).astype(np.uint8)).hex()


def recognised(seen: Iterable[str], stored: Collection[str]) -> set[str]:
    """Those of a recording's fingerprints whose pictures are among the stored ones.

    A stored picture that the recording holds unchanged claims no other, so the frames next to it
    stay new. Where over a quarter of them look alike, as from a fixed camera, only the hash counts.
    """
    seen, hashes = set(seen), {one[:_HASH_DIGITS] for one in stored}
    found = {one for one in seen if one[:_HASH_DIGITS] in hashes}
    known = [one for one in stored if one[_HASH_DIGITS:]]
    unclaimed = np.array([one not in found for one in known], bool)
    if not unclaimed.any():
        return found
    thumbnails = np.array(list(map(_thumbnail, known)))
    for one in seen - found:
        alike = _alike(thumbnails, one)
        if (alike & unclaimed).any() and alike.sum() <= max(len(known) // 4, 2):
            found.add(one)
    return found


def unlike(stored: Iterable[str], others: Collection[str]) -> set[str]:
    """The fingerprints in a form that recognises none of the `others`."""
    thumbnails = np.array(list(map(_thumbnail, others))).reshape(-1, _CELLS)
    return {
        one[:_HASH_DIGITS] if _alike(thumbnails, one).any() else one
        for one in set(stored) - set(others)
    }


def _alike(thumbnails: NDArray[np.int16], fingerprint: str) -> NDArray[np.bool_]:
    return np.asarray(np.abs(thumbnails - _thumbnail(fingerprint)).max(axis=1) <= _TOLERANCE)


def _thumbnail(fingerprint: str) -> NDArray[np.int16]:
    return np.frombuffer(bytes.fromhex(fingerprint[_HASH_DIGITS:]), np.uint8).astype(np.int16)
