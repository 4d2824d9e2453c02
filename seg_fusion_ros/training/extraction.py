"""Picks the frames of a bag that a person should label, and writes them as a task for CVAT."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.stats import rankdata

from seg_fusion_ros.datasets.class_lists import (
    LABELMAP,
    MASKS,
    UNCHECKED,
    UNPAINTED,
    VOC_COLORS,
    label_for,
)
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.classes import MAX_CLASSES, SemanticClass, distinct
from seg_fusion_ros.experts.pipeline import Segmenter
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.fusion.job import OfflineFusion
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.registration import problem_of
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.reader import FrameReader, Refs, Snapshot, evenly
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Color, Rgb, displayable
from seg_fusion_ros.sensors.image import CameraImage, recognised, resize_nearest, size_of, width_of
from seg_fusion_ros.sensors.warping import DEPTH_WIDTH, warp_image

ARCHIVE = "cvat.zip"
_IMAGES, _OBJECTS, _LISTS = "JPEGImages", "SegmentationObject", "ImageSets"
_BOX_SHARE, _BOX_COLOR = 1 / 12, (255, 0, 255)
_MOST_OBJECTS = 254
_THUMBNAIL = (8, 6)
_CANDIDATES_PER_FRAME, _MIN_CANDIDATES = 10, 300
_NEW_AFTER_S = 1.0


@dataclass(frozen=True)
class ScoredFrame:
    descriptor: NDArray[np.float32]
    """Equal for equal scenes, and far apart for different ones."""
    disagreement: float
    novelty: float
    """0 where an expert was trained on this frame, and 1 well away from all such."""


def descriptor_of(
    image: CameraImage, labels: NDArray[np.uint8], classes: int
) -> NDArray[np.float32]:
    """A thumbnail, and the classes' shares. Their roots make a rare class count."""
    small = cv2.resize(displayable(image, (64, 48)), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    shares = np.bincount(labels.ravel(), minlength=256)[:classes] / labels.size
    return np.concatenate([small.ravel() / (100 * np.sqrt(small.size)), shares**0.5], dtype="f4")


def pick(candidates: Sequence[ScoredFrame], count: int) -> list[int]:
    """Each next one is far from all picked so far. The most disputed counts three times the least.

    There are fewer than `count` if the rest only repeat these.
    """
    descriptor = np.stack([one.descriptor for one in candidates])
    ranks = (rankdata([one.disagreement for one in candidates]) - 0.5) / len(candidates)
    worth = (1 + 2 * ranks) * np.array([max(one.novelty, 1e-6) for one in candidates])
    picked = [int(worth.argmax())]
    distance = np.full(len(candidates), np.inf)
    while len(picked) < count:
        distance = np.minimum(distance, np.linalg.norm(descriptor - descriptor[picked[-1]], axis=1))
        if not distance.any():
            break
        picked.append(int((distance * worth).argmax()))
    return sorted(picked)


@dataclass(frozen=True)
class ExtractedFrame:
    name: str
    """The stamp by which its labels find their way back."""
    views: Mapping[str, Rgb]
    """By camera, all in the reference's view. The first is the one to draw on."""
    labels: NDArray[np.uint8]
    score: ScoredFrame


class _Examined(NamedTuple):
    refs: Refs
    score: ScoredFrame
    camera: Camera
    """The first that is not blind."""


class Extraction:
    def __init__(self, reader: FrameReader, rig: Rig, models: Mapping[str, Segmenter]) -> None:
        """`models` are by the rig's experts. `reader` has their cameras, the reference first."""
        self._reader, self._classes, index = reader, rig.class_names(), reader.index
        self._cameras = reader.rig.cameras_for(index.by_expert)
        self._view = reader.view_of(self._cameras[0])
        configs = list(map(rig.config_of, models))
        self._pipelines = [reader.pipeline(config, models[config.name]) for config in configs]
        self._params = {config.name: rig.params_of(config.name, config.card) for config in configs}
        trusted, joint = rig.file.fusion.trust_uncalibrated, rig.joint_calibration()
        self._fusion = OfflineFusion(
            self._classes, self._params.values(), joint, open_kernel("cpu"), trusted
        )
        refs = [ref for camera in self._cameras for ref in index.by_camera[camera].refs]
        known = {one for config in configs for one in config.card.provenance.fingerprints or ()}
        learned = recognised((ref.fingerprint for ref in refs), known)
        self._learned_ns = np.array([ref.stamp_ns for ref in refs if ref.fingerprint in learned])
        others = [camera for camera in index.by_camera if camera not in self._cameras]
        self._others = [
            c for c in others if not problem_of(reader.view_of(c), self._view, index.geometry)
        ]
        self.unregistered = [camera.name for camera in others if camera not in self._others]
        self.learned = 0
        """How many of the picked frames an expert was trained on."""

    def frames(self, count: int) -> Iterator[ExtractedFrame]:
        reader = self._reader
        most = max(_CANDIDATES_PER_FRAME * count, _MIN_CANDIDATES)
        moments = evenly(reader.shared_moments(self._cameras), most)
        found = list(filter(None, map(self._examine, reader.snapshots(moments, "comparing"))))
        if not found:
            raise FileError(
                f"{reader.recording.name}: every expert is blind in every frame; "
                "seg-fusion doctor --source tells why"
            )
        picked = [found[i] for i in pick([one.score for one in found], count)]
        self.learned = sum(not one.score.novelty for one in picked)
        by_stamp = {one.refs[self._cameras[0]].stamp_ns: one for one in picked}
        moments = [{**one.refs, **reader.refs_at(ns, self._others)} for ns, one in by_stamp.items()]
        for seen in reader.snapshots(moments, "extracting"):
            examined = by_stamp[seen.stamp_ns]
            cameras = dict.fromkeys([examined.camera, *seen.refs])
            views = {camera.name: self._registered(seen, camera) for camera in cameras}
            labels = reader.cache.get(("fused labels", seen.stamp_ns))
            yield ExtractedFrame(self._name(seen), views, labels, examined.score)

    def _examine(self, seen: Snapshot) -> _Examined | None:
        """None if every expert is blind."""
        tensors, cameras = {}, []
        for pipeline in self._pipelines:
            config = pipeline.config
            if (own := pipeline.process_alone(seen.frames_of(config.cameras)).tensor) is not None:
                tensors[config.name] = self._params[config.name].mapping.to_rig_classes(own)
                cameras.append(config.cameras[0])
        if not tensors:
            return None
        sources = list(map(self._reader.view_of, cameras))
        registration = self._reader.registration(sources, self._view, seen.stamp_ns, seen.depths)
        tensors = dict(zip(tensors, registration.tensors(list(tensors.values())), strict=True))
        labels, confidence, *_ = self._fusion.fuse(AUTO, tensors, self._view.size)
        labels[confidence < 255 * 1.1 / len(self._classes)] = UNKNOWN  # It favours no class.
        self._reader.cache.put(("fused labels", seen.stamp_ns), labels)
        if len(self._pipelines) > 1:
            mappings = [self._params[name].mapping for name in tensors]
            disagreement = _disagreement(labels, list(tensors.values()), mappings)
        else:
            disagreement = 1 - float(confidence.mean()) / 255
        descriptor = descriptor_of(seen.images[cameras[0]], labels, len(self._classes))
        score = ScoredFrame(descriptor, disagreement, self._novelty(seen.refs))
        return _Examined(seen.refs, score, cameras[0])

    def _novelty(self, refs: Refs) -> float:
        if not self._learned_ns.size:
            return 1.0
        gap_ns = min(np.abs(self._learned_ns - ref.stamp_ns).min() for ref in refs.values())
        return min(float(gap_ns) / 1e9 / _NEW_AFTER_S, 1.0)

    def _registered(self, seen: Snapshot, camera: Camera) -> Rgb:
        image, size = seen.images[camera], self._view.size
        registration = self._reader.registration(
            [self._reader.view_of(camera)], self._view, seen.stamp_ns, seen.depths
        )
        if (uv := registration.uv(0, width_of(size, DEPTH_WIDTH))) is None:
            return displayable(image, size)
        return warp_image(displayable(image, image.size), uv, size)

    def _name(self, seen: Snapshot) -> str:
        """Without the rig's time offset, so that changing that leaves the labels in place."""
        camera = self._cameras[0]
        ref = seen.refs[camera]
        stamped = camera.stamps == "header" and ref.header_ns > 0
        return f"{ref.header_ns if stamped else ref.time_ns:019d}"


def _disagreement(
    labels: NDArray[np.uint8], tensors: Sequence[Tensor], mappings: Sequence[ClassMapping]
) -> float:
    """The share of the cells in which some expert would not give the fused label."""
    fused = resize_nearest(labels, size_of(tensors[0]))
    disputed = np.zeros(fused.shape, bool)
    for tensor, mapping in zip(tensors, mappings, strict=True):
        wanted = mapping.own_labels(fused)
        differs = mapping.to_own_classes(tensor).argmin(axis=2) != wanted
        disputed |= differs & has_evidence(tensor) & (wanted != UNKNOWN)
    return float(disputed.mean())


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


def write_task(folder: Path, labelmap: dict[str, Color], frames: Iterable[ExtractedFrame]) -> int:
    """Returns the number of frames."""
    rows, palette = [], np.array(list(labelmap.values()), np.uint8)
    for frame in frames:
        lines = np.where(frame.labels == UNKNOWN, 0, frame.labels + 1).astype(np.uint8)
        side = max(round(_BOX_SHARE * min(lines.shape)), 4)
        lines[:side, :side] = len(labelmap) - 1
        _save(palette[lines], folder / MASKS / f"{frame.name}.png")
        objects = VOC_COLORS[_objects(lines, len(labelmap) - 1)]
        _save(objects, folder / _OBJECTS / f"{frame.name}.png")
        _save(next(iter(frame.views.values())), folder / _IMAGES / f"{frame.name}.jpg")
        for camera, view in frame.views.items():
            _save(view, folder / "views" / camera / f"{frame.name}.png")
        rows.append((frame.name, f"{100 * frame.score.disagreement:.1f}", "model-labelled"))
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
        for part in (LABELMAP, *(f"{one}/**/*.*" for one in (_LISTS, _IMAGES, MASKS, _OBJECTS))):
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
