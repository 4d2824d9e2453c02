"""Label images as people save them: class ids or colours, in any PNG mode."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seg_fusion_ros.data.layouts.images import DEEP_MODES
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.drawing import Color

_UNPAINTED = {(0, 0, 0): UNKNOWN, (255, 255, 255): UNKNOWN}
_MOST_BLENDED = 0.25


@dataclass(frozen=True)
class Legend:
    owner: str
    """Where a user changes it."""
    classes: int
    colors: Mapping[Color, int]
    declared: bool = False
    """Whether a user gave the colours. Otherwise they are those of our own views."""
    ignore_label: int = UNKNOWN

    def checked(self, ids: NDArray[Any], place: str) -> NDArray[np.uint8]:
        # The usual case. Adding 1 takes the ignored 255 to 0.
        if (
            ids.dtype == np.uint8
            and self.ignore_label == UNKNOWN
            and (ids + 1).max() <= self.classes
        ):
            return ids.copy()
        ids = ids.astype(np.int32)
        ignored = ids == self.ignore_label
        if (outside := ids[~ignored & ((ids < 0) | (ids >= self.classes))]).size:
            raise FileError(
                f"{place}: holds the id {outside[0]}, but {self.owner} lists {self.classes} "
                f"classes; add the class, or give such pixels ignore_label ({self.ignore_label})"
            )
        return np.where(ignored, UNKNOWN, ids).astype(np.uint8)


def mask_ids(image: Image.Image, legend: Legend, place: str) -> NDArray[np.uint8]:
    """(H, W). Editors reorder a palette, so known colours count before the indices do."""
    if image.format == "JPEG" or image.mode == "F":
        raise FileError(f"{place}: labels must be class ids or colours in a PNG")
    if image.mode in DEEP_MODES:
        return legend.checked(np.asarray(image), place)
    if image.mode == "L" and not any(len(set(color)) == 1 and color[0] for color in legend.colors):
        return legend.checked(np.asarray(image), place)  # The usual case, and much the fastest.
    rgba = np.asarray(image.convert("RGBA"))
    painted = rgba[:, :, 3] > 0
    codes = rgba[:, :, :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    used = [
        (code >> 16, code >> 8 & 255, code & 255) for code in np.unique(codes[painted]).tolist()
    ]
    hues = [color for color in used if len(set(color)) > 1]
    greys, plain = {color[0] for color in used} - {legend.ignore_label}, image.mode in ("1", "L")
    if hues:
        by_color = image.mode != "P" or legend.declared or any(c in legend.colors for c in hues)
    else:
        no_ids = max(greys, default=0) >= legend.classes
        all_declared = all(color in legend.colors for color in used)
        by_color = all(color in legend.colors or color in _UNPAINTED for color in used) and (
            no_ids or (legend.declared and (all_declared or not plain))
        )
    if by_color:
        return _by_color(codes, painted, legend, place)
    if plain or (image.mode == "P" and (hues or not 0 < max(greys, default=0) < legend.classes)):
        return legend.checked(np.asarray(image), place)
    return legend.checked(np.where(painted, codes & 255, legend.ignore_label), place)


def _by_color(
    codes: NDArray[np.int32], painted: NDArray[np.bool_], legend: Legend, place: str
) -> NDArray[np.uint8]:
    """A soft brush blends colours along an edge. Such pixels are ignored, but no patch is."""
    ids, strange = np.full(codes.shape, UNKNOWN, np.uint8), painted.copy()
    for (red, green, blue), label in {**_UNPAINTED, **legend.colors}.items():
        where = painted & (codes == red << 16 | green << 8 | blue)
        ids[where], strange[where] = label, False
    window, values = np.ones((3, 3), np.uint8), codes.astype(np.float32)
    patches = strange & (cv2.erode(values, window) == cv2.dilate(values, window))
    if patches.any() or strange.mean() > _MOST_BLENDED:
        y, x = np.argwhere(patches if patches.any() else strange)[0]
        color = ", ".join(str(codes[y, x] >> shift & 255) for shift in (16, 8, 0))
        raise FileError(
            f"{place}: the colour ({color}) at x {x}, y {y} is no class's; repaint it, or give "
            f"the colours in {legend.owner if legend.declared else 'a dataset.yaml, under colors'}"
        )
    return ids
