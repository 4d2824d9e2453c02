"""A recording's ground truth, from its topic or from a folder, in the rig's class ids."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.folder import DatasetFile
from seg_fusion_ros.datasets.masks import checked_ids, require_two_classes, white_can_be_second
from seg_fusion_ros.datasets.split import label_table
from seg_fusion_ros.datasets.stamped_labels import open_labels
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.names import GROUND_TRUTH, GROUND_TRUTH_CLASSES, GROUND_TRUTH_NAME, IMAGE
from seg_fusion_ros.recording.cache import DiskCache
from seg_fusion_ros.recording.messages import TRUTH_KINDS, Recorded
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.decoding import unpack
from seg_fusion_ros.sensors.geometry import Geometry, GeometryError, View
from seg_fusion_ros.sensors.image import Size, same_view, size_of
from seg_fusion_ros.sensors.poses import frame_name

_ENCODINGS = {"mono8": np.uint8, "8UC1": np.uint8, "mono16": np.uint16, "16UC1": np.uint16}


@dataclass(frozen=True)
class Labels:
    stamp_ns: int
    name: str
    place: str
    """Where a user finds them."""
    size: Size
    values: frozenset[int]
    """Those that occur in it, before they are matched to the rig's classes."""
    frame_id: str = ""


class GroundTruth:
    def __init__(
        self, rig: Rig, source: str, cache: DiskCache, origin: Path | str | None = GROUND_TRUTH
    ) -> None:
        """`origin` is a folder or zip of label images, a topic, or None to read no labels."""
        self.by_stamp: dict[int, Labels] = {}
        self.notes: list[str] = []
        self.kinds = {origin: IMAGE, **TRUTH_KINDS} if isinstance(origin, str) else {}
        """What `on_message` wants of the recording."""
        self._source, self._cache, self._rig_classes = source, cache, rig.classes()
        self._dataset = DatasetFile(classes=rig.class_names())
        self._table = np.arange(256, dtype=np.uint8)
        self._name = (0, "")
        self._bare_topic = isinstance(origin, str)
        """Whether nothing but the images themselves says what their values mean."""
        if isinstance(origin, Path):
            self._read_folder(origin)

    def read(self, labels: Labels) -> NDArray[np.uint8]:
        return np.asarray(cv2.LUT(self._cache.get(("ground truth", labels.stamp_ns)), self._table))

    def finish(self, used: Iterable[Labels]) -> list[str]:
        """Call it with the labels that have an image. Returns what a user should know."""
        names, notes = [entry.name for entry in self._rig_classes], []
        values = set[int]().union(*(labels.values for labels in self.by_stamp.values()))
        if self._bare_topic and white_can_be_second(names) and values == {0, UNKNOWN}:
            self._table[UNKNOWN] = 1
            notes.append(f"The masks are black and white, so white is read as {names[1]}.")
        if ids := [self._table[value] for labels in used for value in labels.values]:
            place = f"{self._source}: its ground truth"
            require_two_classes(np.bincount(ids, minlength=256), names, place)
        return notes

    def on_message(self, recorded: Recorded) -> None:
        if recorded.topic == GROUND_TRUTH_NAME:
            self._name = (recorded.stamp_ns, recorded.message.source)
        elif recorded.topic == GROUND_TRUTH_CLASSES:
            try:
                self._dataset = DatasetFile(classes=json.loads(recorded.message.data))
            except ValueError as error:
                cause = f"{GROUND_TRUTH_CLASSES} is not a JSON list of class names"
                raise FileError(f"{self._source}: {cause}") from error
            self._bare_topic = False
            self._table = label_table(
                self._source, self._dataset.classes, self._rig_classes, "the rig"
            )
        else:
            name = self._name[1] if self._name[0] == recorded.stamp_ns else ""
            which = name or f"on {recorded.topic} at stamp {recorded.stamp_ns}"
            place = f"{self._source}: the labels {which}"
            ids, frame_id = self._decode(recorded, place), recorded.message.header.frame_id
            self._keep(recorded.stamp_ns, name, place, ids, frame_id)

    def _decode(self, recorded: Recorded, place: str) -> NDArray[np.uint8]:
        image = recorded.message
        if image.encoding not in _ENCODINGS:
            raise FileError(f"{place}: are {image.encoding!r:.40}; record class ids as mono8")
        try:
            ids = unpack(image, _ENCODINGS[image.encoding], 1)[:, :, 0]
        except MessageError as error:
            raise FileError(f"{place}: {error}") from error
        return checked_ids(ids, len(self._dataset.classes), "the rig", place)

    def _read_folder(self, folder: Path) -> None:
        with open_labels(folder, self._rig_classes) as files:
            self._table = label_table(str(folder), files.classes, self._rig_classes, "the rig")
            for stamp_ns, path, ids in files:
                place = str(path) if path.is_relative_to(folder) else f"{folder}: {path.name}"
                self._keep(stamp_ns, path.name, place, ids)
        self.notes += files.notes

    def _keep(
        self, stamp_ns: int, name: str, place: str, ids: NDArray[np.uint8], frame_id: str = ""
    ) -> None:
        self._cache.put(("ground truth", stamp_ns), ids)
        counts = cv2.calcHist([ids], [0], None, [256], [0, 256])
        values = frozenset(np.flatnonzero(counts).tolist())
        self.by_stamp[stamp_ns] = Labels(stamp_ns, name, place, size_of(ids), values, frame_id)


def labelled_view(
    labels: Iterable[Labels], views: Sequence[View], geometry: Geometry, exact: bool
) -> View | None:
    """`views` start with the reference's. Unless `exact`, labels may be an image scaled."""
    first: tuple[Labels, View] | None = None
    for entry in labels:
        view = _view_of(entry, views, exact)
        first = first or (entry, view)
        with suppress(GeometryError):
            if geometry.relate(view, first[1]) is None:
                continue
        raise FileError(
            f"{entry.place}: fits {view.topic}, but {first[0].place} fits {first[1].topic}, which "
            "has another view; draw all labels on one camera's images"
        )
    return first[1] if first else None


def _view_of(labels: Labels, views: Sequence[View], exact: bool) -> View:
    own_frame = [v for v in views if frame_name(v.frame_id) == frame_name(labels.frame_id)]
    for candidates in (own_frame if labels.frame_id else [], views):
        fitting = [view for view in candidates if view.size == labels.size]
        if not exact:
            fitting += [view for view in candidates if same_view(view.size, labels.size)]
        if fitting:
            return fitting[0]
    images = " or ".join(dict.fromkeys(f"{view.size[0]}x{view.size[1]}" for view in views))
    raise FileError(
        f"{labels.place}: {labels.size[0]}x{labels.size[1]} is another shape than the "
        f"images' {images}; save labels at a camera's size"
    )
