"""Reads the class lists that labelling tools export beside their masks, CVAT's among them."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from seg_fusion_ros.datasets.images import find_entry
from seg_fusion_ros.datasets.masks import UNLISTED, Legend
from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.classes import MAX_CLASSES, is_background, is_catch_all
from seg_fusion_ros.files.yaml import read_text
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.drawing import Color

LABELMAP, MASKS = "labelmap.txt", "SegmentationClass"
UNPAINTED = "background"
"""CVAT's name for the pixels that no shape covers."""
UNCHECKED = "unchecked_delete_me"
"""The label of a box in each pre-filled mask. It survives CVAT's round trip, as no hash would."""

_BITS = (np.arange(256)[:, None] >> np.arange(9) & 1).reshape(256, 3, 3)
VOC_COLORS = np.asarray(np.einsum("ibc,b->ic", _BITS, [128, 64, 32]), np.uint8)
"""(256, 3). PASCAL VOC deals an id's bits out to red, green and blue, from the top down."""

_IGNORED = ("ignore", "__ignore__", UNCHECKED)
_BYTE = "([0-9]{1,3})"
_RGB = r"[\s,]+".join([_BYTE] * 3)
_LABELMAP_LINE = re.compile(rf"([^:]+):\s*{_RGB}\s*(?::.*)?")
_CAMVID_LINE = re.compile(rf"{_RGB}\s+(.+)")
_NUMBERED_LINE = re.compile(r"(-?[0-9]{1,3})\s*[\s:,;]\s*(.+)")
_NAME_COLUMNS = ("class", "name", "class_name", "class_names", "label")
_ID_COLUMNS = ("pixel value", "pixel_value", "id", "index")

_Label = tuple[str, int | Color]
"""A label's name, and the id or colour of its pixels."""


def label_for(name: str) -> str:
    """A class's name in CVAT."""
    label = " ".join(re.sub("[:#]", "_", name).split())
    return f"{label}_class" if label.casefold() == UNPAINTED else label


def find_class_list(masks: Path | None, folders_around: Iterable[Path]) -> Path | None:
    """The list that lies among the masks, or else in the first of the other folders with one."""
    found = [find_entry(masks, name) for name in (*_EXPORTED, *_GENERIC)] if masks else []
    found += [find_entry(folder, name) for folder in folders_around for name in _EXPORTED]
    return next((path for path in found if path and path.is_file()), None)


def read_class_list(path: Path, wanted: Sequence[str]) -> Legend:
    return parse_class_list(read_text(path), path, wanted)


def parse_class_list(text: str, path: Path, wanted: Sequence[str]) -> Legend:
    """Labels take the spelling of the `wanted` classes, and if they are all there, their order."""
    label_of: dict[int, str] = {}
    colors: dict[Color, int] = {}
    for position, (name, value) in enumerate(_labels_in(text, path)):
        if isinstance(value, int):
            label_of[value] = name
        else:
            label_of[position], colors[value] = name, position
    if not any(_is_unpainted(name) or is_catch_all(name) for name in label_of.values()):
        label_of = {0: UNPAINTED} | label_of  # Some tools list only what was painted.

    class_of = dict(zip(label_of, _classes_of(list(label_of.values()), wanted), strict=True))
    classes = tuple(dict.fromkeys(filter(None, class_of.values())))
    if len(classes) < 2:
        raise FileError(f"{path}: has {len(classes)} labels besides {UNPAINTED}; it takes two")
    if set(classes) == set(wanted):
        classes = tuple(wanted)
    table = np.array([UNLISTED] * UNKNOWN + [UNKNOWN], np.int16)
    table[list(class_of)] = [classes.index(name) if name else UNKNOWN for name in class_of.values()]

    declared = bool(colors)
    if path.name.casefold().endswith("_names.txt"):
        # LabelMe shows its ids in these colours, and an editor may have kept only the colours.
        colors = {_color(VOC_COLORS[number].tolist()): number for number in (*label_of, UNKNOWN)}
    return Legend(
        str(path),
        classes,
        max(label_of) + 1,
        colors,
        colors_are_declared=declared,
        white_is_declared=declared,
        table=table,
        unchecked_id=next((k for k, n in label_of.items() if n.casefold() == UNCHECKED), None),
    )


def _is_unpainted(label: str) -> bool:
    return label.casefold().strip("_") == UNPAINTED


def _classes_of(labels: Sequence[str], wanted: Sequence[str]) -> list[str | None]:
    """Each label's class, or None if its pixels are ignored."""
    wanted_by_key = {label_for(name).casefold(): name for name in wanted}
    keys = [UNPAINTED if _is_unpainted(x) else label_for(x).casefold() for x in labels]
    backgrounds = [key for key in keys if is_background(key) and key not in wanted_by_key]
    unpainted = UNPAINTED if UNPAINTED in backgrounds or not backgrounds else backgrounds[0]
    # In a project that did not start from our masks, unpainted pixels are the rig's catch-all.
    catch_alls = [n for key, n in wanted_by_key.items() if is_catch_all(n) and key not in keys]
    # With labels of its own it needs a catch-all, or its model could never say "none of these".
    painted = {key for key in keys if key not in (*backgrounds, *_IGNORED)}
    if painted - wanted_by_key.keys() and not any(map(is_catch_all, painted)):
        catch_alls.append(UNPAINTED)
    class_by_key: dict[str, str | None] = {
        **dict.fromkeys((*backgrounds, *_IGNORED)),
        f"{UNPAINTED}_class": UNPAINTED,
        **wanted_by_key,
        unpainted: catch_alls[0] if catch_alls and UNCHECKED not in keys else None,
    }
    return [class_by_key.get(key, label) for key, label in zip(keys, labels, strict=True)]


def _labels_in(text: str, path: Path) -> list[_Label]:
    """The file's name tells its format."""
    labels: list[_Label] = []
    try:
        for name, value in (_EXPORTED | _GENERIC)[path.name.casefold()](text):
            _check_label(name.strip(), value, labels)
            labels.append((name.strip(), value))
    except (ValueError, TypeError, AttributeError, ArithmeticError, RecursionError, csv.Error) as e:
        raise FileError(f"{path}: {brief(e)}; fix it, or export again") from e
    return labels


def _check_label(name: str, value: int | Color, earlier: Sequence[_Label]) -> None:
    numbers, kind = ([value], "id") if isinstance(value, int) else (list(value), "colour")
    if not 0 < len(name) <= 100 or not 0 <= min(numbers) <= max(numbers) <= 255:
        raise ValueError(f"{name!r:.40} needs a short name, and values from 0 to 255")
    for other_name, other_value in earlier:
        if other_name.casefold() == name.casefold():
            raise ValueError(f"'{other_name}' and '{name}' have one name")
        if other_value == value:
            raise ValueError(f"'{other_name}' and '{name}' have one {kind}")
    if len(earlier) == MAX_CLASSES:
        raise ValueError(f"it has over {MAX_CLASSES} labels")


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


def _labelmap(text: str) -> Iterable[_Label]:
    rows = _matches(text, _LABELMAP_LINE, "chair:204,51,0::")
    return ((name, _color(rgb)) for name, *rgb in rows)


def _camvid(text: str) -> Iterable[_Label]:
    rows = _matches(text, _CAMVID_LINE, "204 51 0 chair")
    return ((name, _color(rgb)) for *rgb, name in rows)


def _names(text: str) -> Iterable[_Label]:
    """One to a line, with or without its id. LabelMe gives __ignore__ no id."""
    names = [line for _, line in _lines(text) if line != "__ignore__"]
    numbered = [match for name in names if (match := _NUMBERED_LINE.fullmatch(name))]
    if len(numbered) == len(names):
        return ((match[2], int(match[1])) for match in numbered)
    return ((name, number) for number, name in enumerate(names))


def _table(text: str) -> Iterable[_Label]:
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
            value = _whole(cells[ids[0]]) if ids else _color(cells[key] for key in "rgb")
            yield cells[names[0]], value
        except (KeyError, ValueError):
            raise ValueError(
                f"line {number} does not fit the columns {', '.join(header)}"
            ) from None


def _supervisely(text: str) -> Iterable[_Label]:
    """Each id is written as a grey."""
    return ((name, _color(rgb)[0]) for name, rgb in json.loads(text).items())


_EXPORTED: dict[str, Callable[[str], Iterable[_Label]]] = {
    LABELMAP: _labelmap,
    "class_names.txt": _names,
    "label_names.txt": _names,
    "_classes.csv": _table,
    "class_dict.csv": _table,
    "label_colors.txt": _camvid,
    "obj_class_to_machine_color.json": _supervisely,
}
_GENERIC = {"classes.txt": _names, "labels.txt": _names, "classes.csv": _table}
"""Other programs use these names too, so they count only among the masks."""
