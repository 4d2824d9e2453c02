"""What the values in a set of masks mean: by a tool's class list, a dataset.yaml, or the rig."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.class_lists import (
    UNCHECKED,
    UNPAINTED,
    Label,
    label_for,
    read_class_list,
    usual_colors,
)
from seg_fusion_ros.datasets.images import open_values
from seg_fusion_ros.datasets.masks import Legend, are_black_and_white, mask_ids
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.classes import is_background, is_catch_all, some_of
from seg_fusion_ros.metrics import UNKNOWN

_IGNORED = ("ignore", "__ignore__", UNCHECKED)
_UNLISTED = -1


@dataclass(frozen=True)
class Labelmap:
    classes: tuple[str, ...]
    legend: Legend
    table: NDArray[np.int16] = field(default_factory=lambda: np.arange(256, dtype=np.int16))
    """(256,) from the legend's ids to the classes."""
    unchecked: int | None = None

    def read(self, path: Path) -> NDArray[np.uint8] | None:
        """None while the mask holds the box that marks it as the model's."""
        values = mask_ids(open_values(path), self.legend, str(path))
        if self.unchecked is not None and (values == self.unchecked).any():
            return None
        ids = self.table.take(values)
        if ids.min() == _UNLISTED:
            stray = values[ids == _UNLISTED][0]
            raise FileError(
                f"{path}: holds the id {stray}, which {self.legend.owner} lacks; add it"
            )
        return ids.astype(np.uint8)

    def for_masks(self, paths: Iterable[Path]) -> "Labelmap":
        """One mask of 0 and 255 may be of class 0, partly ignored. Only the whole set tells."""
        legend = self.legend
        if (
            legend.white_is_stated
            or legend.classes != 2
            or not white_can_be_second([self.classes[k] for k in self.table[:2] if k != UNKNOWN])
            or not are_black_and_white(map(open_values, paths))
        ):
            return self
        return replace(self, legend=replace(legend, black_and_white=True))


def white_can_be_second(classes: Sequence[str]) -> bool:
    """A background that is listed second may be either colour."""
    return len(classes) == 2 and not is_catch_all(classes[1])


def listed_labelmap(labels: Sequence[Label], path: Path, wanted: Sequence[str]) -> Labelmap:
    """Labels take the spelling of the `wanted` classes, and if they are all there, their order."""
    colors = {one.value: k for k, one in enumerate(labels) if not isinstance(one.value, int)}
    by_id = {
        one.value if isinstance(one.value, int) else k: one.name for k, one in enumerate(labels)
    }
    if not any(_is_unpainted(name) or is_catch_all(name) for name in by_id.values()):
        by_id = {0: UNPAINTED} | by_id  # Some tools list only what was painted.
    names = dict(zip(by_id, _meanings(list(by_id.values()), wanted), strict=True))
    classes = tuple(dict.fromkeys(filter(None, names.values())))
    if len(classes) < 2:
        raise FileError(f"{path}: has {len(classes)} labels besides {UNPAINTED}; it takes two")
    classes = tuple(wanted) if set(classes) == set(wanted) else classes
    table = np.array([_UNLISTED] * UNKNOWN + [UNKNOWN], np.int16)
    table[list(names)] = [classes.index(name) if name else UNKNOWN for name in names.values()]
    legend = Legend(
        str(path),
        max(by_id) + 1,
        colors or usual_colors(path, [*by_id, UNKNOWN]),
        declared=bool(colors),
        white_is_stated=bool(colors),
    )
    unchecked = next((k for k, name in by_id.items() if name.casefold() == UNCHECKED), None)
    return Labelmap(classes, legend, table, unchecked)


def _is_unpainted(label: str) -> bool:
    return label.casefold().strip("_") == UNPAINTED


def _meanings(labels: Sequence[str], wanted: Sequence[str]) -> list[str | None]:
    """Each label's class, or None if its pixels are ignored."""
    spelling = {label_for(name).casefold(): name for name in wanted}
    keys = [UNPAINTED if _is_unpainted(x) else label_for(x).casefold() for x in labels]
    voids = [key for key in keys if is_background(key) and key not in spelling]
    blank = UNPAINTED if UNPAINTED in voids or not voids else voids[0]
    # In a project that did not start from our masks, unpainted is the rig's catch-all.
    # With labels of its own it needs one, or a model that it trains could never say "neither".
    lacking = [n for key, n in spelling.items() if is_catch_all(n) and key not in keys]
    own = [key for key in keys if key not in (*voids, *_IGNORED)]
    if not set(own) <= set(spelling) and not any(map(is_catch_all, own)):
        lacking.append(UNPAINTED)
    meanings: dict[str, str | None] = {
        **dict.fromkeys((*voids, *_IGNORED)),
        f"{UNPAINTED}_class": UNPAINTED,
        **spelling,
        blank: lacking[0] if lacking and UNCHECKED not in keys else None,
    }
    return [meanings.get(key, label) for key, label in zip(keys, labels, strict=True)]


def reconciled(own: Labelmap, listing: Path, nearer: bool) -> Labelmap:
    """Of a dataset.yaml and a tool's list that both tell of the same masks.

    The list gives the ids if it lies `nearer` to the masks. Otherwise the two must agree.
    """
    theirs = listed_labelmap(read_class_list(listing), listing, own.classes)
    if nearer and theirs.classes == own.classes:
        return replace(theirs, legend=_with_ignore_label_of(own.legend, theirs.legend))
    places = {theirs.classes[k]: at for at, k in enumerate(theirs.table) if 0 <= k < UNKNOWN}
    if theirs.legend.classes != len(own.classes) or any(
        places.get(name, at) != at for at, name in enumerate(own.classes)
    ):
        raise FileError(
            f"{listing}: gives the masks other classes or ids than {own.legend.owner} "
            f"({some_of([f'{at} is {name}' for name, at in places.items()])}); make the two agree, "
            "or remove the one that is wrong"
        )
    return replace(theirs, classes=own.classes, table=own.table) if theirs.legend.declared else own


def _with_ignore_label_of(own: Legend, theirs: Legend) -> Legend:
    stated = own.white_is_stated or theirs.white_is_stated
    return replace(theirs, ignore_label=own.ignore_label, white_is_stated=stated)
