"""Fusing arrays and evaluating recordings from Python, without ROS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seg_fusion_ros.errors import MessageError, SegFusionError, SetupError, brief
from seg_fusion_ros.evaluation.comparison import EvaluationOptions
from seg_fusion_ros.evaluation.evaluate import evaluate_rig
from seg_fusion_ros.evaluation.variants import variants
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.camera_input import CameraFrame
from seg_fusion_ros.experts.pipeline import ExpertOutput, ExpertPipeline
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.fusion.job import OfflineFusion, drop_uncertain
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.reception import read_tensor
from seg_fusion_ros.fusion.sampling import finest_grid
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.recording.messages import FRAME_ID, header_message, image_message
from seg_fusion_ros.rig import Overrides, load_rig
from seg_fusion_ros.sensors.image import MAX_SIDE, Size, same_view

__all__ = ["UNKNOWN", "Fused", "Fuser", "SegFusionError", "evaluate"]

_ENCODINGS = {("u", 1, 3): "rgb8", ("u", 1, 2): "mono8", ("u", 2, 2): "16UC1", ("f", 4, 2): "32FC1"}
"""By the kind and the bytes of a number, and the array's dimensions."""


@dataclass(frozen=True)
class Fused:
    labels: NDArray[np.uint8]
    """(H, W) indices into `Fuser.classes`, or UNKNOWN."""
    confidence: NDArray[np.float32]
    """(H, W) calibrated probabilities."""
    experts: tuple[str, ...]
    left_out: dict[str, str]
    """Why each of the others that had an input was not fused."""


class Fuser:
    """Fuses single moments by the fusion node's rules. All inputs must show one view."""

    def __init__(self, rig: str | Path, method: str = "") -> None:
        self._rig = load_rig(rig, Overrides(method=method))
        self._settings, self.classes = self._rig.file.fusion, self._rig.class_names()
        if METHODS[self._settings.method].needs_variance:
            raise SetupError("a Fuser takes no variances; choose another method")
        self._configs = {name: self._rig.config_of(name) for name in self._rig.expert_names}
        self._params = {n: self._rig.params_of(n, own.card) for n, own in self._configs.items()}
        self._pipelines: dict[str, ExpertPipeline] = {}
        self._fusion = OfflineFusion(
            self.classes,
            self._params.values(),
            self._rig.joint_calibration(),
            open_kernel(self._settings.device, self._settings.gpu_kernel),
            self._settings.trust_uncalibrated,
        )

    def classes_of(self, expert: str) -> tuple[str, ...]:
        """The order of the channels that `fuse` takes from it."""
        return self._configs[self._rig.in_order([expert])[0]].card.class_names

    def fuse(self, probabilities: Mapping[str, ArrayLike], size: Size | None = None) -> Fused:
        """From (h, w, K) softmaxes by expert. `size` is (W, H), by default the finest's."""
        tensors = {}
        for name, values in _by_name("probabilities", probabilities).items():
            array, classes = _array(name, values, np.float32), len(self.classes_of(name))
            if array.ndim != 3 or array.shape[2] != classes or not array.size:
                raise MessageError(f"{name}: has the shape {array.shape}, not (h, w, {classes})")
            try:
                tensors[name] = read_tensor(image_message(array, f"32FC{classes}", None), classes)
            except MessageError as error:
                raise MessageError(f"{name}: {error}") from error
        if not tensors:
            raise MessageError("there is nothing to fuse; give an expert's probabilities")
        sides = _array("size", finest_grid(list(tensors.values())) if size is None else size, None)
        if (
            sides.shape != (2,)
            or sides.dtype.kind not in "iu"
            or not 0 < min(sides) <= max(sides) <= MAX_SIDE
        ):
            raise MessageError(f"size: is not a width and a height from 1 to {MAX_SIDE}")
        return self._fused(tensors, (int(sides[0]), int(sides[1])), {})

    def segment(self, pictures: Mapping[str, ArrayLike]) -> Fused:
        """From images by camera. It runs each expert that has its own, unless they are blind."""
        images = _by_name("pictures", pictures)
        frames = {name: self._frame(name, values) for name, values in images.items()}
        _require_one_shape(list(frames.values()))
        outputs = {
            name: self._process(name, [frames[camera.name] for camera in config.cameras])
            for name, config in self._configs.items()
            if all(camera.name in frames for camera in config.cameras)
        }
        if not outputs:
            raise MessageError("no expert has all its images; give more of the rig's cameras")
        tensors = {name: one.tensor for name, one in outputs.items() if one.tensor is not None}
        blind = {
            name: one.health.blind_cause or "its image is of no use"
            for name, one in outputs.items()
            if name not in tensors
        }
        return self._fused(tensors, next(iter(outputs.values())).view.size, blind)

    def _process(self, expert: str, frames: Sequence[CameraFrame]) -> ExpertOutput:
        if expert not in self._pipelines:
            config, geometry = self._configs[expert], self._rig.geometry()
            model = open_model(config.folder, config.card, config.placement)
            self._pipelines[expert] = ExpertPipeline(config, model, geometry, aligned=True)
        try:
            return self._pipelines[expert].process_alone(frames)
        except MessageError as error:
            cameras = " and ".join(frame.camera.name for frame in frames)
            raise MessageError(f"{cameras}: {error}") from error

    def _frame(self, name: str, values: ArrayLike) -> CameraFrame:
        if (camera := self._rig.cameras.get(name)) is None:
            raise MessageError(f"{name!r:.80} is not one of {', '.join(self._rig.cameras)}")
        if camera.mount:
            raise SetupError(
                f"{name}: has a mount, and a Fuser does not register; warp its images, and use "
                "a rig without mounts"
            )
        given = _array(name, values, None)
        array = given.astype(
            np.float32 if given.dtype.kind == "f" else given.dtype.newbyteorder("<")
        )
        encoding = _ENCODINGS.get((array.dtype.kind, array.itemsize, array.ndim))
        if not encoding or array.shape[2:] not in ((), (3,)) or not array.size:
            raise MessageError(
                f"{name}: is {array.shape} of {given.dtype}; give (H, W, 3) of uint8, "
                "or (H, W) of uint8, uint16 or floats"
            )
        return CameraFrame(camera, image_message(array, encoding, header_message(0, FRAME_ID)), 0)

    def _fused(self, tensors: Mapping[str, Tensor], size: Size, blind: dict[str, str]) -> Fused:
        spread = {
            name: self._params[name].mapping.to_rig_classes(own) for name, own in tensors.items()
        }
        labels, confidence, names, left_out = self._fusion.fuse(self._settings.method, spread, size)
        drop_uncertain(labels, confidence, self._settings.min_confidence)
        return Fused(labels, np.divide(confidence, 255, dtype=np.float32), names, blind | left_out)


def _require_one_shape(frames: Sequence[CameraFrame]) -> None:
    """After each camera's crop. One that is aligned with another may be stretched."""
    sizes = {}
    for camera, message, _ in frames:
        if not camera.aligned_with:
            crop = camera.crop
            sizes[camera.name] = (
                max(message.width - crop.left - crop.right, 1),
                max(message.height - crop.top - crop.bottom, 1),
            )
    for name, size in sizes.items():
        if not same_view(size, next(iter(sizes.values()))):
            raise MessageError(
                f"{name}: has another shape than the rest; register it first, or if it is only "
                "stretched, give it aligned_with"
            )


def _by_name(argument: str, arrays: Mapping[str, ArrayLike]) -> Mapping[str, ArrayLike]:
    if not isinstance(arrays, Mapping):
        raise MessageError(f"{argument}: give a dictionary of arrays by name, as in {{'rgb': ...}}")
    return arrays


def _array(name: str, values: ArrayLike, kind: type | None) -> NDArray[Any]:
    try:
        return np.asarray(values, kind)
    except (TypeError, ValueError) as error:
        raise MessageError(f"{name}: is not an array of numbers ({brief(error)})") from error


def evaluate(
    source: str | Path,
    rig: str | Path,
    *,
    labels: str | Path | None = None,
    experts: Sequence[str] = (),
    faults: Sequence[str] = (),
    folds: int | None = None,
    out: str | Path | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """As `seg-fusion evaluate`. Returns the content of report.json, and writes files to `out`."""
    loaded = load_rig(rig)
    experts, faults = ([one] if isinstance(one, str) else one for one in (experts, faults))
    names = loaded.in_order(experts)
    options = EvaluationOptions(
        variants(loaded, names, []), parse_faults(faults, loaded, names), folds
    )
    truth, folder = (typed_path(path) if path else None for path in (labels, out))
    report = evaluate_rig(loaded, str(source), names, truth, options, folder, force)
    return report.model_dump(mode="json")
