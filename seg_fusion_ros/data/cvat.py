"""CVAT's "Segmentation mask 1.1" format: what its writer and its reader agree on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seg_fusion_ros.data.layouts.masks import Legend, mask_ids
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import MAX_CLASSES, is_catch_all
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.drawing import Color

LABELMAP, MASKS = "labelmap.txt", "SegmentationClass"
UNPAINTED = "background"
"""CVAT's name for the pixels that no shape covers."""
UNCHECKED = "unchecked_delete_me"
"""The label of a box in each pre-filled mask. It survives CVAT's round trip, as no hash would."""

_LINE = re.compile(r"([^:]+):\s*([0-9]{1,3})\s*,\s*([0-9]{1,3})\s*,\s*([0-9]{1,3})\s*(?::.*)?")


def label_for(name: str) -> str:
    """A class's name in CVAT."""
    label = " ".join(re.sub("[:#]", "_", name).split())
    return f"{label}_class" if label.casefold() == UNPAINTED else label


@dataclass(frozen=True)
class Labelmap:
    classes: tuple[str, ...]
    legend: Legend
    """Its ids are the file's lines."""
    table: NDArray[np.uint8]
    """(256,) from a line to its class."""
    unchecked: int | None

    def read(self, image: Image.Image, place: str) -> NDArray[np.uint8] | None:
        """None while the mask holds the box."""
        lines = mask_ids(image, self.legend, place)
        if self.unchecked is not None and (lines == self.unchecked).any():
            return None
        return self.table.take(lines)


def parse_labelmap(text: str, place: str, wanted: Sequence[str]) -> Labelmap:
    """Labels take the spelling of the `wanted` classes, and if they are all there, their order."""
    colors = _colors(text, place)
    labels = [label.casefold() for label in colors]
    spelling = {label_for(name).casefold(): name for name in wanted}
    # In a project that did not start from our masks, unpainted is the rig's catch-all.
    # With labels of its own it needs one, or a model that it trains could never say "neither".
    lacking = [n for key, n in spelling.items() if is_catch_all(n) and key not in labels]
    if not set(labels) <= {*spelling, UNPAINTED} and sum(map(is_catch_all, labels)) == 1:
        lacking.append(UNPAINTED)
    unpainted = lacking[0] if lacking and UNCHECKED not in labels else None
    meanings = {f"{UNPAINTED}_class": UNPAINTED, **spelling, UNPAINTED: unpainted, UNCHECKED: None}
    names = [meanings.get(label.casefold(), label) for label in colors]
    classes = tuple(filter(None, names))
    if len(classes) < 2:
        raise FileError(f"{place}: has {len(classes)} labels besides {UNPAINTED}; it takes two")
    classes = tuple(wanted) if set(classes) == set(wanted) else classes
    table = np.full(256, UNKNOWN, np.uint8)
    table[: len(names)] = [classes.index(name) if name else UNKNOWN for name in names]
    by_color = {color: line for line, color in enumerate(colors.values())}
    unchecked = labels.index(UNCHECKED) if UNCHECKED in labels else None
    return Labelmap(classes, Legend(place, len(names), by_color, True), table, unchecked)


def _colors(text: str, place: str) -> dict[str, Color]:
    colors: dict[str, Color] = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line.startswith("#"):
            continue
        match = _LINE.fullmatch(line)
        if not match or len(match[1]) > 100 or max(map(int, match.groups()[1:])) > 255:
            raise FileError(f"{place}: line {number} is not like chair:204,51,0::; mend it")
        label, color = match[1].strip(), (int(match[2]), int(match[3]), int(match[4]))
        for other, taken in colors.items():
            if taken == color or other.casefold() == label.casefold():
                raise FileError(
                    f"{place}: '{other}' and '{label}' have one "
                    f"{'colour' if taken == color else 'name'}; change one, and export again"
                )
        colors[label] = color
        if len(colors) > MAX_CLASSES:
            raise FileError(f"{place}: has over {MAX_CLASSES} labels; merge some")
    return colors
