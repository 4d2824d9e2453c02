"""Draws camera images, labels and text in RGB, for people to look at."""

from collections.abc import Sequence
from textwrap import TextWrapper
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.sensors.image import CameraImage, Size, resize, resize_nearest, size_of, stretch

Color = tuple[int, int, int]
Rgb = NDArray[Any]
"""(H, W, 3) uint8"""

_FONT = cv2.FONT_HERSHEY_SIMPLEX
_LABEL_OPACITY = 0.55
_MAX_LEGEND_ROWS = 3
_ALERT = (190, 0, 0)


def displayable(image: CameraImage, size: Size) -> Rgb:
    """Depth is bright when near and black where invalid. Thermal is bright when warm."""
    if image.modality == "rgb":
        return resize(image.pixels, size)
    if image.modality == "thermal":
        grey = stretch(resize(image.pixels.astype(np.float32), size), 0.5)
    else:
        depth_m = resize_nearest(image.pixels, size)
        log_inverse = -np.log(np.where(depth_m > 0, depth_m, depth_m.max() + 1))
        grey = np.where(depth_m > 0, 0.15 + 0.85 * stretch(log_inverse, 0.5), 0)
    return cv2.cvtColor(cv2.convertScaleAbs(grey, alpha=255), cv2.COLOR_GRAY2RGB)


def caption(image: Rgb, text: str) -> None:
    """Write a line of text across the top, in place."""
    line_px = _line_px(image)
    image[:line_px] //= 3
    _write(image, text, 4, 0, line_px)


def notice(size: Size, heading: str, paragraphs: Sequence[str]) -> Rgb:
    """An image of text alone, under a red heading."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    line_px = _line_px(image)
    image[: 2 * line_px] = _ALERT
    _write(image, heading, 4, 0, 2 * line_px)
    letter_px = cv2.getTextSize("n", _FONT, _scale(line_px), 1)[0][0]
    wrap = TextWrapper(max((size[0] - 8) // letter_px, 10), subsequent_indent="  ").wrap
    lines = [line for paragraph in paragraphs for line in ("", *wrap(paragraph))]
    for number, line in enumerate(lines, start=2):
        _write(image, line, 4, number * line_px, line_px)
    return image


class Palette:
    """Unknown pixels are black."""

    def __init__(self, names: Sequence[str], colors: Sequence[Color]) -> None:
        self._names, self._colors = names, colors
        self._table = np.zeros((256, 1, 3), np.uint8)
        self._table[: len(colors), 0] = colors
        self.packed = (self._table[:, 0] @ (1 << 16, 1 << 8, 1)).astype(np.uint32)
        """(256,) by label: red, green and blue as one number."""

    def colorize(self, labels: NDArray[np.uint8]) -> Rgb:
        return cv2.LUT(cv2.cvtColor(labels, cv2.COLOR_GRAY2RGB), self._table)

    def overlay(self, labels: NDArray[np.uint8], image: CameraImage | None, title: str) -> Rgb:
        overlay = self.colorize(labels)
        if image is not None:
            backdrop = displayable(image, size_of(labels))
            overlay = cv2.addWeighted(overlay, _LABEL_OPACITY, backdrop, 1 - _LABEL_OPACITY, 0)
        caption(overlay, title)
        self._legend(overlay, labels)
        return overlay

    def _legend(self, image: Rgb, labels: NDArray[np.uint8]) -> None:
        """Every class where that fits, so the legend holds still; else those in the image.

        It lies under the caption, since the bottom is where a robot is about to drive.
        """
        line_px = _line_px(image)
        rows = self._wrap(range(len(self._names)), image.shape[1], line_px)
        if len(rows) > _MAX_LEGEND_ROWS:
            present = [int(k) for k in np.unique(labels[::4, ::4]) if k < len(self._names)]
            rows = self._wrap(present, image.shape[1], line_px)[:_MAX_LEGEND_ROWS]
        image[line_px : (1 + len(rows)) * line_px] //= 3
        for number, row in enumerate(rows, start=1):
            y = number * line_px
            for x, k in row:
                image[y + 3 : y + line_px - 3, x : x + line_px - 6] = self._colors[k]
                _write(image, self._names[k], x + line_px - 3, y, line_px)

    def _wrap(self, ids: Sequence[int], width: int, line_px: int) -> list[list[tuple[int, int]]]:
        """Rows of (x, class id)."""
        rows: list[list[tuple[int, int]]] = [[]]
        x = 4
        for k in ids:
            span = line_px + 4 + cv2.getTextSize(self._names[k], _FONT, _scale(line_px), 1)[0][0]
            if rows[-1] and x + span > width:
                rows.append([])
                x = 4
            rows[-1].append((x, k))
            x += span
        return rows


def _line_px(image: Rgb) -> int:
    return max(14, int(image.shape[1]) // 28)


def _scale(line_px: int) -> float:
    return line_px / 40


def _write(image: Rgb, text: str, x: int, top: int, line_px: int) -> None:
    origin = (x, top + line_px * 3 // 4)
    cv2.putText(image, text, origin, _FONT, _scale(line_px), (255, 255, 255), 1, cv2.LINE_AA)
