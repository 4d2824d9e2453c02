"""The class lists that labelling tools export beside their masks, CVAT's among them."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import MAX_CLASSES
from seg_fusion_ros.files.yaml import read_text
from seg_fusion_ros.sensors.drawing import Color

LABELMAP, MASKS = "labelmap.txt", "SegmentationClass"
UNPAINTED = "background"
"""CVAT's name for the pixels that no shape covers."""
UNCHECKED = "unchecked_delete_me"
"""The label of a box in each pre-filled mask. It survives CVAT's round trip, as no hash would."""

_BITS = (np.arange(256)[:, None] >> np.arange(9) & 1).reshape(256, 3, 3)
VOC_COLORS = np.asarray(np.einsum("ibc,b->ic", _BITS, [128, 64, 32]), np.uint8)
"""(256, 3). PASCAL VOC deals an id's bits out to red, green and blue, from the top down."""


def label_for(name: str) -> str:
    """A class's name in CVAT."""
    label = " ".join(re.sub("[:#]", "_", name).split())
    return f"{label}_class" if label.casefold() == UNPAINTED else label


_BYTE = "([0-9]{1,3})"
_RGB = r"[\s,]+".join([_BYTE] * 3)
_LABELMAP_LINE = re.compile(rf"([^:]+):\s*{_RGB}\s*(?::.*)?")
_CAMVID_LINE = re.compile(rf"{_RGB}\s+(.+)")
_NUMBERED_LINE = re.compile(r"(-?[0-9]{1,3})\s*[\s:,;]\s*(.+)")
_NAME_COLUMNS = ("class", "name", "class_name", "class_names", "label")
_ID_COLUMNS = ("pixel value", "pixel_value", "id", "index")


class Label(NamedTuple):
    name: str
    value: int | Color
    """Of its pixels in a mask."""


Parser = Callable[[str], Iterable[Label]]


def _lines(text: str, comments: bool = True) -> list[tuple[int, str]]:
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    return [
        (number, line) for number, line in numbered if line and not (comments and line[0] == "#")
    ]


def _matches(text: str, pattern: re.Pattern[str], example: str) -> Iterable[tuple[str, ...]]:
    for number, line in _lines(text):
        if not (match := pattern.fullmatch(line[:500])):
            raise ValueError(f"line {number} is not like {example}")
        yield match.groups()


def _whole(text: str) -> int:
    """Spreadsheets and pandas may write 1 as 1.0."""
    if not (number := float(text)).is_integer():
        raise ValueError(text)
    return int(number)


def _color(values: Iterable[str | int]) -> Color:
    red, green, blue = map(int, values)
    return red, green, blue


def _labelmap(text: str) -> Iterable[Label]:
    rows = _matches(text, _LABELMAP_LINE, "chair:204,51,0::")
    return (Label(name, _color(rgb)) for name, *rgb in rows)


def _camvid(text: str) -> Iterable[Label]:
    rows = _matches(text, _CAMVID_LINE, "204 51 0 chair")
    return (Label(name, _color(rgb)) for *rgb, name in rows)


def _names(text: str) -> Iterable[Label]:
    """One to a line, with or without its id. LabelMe gives __ignore__ no id."""
    names = [line for _, line in _lines(text) if line != "__ignore__"]
    numbered = [match for name in names if (match := _NUMBERED_LINE.fullmatch(name))]
    if len(numbered) == len(names):
        return (Label(match[2], int(match[1])) for match in numbered)
    return map(Label, names, range(len(names)))


def _table(text: str) -> Iterable[Label]:
    lines = [(number, line) for number, line in _lines(text, comments=False) if line.strip(",;\t ")]
    delimiter = max(",;\t", key=lines[0][1].count) if lines else ","
    rows = csv.reader((line for _, line in lines), delimiter=delimiter, skipinitialspace=True)
    header = [cell.strip().casefold() for cell in next(rows, [])]
    names, ids = ([key for key in keys if key in header] for keys in (_NAME_COLUMNS, _ID_COLUMNS))
    if not names or not (ids or set("rgb") <= set(header)):
        raise ValueError("its first line is not like 'Pixel Value, Class' or 'name, r, g, b'")
    for (number, _), row in zip(lines[1:], rows, strict=False):
        cells = dict(zip(header, row, strict=False))
        try:
            if any(map(str.strip, row[len(header) :])):
                raise ValueError
            yield Label(
                cells[names[0]], _whole(cells[ids[0]]) if ids else _color(cells[k] for k in "rgb")
            )
        except (KeyError, ValueError):
            raise ValueError(
                f"line {number} does not fit the columns {', '.join(header)}"
            ) from None


def _supervisely(text: str) -> Iterable[Label]:
    """Each id is written as a grey."""
    return (Label(name, _color(rgb)[0]) for name, rgb in json.loads(text).items())


_EXPORTED: dict[str, Parser] = {
    LABELMAP: _labelmap,
    "class_names.txt": _names,
    "label_names.txt": _names,
    "_classes.csv": _table,
    "class_dict.csv": _table,
    "label_colors.txt": _camvid,
    "obj_class_to_machine_color.json": _supervisely,
}
_GENERIC: dict[str, Parser] = {"classes.txt": _names, "labels.txt": _names, "classes.csv": _table}
"""Other programs use these names too, so they count only among the masks."""


def class_list_in(folder: Path, among_masks: bool = False) -> Path | None:
    names = [*_EXPORTED, *(_GENERIC if among_masks else ())]
    found = (find_entry(folder, name) for name in names)
    return next((path for path in found if path and path.is_file()), None)


def read_class_list(path: Path) -> list[Label]:
    return parse_class_list(read_text(path), path)


def parse_class_list(text: str, path: Path) -> list[Label]:
    """The file's name tells its format."""
    labels: list[Label] = []
    try:
        for name, value in (_EXPORTED | _GENERIC)[path.name.casefold()](text):
            labels.append(_checked(Label(name.strip(), value), labels))
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError, csv.Error) as e:
        raise FileError(f"{path}: {brief(e)}; mend it, or export again") from e
    return labels


def usual_colors(path: Path, ids: Iterable[int]) -> dict[Color, int]:
    """The colours in which this list's tool shows the ids. An editor may have kept only those."""
    by_labelme = path.name.casefold().endswith("_names.txt")
    return {_color(VOC_COLORS[k].tolist()): k for k in ids} if by_labelme else {}


def _checked(label: Label, earlier: Sequence[Label]) -> Label:
    numbers = [label.value] if isinstance(label.value, int) else label.value
    if not 0 < len(label.name) <= 100 or not 0 <= min(numbers) <= max(numbers) <= 255:
        raise ValueError(f"{label.name!r:.40} needs a short name, and values from 0 to 255")
    for other in earlier:
        if other.name.casefold() == label.name.casefold():
            raise ValueError(f"'{other.name}' and '{label.name}' have one name")
        if other.value == label.value:
            kind = "id" if isinstance(label.value, int) else "colour"
            raise ValueError(f"'{other.name}' and '{label.name}' have one {kind}")
    if len(earlier) == MAX_CLASSES:
        raise ValueError(f"it has over {MAX_CLASSES} labels")
    return label
