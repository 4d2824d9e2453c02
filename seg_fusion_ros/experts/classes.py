"""Class lists: their colours, and matching two of them by name."""

import colorsys
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from seg_fusion_ros.schema import Schema
from seg_fusion_ros.sensors.drawing import Color, Palette

MAX_CLASSES = 255  # Ids are one byte, and 255 means unknown.
_BACKGROUND_NAMES = ("background", "unlabelled", "unlabeled", "void")
OTHER = "other"
_GOLDEN_RATIO = 0.6180339887
_NAMED_COLORS: dict[str, Color] = {
    "red": (225, 20, 40),
    "navy": (20, 30, 150),
    "lavender": (200, 175, 255),
    "yellow": (255, 230, 0),
    "green": (30, 180, 50),
    "orange": (255, 130, 0),
    "magenta": (255, 40, 210),
    "cyan": (0, 240, 240),
    "purple": (135, 10, 150),
    "brown": (125, 70, 20),
    "pink": (255, 160, 170),
    "azure": (30, 125, 255),
    "cream": (255, 250, 200),
    "teal": (0, 120, 125),
    "lime": (170, 255, 70),
    "maroon": (110, 0, 50),
    "olive": (140, 140, 0),
    "violet": (100, 40, 255),
    "mint": (130, 235, 175),
    "forest": (0, 80, 20),
}
"""Of the first classes. Users paint label images in these, so each must keep its id."""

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
    """Give each class a colour that can be told from the others, and the background black."""
    colors = [*_NAMED_COLORS.values(), *map(_wheel_color, range(len(_NAMED_COLORS), len(names)))]
    return tuple(
        SemanticClass(name=name, color=(0, 0, 0) if is_background(name) else color)
        for name, color in zip(names, colors, strict=False)
    )


def ids_by_color(classes: Sequence[SemanticClass]) -> dict[Color, int]:
    """For label images that are painted in the overlay's colours.

    Images that were painted with release 0.1 have the colour wheel's for the first classes too.
    """
    named = zip(classes, _NAMED_COLORS.values(), strict=False)
    wheel = {_wheel_color(k): k for k, (entry, color) in enumerate(named) if entry.color == color}
    return wheel | {entry.color: k for k, entry in enumerate(classes)}


def _wheel_color(index: int) -> Color:
    saturation, value = ((0.9, 1.0), (0.5, 0.95), (0.95, 0.65))[index % 3]
    rgb = colorsys.hsv_to_rgb(index * _GOLDEN_RATIO % 1.0, saturation, value)
    red, green, blue = (round(255 * channel) for channel in rgb)
    return red, green, blue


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
