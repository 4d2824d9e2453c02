"""Model-labelled training frames: a teacher's confident labels, in the student's view.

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
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.classes import palette_of
from seg_fusion_ros.experts.pipeline import ExpertConfig, ExpertPipeline
from seg_fusion_ros.experts.preprocessing import cropped
from seg_fusion_ros.fusion.job import OfflineFusion
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.reader import FrameReader, Snapshot, evenly
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.sensors.image import Size, resize_nearest, width_of
from seg_fusion_ros.training.bag_samples import BagSamples, held_back, is_blind

MAX_FRAMES, MIN_FRAMES = 1000, 5
_MIN_WEIGHT, _BETTER_THAN_CHANCE = 0.7, 0.2
_SHEET_TILES = (3, 2)


@dataclass(frozen=True)
class TeacherThresholds:
    confidence: float
    """The least for a pixel to be labelled."""
    brightness: float
    """The least mean grey level, 0 to 255, of an RGB teacher's image."""


class DistilledSamples(BagSamples):
    """Each class's threshold is known only after the last frame, so it applies on reading."""

    def __init__(
        self, reader: FrameReader, teacher: Card, largest: Size, confidence: float
    ) -> None:
        super().__init__(reader.recording.name, teacher.classes, reader.cache, largest)
        self.rejected: Counter[str] = Counter()
        self._by_confidence = np.zeros((256, 256), np.int64)
        self._min_confidence = round(255 * confidence)

    def add_labelled(
        self,
        seen: Snapshot,
        cameras: Sequence[Camera],
        labels: NDArray[np.uint8],
        confidence: NDArray[np.uint8],
    ) -> None:
        pairs = (labels.astype(np.uint16) << 8 | confidence).ravel()
        self._by_confidence += np.bincount(pairs, minlength=256**2).reshape(256, 256)
        self.add(seen, cameras, np.stack([labels, confidence]))

    def read(self, index: int) -> Sample:
        sample = super().read(index)
        assert sample.labels is not None
        labels, confidence = sample.labels
        kept = np.where(confidence >= self._thresholds().take(labels), labels, np.uint8(UNKNOWN))
        return Sample(sample.images, kept, fingerprint=sample.fingerprint)

    def _thresholds(self) -> NDArray[np.int64]:
        """By class: the least confidence, or if lower, its median among those well above chance.

        Otherwise the student would never see a class of which the teacher is seldom sure.
        """
        chance = 255 * (1 / len(self.classes) + _BETTER_THAN_CHANCE)
        below = (self._by_confidence * (np.arange(256) > chance)).cumsum(axis=1)
        return np.asarray(
            np.minimum((2 * below <= below[:, -1:]).sum(axis=1), self._min_confidence)
        )

    def left_out(self) -> str:
        causes = ", ".join(f"{count} {cause}" for cause, count in (+self.rejected).items())
        return f" (left out: {causes})" if causes else ""

    def sheet(self) -> Rgb:
        """Some of the labels over the student's images, to check the registration by eye."""
        tiles, palette = [], palette_of(self.classes)
        for number in range(count := _SHEET_TILES[0] * _SHEET_TILES[1]):
            sample = self.read((2 * number + 1) * len(self) // (2 * count))
            assert sample.labels is not None
            image = next(iter(sample.images.values()))
            size = width_of(next(iter(self.read(0).images.values())).size, 480)
            labels = resize_nearest(sample.labels, size)
            tiles.append(palette.overlay(labels, image, "model-labelled"))
        return np.vstack(
            [np.hstack(tiles[row :: _SHEET_TILES[1]]) for row in range(_SHEET_TILES[1])]
        )


def from_teacher(
    reader: FrameReader,
    pipeline: ExpertPipeline,
    cameras: Sequence[Camera],
    largest: Size,
    hold_back: float,
    thresholds: TeacherThresholds,
) -> DistilledSamples:
    """The frames held back are for a person to label: the student will not know them."""
    reader.require_one_view(cameras)
    teacher = pipeline.config
    samples = DistilledSamples(reader, teacher.card, largest, thresholds.confidence)
    moments = reader.shared_moments(list(dict.fromkeys([*cameras, *teacher.cameras])))
    held = held_back(len(moments), hold_back)
    moments = [refs for refs, back in zip(moments, held, strict=True) if not back]
    distinct = {refs[cameras[0]].fingerprint: refs for refs in reversed(moments)}
    distinct = {refs[teacher.cameras[0]].fingerprint: refs for refs in distinct.values()}
    samples.rejected["held back"] = int(held.sum())
    samples.rejected["with a repeated image"] = len(moments) - len(distinct)

    classes = teacher.card.class_names
    params = ExpertParams.of(teacher.name, teacher.card, classes, ())
    fusion = OfflineFusion(classes, [params], None, open_kernel("cpu"))
    source, target = reader.view_of(teacher.cameras[0]), reader.view_of(cameras[0])
    for seen in reader.snapshots(evenly([*distinct.values()][::-1], MAX_FRAMES), "teaching"):
        if _brightness(teacher, seen) < thresholds.brightness:
            samples.rejected["too dark for the teacher"] += 1
            continue
        output = pipeline.process_alone(seen.frames_of(teacher.cameras))
        if output.tensor is None or output.health.weight.mean() < _MIN_WEIGHT:
            samples.rejected["blurred, glaring or blind for the teacher"] += 1
        elif any(is_blind(seen.images[camera]) for camera in cameras):
            samples.rejected["blind for the student"] += 1
        else:
            registration = reader.registration([source], target, seen.stamp_ns, seen.depths)
            tensors = {teacher.name: registration.tensors([output.tensor])[0]}
            fused = fusion.fuse(AUTO, tensors, samples.size_for(seen.images[cameras[0]]))
            samples.add_labelled(seen, cameras, fused.labels, fused.confidence)
    if len(samples) < MIN_FRAMES:
        raise FileError(
            f"{samples.name}: {len(samples)} frames can teach, and it takes {MIN_FRAMES}"
            f"{samples.left_out()}; record more in good light, or lower --min-brightness"
        )
    return samples


def _brightness(teacher: ExpertConfig, seen: Snapshot) -> float:
    """Depth and thermal need no light."""
    if [spec.modality for spec in teacher.card.inputs] != ["rgb"]:
        return 255.0
    pixels = cropped(seen.images[teacher.cameras[0]].pixels, teacher.card.inputs[0].crop)
    return float(cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_RGB2GRAY).mean())
