"""Label images as people save them, and what their values mean."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seg_fusion_ros.datasets.images import DEEP_MODES, JPEG_FORMATS
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.drawing import Color

_UNPAINTED = {(0, 0, 0): UNKNOWN, (255, 255, 255): UNKNOWN}
_BLACK_AND_WHITE = {(0, 0, 0): 0, (255, 255, 255): 1}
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
    white_is_stated: bool = False
    """Whether a user said what 255 means, by colours or by ignore_label: 255."""
    black_and_white: bool = False
    """Whether black is id 0 and white is id 1."""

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
    if image.format in JPEG_FORMATS or image.mode == "F":
        raise FileError(f"{place}: labels must be class ids or colours in a PNG")
    if legend.black_and_white:
        image, legend = _as_shown(image), replace(legend, colors=_BLACK_AND_WHITE)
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
    if by_color or legend.black_and_white:
        return _by_color(codes, painted, legend, place)
    if plain or (image.mode == "P" and (hues or not 0 < max(greys, default=0) < legend.classes)):
        return legend.checked(np.asarray(image), place)
    return legend.checked(np.where(painted, codes & 255, legend.ignore_label), place)


def are_black_and_white(images: Iterable[Image.Image]) -> bool:
    """Whether they show white on black, perhaps with soft edges, and hold no other ids."""
    white = False
    for image in map(_as_shown, images):
        shown = [color for _, color in image.convert("RGB").getcolors(256) or [(0, (0, 0, 1))]]
        colors = np.array(shown)
        greys = colors[(colors[:, 0] > 0) & (colors[:, 0] < 255), 0]
        if np.ptp(colors, axis=1).any() or (greys.size and greys.max() < 128):
            return False
        white |= colors.max() == 255
    return white


def _as_shown(image: Image.Image) -> Image.Image:
    """In 8 bits. White is 255 or 65535."""
    if image.mode not in DEEP_MODES:
        return image
    values = np.asarray(image)
    return Image.fromarray((values >> 8 if values.max() > 255 else values).astype(np.uint8))


def require_two_classes(pixels: NDArray[Any], classes: Sequence[str], place: str) -> None:
    """From the count of each class. With one, a model that says nothing else would be perfect."""
    present = [name for name, count in zip(classes, pixels, strict=False) if count]
    if len(present) < 2:
        found = f"every labelled pixel is '{present[0]}'" if present else "every pixel is ignored"
        raise FileError(
            f"{place}: {found}, and it takes two classes to train, calibrate or score. Label "
            "frames that show another. If white (255) is a class here, remove any ignore_label, "
            f"or name it in a dataset.yaml, as in colors: {{{classes[0]}: [0, 0, 0], "
            f"{classes[-1]}: [255, 255, 255]}}"
        )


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
