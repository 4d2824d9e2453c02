"""Model-labelled training frames: a teacher's confident answers, in the student's view.

They favour the teacher, so they exist only while a student trains, and never as ground truth.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.datasets.split import Sample
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.class_mapping import ClassMapping
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.experts.preprocessing import cropped
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.rules import ExpertParams, RuleCache
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.frames import Footage, Snapshot, evenly
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.sensors.image import Size, resize_nearest, width_of
from seg_fusion_ros.training.lessons import BagSamples, held_back, is_blind
from seg_fusion_ros.training.opinions import Witness

MAX_FRAMES, MIN_FRAMES = 1000, 5
_MIN_WEIGHT, _BETTER_THAN_CHANCE = 0.7, 0.2
_SHOWN = (3, 2)


@dataclass(frozen=True)
class Standards:
    confidence: float
    """A class that the teacher is seldom so sure of keeps its more confident half."""
    brightness: float
    """The least mean grey level, 0 to 255, of an RGB teacher's image."""


class DistilledSamples(BagSamples):
    """Each class's threshold is known only after the last frame, so it applies on reading."""

    def __init__(self, footage: Footage, teacher: Witness, largest: Size, sure: float) -> None:
        super().__init__(footage.recording.name, teacher.card.classes, footage.cache, largest)
        self.rejected: Counter[str] = Counter()
        self._by_confidence, self._sure = np.zeros((256, 256), np.int64), round(255 * sure)

    def add_answer(
        self, seen: Snapshot, cameras: Sequence[Camera], answer: Sequence[NDArray[np.uint8]]
    ) -> None:
        labels, confidence = answer
        pairs = (labels.astype(np.uint16) << 8 | confidence).ravel()
        self._by_confidence += np.bincount(pairs, minlength=256**2).reshape(256, 256)
        self.add(seen, cameras, np.stack(answer))

    def read(self, index: int) -> Sample:
        sample = super().read(index)
        assert sample.labels is not None
        labels, confidence = sample.labels
        guess = 255 * (1 / len(self.classes) + _BETTER_THAN_CHANCE)
        below = (self._by_confidence * (np.arange(256) > guess)).cumsum(axis=1)
        thresholds = np.minimum((2 * below <= below[:, -1:]).sum(axis=1), self._sure)
        kept = np.where(confidence >= thresholds.take(labels), labels, np.uint8(UNKNOWN))
        return Sample(sample.images, kept, fingerprint=sample.fingerprint)

    def sheet(self) -> Rgb:
        """Some of the labels over the student's images, to check the registration by eye."""
        tiles, palette = [], palette_of(self.classes)
        for number in range(count := _SHOWN[0] * _SHOWN[1]):
            sample = self.read((2 * number + 1) * len(self) // (2 * count))
            assert sample.labels is not None
            image = next(iter(sample.images.values()))
            size = width_of(next(iter(self.read(0).images.values())).size, 480)
            labels = resize_nearest(sample.labels, size)
            tiles.append(palette.overlay(labels, image, "model-labelled"))
        return np.vstack([np.hstack(tiles[row :: _SHOWN[1]]) for row in range(_SHOWN[1])])


def from_teacher(
    footage: Footage,
    teacher: Witness,
    cameras: Sequence[Camera],
    largest: Size,
    hold_back: float,
    standards: Standards,
) -> DistilledSamples:
    """The frames held back are for a person to label: the student will not know them."""
    footage.require_one_view(cameras)
    footage.require_one_view(teacher.cameras)
    moments = footage.together(list(dict.fromkeys([*cameras, *teacher.cameras])))
    held = held_back(len(moments), hold_back)
    moments = [shots for shots, back in zip(moments, held, strict=True) if not back]
    changing = {shots[cameras[0]].fingerprint: shots for shots in reversed(moments)}
    changing = {shots[teacher.cameras[0]].fingerprint: shots for shots in changing.values()}
    lessons = DistilledSamples(footage, teacher, largest, standards.confidence)
    lessons.rejected["held back"] = int(held.sum())
    lessons.rejected["with a repeated image"] = len(moments) - len(changing)
    names, kernel = teacher.card.class_names, open_kernel("cpu")
    voter = ExpertParams.of("teacher", teacher.card, ClassMapping.of(names, names), ())
    rules = RuleCache(names, None).recipe(AUTO, (voter,)).rules
    source, target = footage.view_of(teacher.cameras[0]), footage.view_of(cameras[0])
    for seen in footage.snapshots(evenly([*changing.values()][::-1], MAX_FRAMES), "teaching"):
        health = teacher.judge(seen)
        if _brightness(teacher, seen) < standards.brightness:
            lessons.rejected["too dark for the teacher"] += 1
        elif not health.votes or health.weight.mean() < _MIN_WEIGHT:
            lessons.rejected["blurred, glaring or blind for the teacher"] += 1
        elif any(is_blind(seen.images[camera]) for camera in cameras):
            lessons.rejected["blind for the student"] += 1
        else:
            registration = footage.registration(seen, [source], target)
            tensors = registration.tensors([teacher.answer(seen, health)])
            size = lessons.size_for(seen.images[cameras[0]])
            lessons.add_answer(seen, cameras, kernel.fuse(tensors, rules, size))
    if len(lessons) < MIN_FRAMES:
        raise FileError(
            f"{lessons.name}: {len(lessons)} frames can teach, and it takes {MIN_FRAMES}"
            f"{left_out(lessons)}; record more in good light, or lower --min-brightness"
        )
    return lessons


def left_out(lessons: DistilledSamples) -> str:
    causes = ", ".join(f"{count} {cause}" for cause, count in (+lessons.rejected).items())
    return f" (left out: {causes})" if causes else ""


def _brightness(teacher: Witness, seen: Snapshot) -> float:
    """Depth and thermal need no light."""
    for spec, camera in zip(teacher.card.inputs, teacher.cameras, strict=True):
        if len(teacher.cameras) == 1 and spec.modality == "rgb":
            pixels = cropped(seen.images[camera].pixels, spec.crop)
            return float(cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY).mean())
    return 255.0
