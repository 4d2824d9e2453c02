"""Picks the frames of a bag that a person should label, and writes them as a task for CVAT."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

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
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.fusion.guesses import fuse_without_guesses
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence, open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.rules import ExpertParams, RuleCache
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.frames import Footage, Shots, Snapshot, evenly
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Color, Rgb, displayable
from seg_fusion_ros.sensors.image import CameraImage, recognised, resize_nearest, size_of, width_of
from seg_fusion_ros.sensors.warping import DEPTH_WIDTH, warp_image
from seg_fusion_ros.training.opinions import Witness

_THUMBNAIL = (8, 6)


@dataclass(frozen=True)
class ScoredFrame:
    looks: NDArray[np.float32]
    """Equal for equal scenes, and far apart for different ones."""
    disagreement: float
    novelty: float
    """0 where an expert was trained on this frame, and 1 well away from all such."""


def looks_of(image: CameraImage, labels: NDArray[np.uint8], classes: int) -> NDArray[np.float32]:
    """A thumbnail, and the classes' shares. Their roots make a rare class count."""
    small = cv2.resize(displayable(image, (64, 48)), _THUMBNAIL, interpolation=cv2.INTER_AREA)
    shares = np.bincount(labels.ravel(), minlength=256)[:classes] / labels.size
    return np.concatenate([small.ravel() / (100 * np.sqrt(small.size)), shares**0.5], dtype="f4")


def pick(candidates: Sequence[ScoredFrame], count: int) -> list[int]:
    """Each next one is far from all picked so far. The most disputed counts three times the least.

    There are fewer than `count` if the rest only repeat these.
    """
    looks = np.stack([one.looks for one in candidates])
    ranks = (rankdata([one.disagreement for one in candidates]) - 0.5) / len(candidates)
    worth = (1 + 2 * ranks) * np.array([max(one.novelty, 1e-6) for one in candidates])
    picked = [int(worth.argmax())]
    distance = np.full(len(candidates), np.inf)
    while len(picked) < count:
        distance = np.minimum(distance, np.linalg.norm(looks - looks[picked[-1]], axis=1))
        if not distance.any():
            break
        picked.append(int((distance * worth).argmax()))
    return sorted(picked)


_CANDIDATES_PER_FRAME, _MIN_CANDIDATES = 10, 300
_NEW_AFTER_S = 1.0


@dataclass(frozen=True)
class Extract:
    name: str
    """The stamp by which its labels find their way back."""
    views: Mapping[str, Rgb]
    """By camera, all in the reference's view. The first is the one to draw on."""
    labels: NDArray[np.uint8]
    candidate: ScoredFrame


class Extraction:
    def __init__(
        self, footage: Footage, experts: Mapping[str, Witness], joint: JointCalibration | None
    ) -> None:
        self._footage, self._experts, self._classes = footage, experts, footage.rig.class_names()
        self._cameras = footage.rig.cameras_for(footage.survey.feeds)
        self._view = footage.view_of(self._cameras[0])
        self._rule_cache, self._kernel = RuleCache(self._classes, joint), open_kernel("cpu")
        self._mappings, self._voters = {}, {}
        learned: set[str] = set()
        for name, witness in experts.items():
            footage.require_one_view(witness.cameras)
            mapping = self._mappings[name] = ClassMapping.of(
                witness.card.class_names, self._classes
            )
            topics = tuple(camera.topic for camera in witness.cameras)
            self._voters[name] = ExpertParams.of(name, witness.card, mapping, topics)
            learned.update(witness.card.provenance.fingerprints or ())
        shots = [shot for c in self._cameras for shot in footage.survey.every_camera[c].shots]
        learned = recognised((shot.fingerprint for shot in shots), learned)
        self._learned_ns = np.array([s.stamp_ns for s in shots if s.fingerprint in learned])
        others = [camera for camera in footage.survey.every_camera if camera not in self._cameras]
        self._others = [camera for camera in others if footage.can_register(camera, self._view)]
        self.learned = 0
        """How many of the picked frames an expert was trained on."""
        self.unregistered = [camera.name for camera in others if camera not in self._others]

    def frames(self, count: int) -> Iterator[Extract]:
        footage, found = self._footage, []
        most = max(_CANDIDATES_PER_FRAME * count, _MIN_CANDIDATES)
        for seen in footage.snapshots(evenly(footage.together(self._cameras), most), "comparing"):
            if outcome := self._examine(seen):
                found.append((seen.shots, *outcome))
        if not found:
            raise FileError(
                f"{footage.recording.name}: every expert is blind in every frame; "
                "seg-fusion doctor --source tells why"
            )
        picked = [found[i] for i in pick([candidate for _, candidate, _ in found], count)]
        self.learned = sum(not candidate.novelty for _, candidate, _ in picked)
        by_stamp = {entry[0][self._cameras[0]].stamp_ns: entry for entry in picked}
        moments: list[Shots] = [
            {**shots, **footage.shots_at(stamp_ns, self._others)}
            for stamp_ns, (shots, _, _) in by_stamp.items()
        ]
        for seen in footage.snapshots(moments, "extracting"):
            _, candidate, canvas = by_stamp[seen.stamp_ns]
            views = {
                c.name: self._registered(seen, c) for c in dict.fromkeys([canvas, *seen.shots])
            }
            labels = footage.cache.get(("answer", seen.stamp_ns))
            yield Extract(self._name(seen), views, labels, candidate)

    def _examine(self, seen: Snapshot) -> tuple[ScoredFrame, Camera] | None:
        """With the first camera that is not blind."""
        healths = {name: witness.judge(seen) for name, witness in self._experts.items()}
        if not (live := {n: self._experts[n] for n, health in healths.items() if health.votes}):
            return None
        sources = [self._footage.view_of(witness.cameras[0]) for witness in live.values()]
        own = [self._mappings[n].spread(w.answer(seen, healths[n])) for n, w in live.items()]
        tensors = self._footage.registration(seen, sources, self._view).tensors(own)
        labels, confidence = self._fused([self._voters[name] for name in live], tensors)
        labels[confidence < 255 * 1.1 / len(self._classes)] = UNKNOWN  # It favours no class.
        self._footage.cache.put(("answer", seen.stamp_ns), labels)
        if len(self._experts) > 1:
            disagreement = _disagreement(labels, tensors, [self._mappings[name] for name in live])
        else:
            disagreement = 1 - float(confidence.mean()) / 255
        canvas = next(iter(live.values())).cameras[0]
        looks = looks_of(seen.images[canvas], labels, len(self._classes))
        return ScoredFrame(looks, disagreement, self._novelty(seen.shots)), canvas

    def _fused(
        self, voters: Sequence[ExpertParams], tensors: Sequence[Tensor]
    ) -> LabelsAndConfidence:
        """As the fusion node would, so without those that it leaves out."""
        trusted = self._footage.rig.file.fusion.trust_uncalibrated
        kept = [i for i, voter in enumerate(voters) if not voter.yields(voters, trusted)]
        recipe = self._rule_cache.recipe(AUTO, tuple(voters[i] for i in kept))
        tensors = [tensors[i] for i in kept]
        return fuse_without_guesses(self._kernel, tensors, recipe, self._view.size)

    def _novelty(self, shots: Shots) -> float:
        if not self._learned_ns.size:
            return 1.0
        gap_ns = min(np.abs(self._learned_ns - shot.stamp_ns).min() for shot in shots.values())
        return min(float(gap_ns) / 1e9 / _NEW_AFTER_S, 1.0)

    def _registered(self, seen: Snapshot, camera: Camera) -> Rgb:
        image, size = seen.images[camera], self._view.size
        registration = self._footage.registration(seen, [self._footage.view_of(camera)], self._view)
        if (places := registration.places(0, width_of(size, DEPTH_WIDTH))) is None:
            return displayable(image, size)
        return warp_image(displayable(image, image.size), places, size)

    def _name(self, seen: Snapshot) -> str:
        """Without the rig's time offset, so that changing that leaves the labels in place."""
        camera = self._cameras[0]
        shot = seen.shots[camera]
        stamped = camera.stamps == "header" and shot.header_ns > 0
        return f"{shot.header_ns if stamped else shot.time_ns:019d}"


def _disagreement(
    labels: NDArray[np.uint8], tensors: Sequence[Tensor], mappings: Sequence[ClassMapping]
) -> float:
    """The share of the cells in which some expert would not give the fused label."""
    fused = resize_nearest(labels, size_of(tensors[0]))
    disputed = np.zeros(fused.shape, bool)
    for tensor, mapping in zip(tensors, mappings, strict=True):
        wanted = mapping.own_labels(fused)
        differs = mapping.gathered(tensor).argmin(axis=2) != wanted
        disputed |= differs & has_evidence(tensor) & (wanted != UNKNOWN)
    return float(disputed.mean())


ARCHIVE = "cvat.zip"
_IMAGES, _OBJECTS, _LISTS = "JPEGImages", "SegmentationObject", "ImageSets"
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
        _save(next(iter(frame.views.values())), folder / _IMAGES / f"{frame.name}.jpg")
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
