"""Writes frames and pre-filled masks as a data set that CVAT imports."""

import csv
import zipfile
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seg_fusion_ros.data.cvat import LABELMAP, MASKS, UNCHECKED, UNPAINTED, VOC_COLORS, label_for
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.classes import MAX_CLASSES, SemanticClass, distinct
from seg_fusion_ros.labelling.extraction import Extract
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.drawing import Color, Rgb

ARCHIVE = "cvat.zip"
_PICTURES, _OBJECTS, _LISTS = "JPEGImages", "SegmentationObject", "ImageSets"
_BOX_SHARE, _BOX_COLOR = 1 / 12, (255, 0, 255)
_MOST_OBJECTS = 254


def labelmap_for(classes: Sequence[SemanticClass]) -> dict[str, Color]:
    """Unpainted, the classes, then the box. Black is unpainted, so no class may have it."""
    labels = [UNPAINTED, *(label_for(entry.name) for entry in classes), UNCHECKED]
    try:
        if len(distinct(labels)) > MAX_CLASSES:
            raise ValueError(f"it takes at most {MAX_CLASSES - 2} classes; merge some")
    except ValueError as error:
        raise SetupError(f"the rig's classes do not fit CVAT: {error}") from error
    colors: list[Color] = []
    for color in ((0, 0, 0), *(entry.color for entry in classes), _BOX_COLOR):
        spare = ((64, 64 + number // 128, 64 + number % 128) for number in count())
        colors.append(next(c for c in spare if c not in colors) if color in colors else color)
    return dict(zip(labels, colors, strict=True))


def write_task(folder: Path, labelmap: dict[str, Color], frames: Iterable[Extract]) -> int:
    """Returns the number of frames."""
    rows, palette = [], np.array(list(labelmap.values()), np.uint8)
    for frame in frames:
        lines = np.where(frame.labels == UNKNOWN, 0, frame.labels + 1).astype(np.uint8)
        side = max(round(_BOX_SHARE * min(lines.shape)), 4)
        lines[:side, :side] = len(labelmap) - 1
        _save(palette[lines], folder / MASKS / f"{frame.name}.png")
        objects = VOC_COLORS[_objects(lines, len(labelmap) - 1)]
        _save(objects, folder / _OBJECTS / f"{frame.name}.png")
        _save(next(iter(frame.views.values())), folder / _PICTURES / f"{frame.name}.jpg")
        for camera, view in frame.views.items():
            _save(view, folder / "views" / camera / f"{frame.name}.png")
        rows.append((frame.name, f"{100 * frame.candidate.disagreement:.1f}", "model-labelled"))
    rows.sort()
    lines_of_map = (f"{label}:{r},{g},{b}::\n" for label, (r, g, b) in labelmap.items())
    (folder / LABELMAP).write_text(
        "".join(["# label:color_rgb:parts:actions\n", *lines_of_map]), "utf-8"
    )
    (folder / _LISTS / "Segmentation").mkdir(parents=True)
    (folder / _LISTS / "Segmentation/default.txt").write_text("".join(f"{r[0]}\n" for r in rows))
    with (folder / "frames.csv").open("w", newline="") as stream:
        csv.writer(stream).writerows([("frame", "disagreement_percent", "mask"), *rows])
    with zipfile.ZipFile(folder / ARCHIVE, "w") as archive:
        for part in (LABELMAP, *(f"{one}/**/*.*" for one in (_LISTS, _PICTURES, MASKS, _OBJECTS))):
            for path in sorted(folder.glob(part)):
                archive.write(path, path.relative_to(folder))
    return len(rows)


def _objects(lines: NDArray[np.uint8], box: int) -> NDArray[np.uint8]:
    """Each connected patch becomes a shape of its own, so that a wrong one is gone with one key.

    The largest come first and the box last, since CVAT draws later shapes over earlier ones.
    """
    patches = []
    for line in np.unique(lines[lines > 0]):
        _, numbers, stats, _ = cv2.connectedComponentsWithStats((lines == line).view(np.uint8))
        areas = stats[:, cv2.CC_STAT_WIDTH] * stats[:, cv2.CC_STAT_HEIGHT]
        patches += [(line == box, -areas[n], numbers, n) for n in range(1, len(areas))]
    *others, last = sorted(patches, key=lambda patch: patch[:2])
    objects = np.zeros_like(lines)
    for identity, (_, _, numbers, number) in enumerate([*others[: _MOST_OBJECTS - 1], last], 1):
        objects[numbers == number] = identity
    return objects


def _save(image: Rgb, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, quality=95)
