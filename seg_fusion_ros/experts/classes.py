"""Class lists: their colours, and matching two of them by name."""

import colorsys
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from seg_fusion_ros.schema import Schema
from seg_fusion_ros.sensors.drawing import Palette

MAX_CLASSES = 255  # Ids are one byte, and 255 means unknown.
_BACKGROUND_NAMES = ("background", "unlabelled", "unlabeled", "void")
OTHER = "other"
_GOLDEN_RATIO = 0.6180339887

Byte = Annotated[int, Field(ge=0, le=255)]
ClassName = Annotated[str, Field(min_length=1, max_length=100)]


def distinct(names: Sequence[str]) -> Sequence[str]:
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise ValueError(f"the class '{name}' is listed twice; rename one")
    return names


ClassNames = Annotated[
    tuple[ClassName, ...], Field(min_length=2, max_length=MAX_CLASSES), AfterValidator(distinct)
]


class SemanticClass(Schema):
    name: ClassName
    color: tuple[Byte, Byte, Byte]


def is_background(name: str) -> bool:
    return name.casefold().strip("_") in _BACKGROUND_NAMES


def is_catch_all(name: str) -> bool:
    """Whether it stands for whatever the other classes of its list do not name."""
    return is_background(name) or name.casefold() == OTHER


def with_colors(names: Sequence[str]) -> tuple[SemanticClass, ...]:
    """Give each class a colour far from those of its neighbours, and the background black."""
    classes = []
    for index, name in enumerate(names):
        saturation, value = ((0.9, 1.0), (0.5, 0.95), (0.95, 0.65))[index % 3]
        if is_background(name):
            value = 0.0
        rgb = colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1.0, saturation, value)
        red, green, blue = (round(255 * channel) for channel in rgb)
        classes.append(SemanticClass(name=name, color=(red, green, blue)))
    return tuple(classes)


def palette_of(classes: Sequence[SemanticClass]) -> Palette:
    return Palette([entry.name for entry in classes], [entry.color for entry in classes])


def class_order(names: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Where each wanted class is in `names`. Raises ValueError unless both hold the same ones."""
    position = {name.casefold(): index for index, name in enumerate(names)}
    folded = {name.casefold() for name in wanted}
    lacking = [name for name in wanted if name.casefold() not in position]
    extra = [name for name in names if name.casefold() not in folded]
    if lacking or extra:
        parts = (("lacks", lacking), ("adds", extra))
        raise ValueError(" and ".join(f"{verb} {some_of(found)}" for verb, found in parts if found))
    return [position[name.casefold()] for name in wanted]


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" ({len(names)} in all)" if len(names) > 5 else "")
