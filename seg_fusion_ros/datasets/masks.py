"""Reads masks, which are label images, in all the forms in which people save them.

A Legend says what a mask's values mean. It comes from a dataset.yaml (folder.py), from a labelling
tool's class list (class_lists.py), or else from the rig.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seg_fusion_ros.datasets.images import DEEP_MODES, JPEG_FORMATS, open_values
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import is_catch_all
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.drawing import Color

UNLISTED = -1
"""In a legend's table, an id that its class list skips."""
_BLACK, _WHITE = (0, 0, 0), (255, 255, 255)
_MAX_BLENDED_SHARE = 0.25


@dataclass(frozen=True)
class Legend:
    """What the values in a set of masks mean: a colour gives an id, and an id gives a class."""

    origin: str
    """Where a user changes it."""
    classes: tuple[str, ...]
    id_count: int
    colors: Mapping[Color, int]
    colors_are_declared: bool = False
    """Whether a user gave the colours. Otherwise they are those of our own views."""
    ignore_label: int = UNKNOWN
    white_is_declared: bool = False
    """Whether a user said what 255 means, by colours or by ignore_label: 255."""
    black_and_white: bool = False
    """Whether black is id 0 and white is id 1."""
    table: NDArray[np.int16] = field(default_factory=lambda: np.arange(256, dtype=np.int16))
    """(256,) the class of each id."""
    unchecked_id: int | None = None
    """The id of the box that marks a mask as a model's, which nobody has corrected yet."""

    def for_masks(self, paths: Iterable[Path]) -> "Legend":
        """One mask of 0 and 255 may be of class 0, partly ignored. Only the whole set tells."""
        if (
            self.white_is_declared
            or self.id_count != 2
            or not white_can_be_second([self.classes[k] for k in self.table[:2] if k != UNKNOWN])
            or not _are_black_and_white(map(open_values, paths))
        ):
            return self
        return replace(self, colors={_BLACK: 0, _WHITE: 1}, black_and_white=True)

    def read(self, path: Path) -> NDArray[np.uint8] | None:
        """(H, W) classes, or None while the mask holds the box that marks it as a model's."""
        ids = self.ids_in(open_values(path), str(path))
        if self.unchecked_id is not None and (ids == self.unchecked_id).any():
            return None
        labels = self.table.take(ids)
        if labels.min() == UNLISTED:
            stray = ids[labels == UNLISTED][0]
            raise FileError(f"{path}: holds the id {stray}, which {self.origin} lacks; add it")
        return labels.astype(np.uint8)

    def ids_in(self, image: Image.Image, place: str) -> NDArray[np.uint8]:
        """(H, W) ids, whether the image holds them as greys, palette indices or colours."""
        if image.format in JPEG_FORMATS or image.mode == "F":
            raise FileError(f"{place}: labels must be class ids or colours in a PNG")
        if self.black_and_white:
            return self._ids_by_color(*_color_codes(_in_8_bits(image)), place)
        values = np.asarray(image)
        has_grey_class = any(_is_grey(color) and color != _BLACK for color in self.colors)
        if image.mode in DEEP_MODES or (image.mode == "L" and not has_grey_class):
            return self._checked(values, place)  # The usual case, and much the fastest.

        codes, painted = _color_codes(image)
        used = [_color_of(code) for code in np.unique(codes[painted]).tolist()]
        has_hues = not all(map(_is_grey, used))
        top_grey = max({color[0] for color in used} - {self.ignore_label}, default=0)
        if self._is_painted_in_colors(image.mode, used, top_grey):
            return self._ids_by_color(codes, painted, place)
        # A palette of small greys holds the ids itself. With any other, the indices are the ids.
        has_indices = image.mode == "P" and (has_hues or not 0 < top_grey < self.id_count)
        if image.mode in ("1", "L") or has_indices:
            return self._checked(values, place)
        return self._checked(np.where(painted, codes & 255, self.ignore_label), place)

    def _is_painted_in_colors(self, mode: str, used: Sequence[Color], top_grey: int) -> bool:
        if hues := [color for color in used if not _is_grey(color)]:
            # Editors reorder a palette, so known colours count before the indices do.
            return mode != "P" or self.colors_are_declared or any(c in self.colors for c in hues)
        strange = set(used) - self.colors.keys()
        if strange - {_BLACK, _WHITE}:
            return False
        if top_grey >= self.id_count:
            return True
        return self.colors_are_declared and (not strange or mode not in ("1", "L"))

    def _checked(self, ids: NDArray[Any], place: str) -> NDArray[np.uint8]:
        return checked_ids(ids, self.id_count, self.origin, place, self.ignore_label)

    def _ids_by_color(
        self, codes: NDArray[np.int32], painted: NDArray[np.bool_], place: str
    ) -> NDArray[np.uint8]:
        """A soft brush blends colours along an edge. Such pixels are ignored, but no patch is."""
        ids, strange = np.full(codes.shape, UNKNOWN, np.uint8), painted.copy()
        for (red, green, blue), number in {_BLACK: UNKNOWN, _WHITE: UNKNOWN, **self.colors}.items():
            where = painted & (codes == red << 16 | green << 8 | blue)
            ids[where], strange[where] = number, False
        window, values = np.ones((3, 3), np.uint8), codes.astype(np.float32)
        patches = strange & (cv2.erode(values, window) == cv2.dilate(values, window))
        if patches.any() or strange.mean() > _MAX_BLENDED_SHARE:
            y, x = np.argwhere(patches if patches.any() else strange)[0]
            file = self.origin if self.colors_are_declared else "a dataset.yaml, under colors"
            raise FileError(
                f"{place}: the colour {_color_of(int(codes[y, x]))} at x {x}, y {y} is no class's; "
                f"repaint it, or give the colours in {file}"
            )
        return ids


def checked_ids(
    ids: NDArray[Any], count: int, origin: str, place: str, ignore_label: int = UNKNOWN
) -> NDArray[np.uint8]:
    """Refuses ids beyond the `count` that `origin` lists, and makes the ignored ones 255."""
    # The usual case. Adding 1 takes the ignored 255 to 0.
    if ids.dtype == np.uint8 and ignore_label == UNKNOWN and (ids + 1).max() <= count:
        return ids.copy()
    ids = ids.astype(np.int32)
    ignored = ids == ignore_label
    if (outside := ids[~ignored & ((ids < 0) | (ids >= count))]).size:
        raise FileError(
            f"{place}: holds the id {outside[0]}, but {origin} lists {count} classes; "
            f"add the class, or give such pixels ignore_label ({ignore_label})"
        )
    return np.where(ignored, UNKNOWN, ids).astype(np.uint8)


def white_can_be_second(classes: Sequence[str]) -> bool:
    """A background that is listed second may be either colour."""
    return len(classes) == 2 and not is_catch_all(classes[1])


def require_two_classes(pixels: NDArray[Any], classes: Sequence[str], place: str) -> None:
    """From each class's pixel count. With one, a model that says nothing else would be perfect."""
    present = [name for name, count in zip(classes, pixels, strict=False) if count]
    if len(present) < 2:
        found = f"every labelled pixel is '{present[0]}'" if present else "every pixel is ignored"
        raise FileError(
            f"{place}: {found}, and it takes two classes to train, calibrate or score. Label "
            "frames that show another. If white (255) is a class here, remove any ignore_label, "
            f"or name it in a dataset.yaml, as in colors: {{{classes[0]}: [0, 0, 0], "
            f"{classes[-1]}: [255, 255, 255]}}"
        )


def _is_grey(color: Color) -> bool:
    return len(set(color)) == 1


def _color_of(code: int) -> Color:
    return code >> 16, code >> 8 & 255, code & 255


def _color_codes(image: Image.Image) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """(H, W) colours as 0xRRGGBB, and where the image is not transparent."""
    rgba = np.asarray(image.convert("RGBA"))
    codes = rgba[:, :, :3].astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)
    return codes, rgba[:, :, 3] > 0


def _are_black_and_white(images: Iterable[Image.Image]) -> bool:
    """Whether they show white on black, perhaps with soft edges, and hold no other ids."""
    has_white = False
    for image in images:
        if not (counted := _in_8_bits(image).convert("RGB").getcolors(256)):
            return False
        colors = np.array([color for _, color in counted])
        greys = colors[(colors[:, 0] > 0) & (colors[:, 0] < 255), 0]
        if np.ptp(colors, axis=1).any() or (greys.size and greys.max() < 128):
            return False
        has_white |= colors.max() == 255
    return has_white


def _in_8_bits(image: Image.Image) -> Image.Image:
    """In a 16-bit mask, white is 255 or 65535."""
    if image.mode not in DEEP_MODES:
        return image
    values = np.asarray(image)
    return Image.fromarray((values >> 8 if values.max() > 255 else values).astype(np.uint8))
