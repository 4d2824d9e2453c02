"""The life of a frame in an expert: decode, check, infer, tensor.

The expert node, replay, calibration, labelling and the Python API all run this one pipeline. It
knows nothing of ROS, and reads the time from the frames' stamps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from seg_fusion_ros.experts.camera_input import CameraFrame, require_one_view
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.health_check import Clock, HealthCheck, ImageHealth
from seg_fusion_ros.experts.tensor import Tensor, Variance
from seg_fusion_ros.host import Placement
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.geometry import Geometry, View
from seg_fusion_ros.sensors.health import Blindness, ImageLimits, Weight
from seg_fusion_ros.sensors.image import CameraImage


@dataclass(frozen=True)
class ExpertConfig:
    """All that a rig says of one expert."""

    name: str
    folder: Path
    card: Card
    cameras: tuple[Camera, ...]
    """One per input of the card."""
    placement: Placement
    tolerate: tuple[Blindness, ...]


class Inference(NamedTuple):
    tensor: Tensor
    variance: Variance | None = None


class Segmenter(Protocol):
    """`model.Model`, or a cache in front of one."""

    def infer(self, images: Sequence[CameraImage], weight: Weight, sample: bool) -> Inference: ...


@dataclass(frozen=True)
class ExpertOutput:
    """What an expert made of one frame from each of its cameras."""

    stamp_ns: int
    view: View
    """Of the first camera, whose whole image the tensor spans."""
    image: CameraImage | None
    """The first camera's decoded image."""
    health: ImageHealth
    tensor: Tensor | None = None
    """None unless the images are usable."""
    variance: Variance | None = None


class ExpertPipeline:
    def __init__(
        self,
        config: ExpertConfig,
        model: Segmenter,
        geometry: Geometry,
        clock: Clock | None = None,
        limits: ImageLimits | None = None,
        aligned: bool = False,
    ) -> None:
        """`clock` and `limits` are those of `HealthCheck`. The caller keeps `geometry` current.

        With `aligned`, the caller has made sure that the expert's cameras show one view.
        """
        self.config, self._model, self._geometry = config, model, geometry
        self._aligned = aligned
        self.health_check = HealthCheck(config.card, config.tolerate, limits, clock)
        self.sample_dropout = False
        """Whether it also gives the variance, which takes far longer."""
        self._last: Inference | None = None
        self._last_sampled = False

    def process(self, frames: Sequence[CameraFrame], infer: bool = True) -> ExpertOutput:
        """One frame per camera. Raises MessageError. Without `infer`, they are only checked."""
        stamp_ns = frames[0].stamp_ns
        images, views = self._decode(frames)
        health = self.health_check.check(images, stamp_ns)
        tensor, variance = self._infer(images, health, wanted=infer) or (None, None)
        return ExpertOutput(stamp_ns, views[0], images[0], health, tensor, variance)

    def process_alone(self, frames: Sequence[CameraFrame], infer: bool = True) -> ExpertOutput:
        """For frames that have nothing to do with the ones before them."""
        self.health_check.reset()
        return self.process(frames, infer)

    def _decode(self, frames: Sequence[CameraFrame]) -> tuple[list[CameraImage], list[View]]:
        images, views = [], []
        for frame in frames:
            image = frame.camera.decode(frame.message)
            view = View(frame.camera.topic, image.size, frame.frame_id)
            self._geometry.see(view)
            if image.modality == "depth" and (lens := self._geometry.known_lens(view)):
                image = replace(image, intrinsics=lens)
            images.append(image)
            views.append(view)
        if not self._aligned:
            require_one_view(views, self._geometry)
        return images, views

    def _infer(
        self, images: Sequence[CameraImage], health: ImageHealth, wanted: bool
    ) -> Inference | None:
        """Images that repeat the ones before them get the same tensor again."""
        if not health.repeat or self._last_sampled != self.sample_dropout:
            self._last, self._last_sampled = None, self.sample_dropout
        if not (health.usable and wanted):
            return None
        if self._last is None:
            self._last = self._model.infer(images, health.weight, self.sample_dropout)
        return self._last
