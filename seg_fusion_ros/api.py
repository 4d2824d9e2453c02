"""Fusing arrays and evaluating recordings from Python, without ROS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from seg_fusion_ros.errors import MessageError, SegFusionError, SetupError, brief
from seg_fusion_ros.evaluation.comparison import Trial
from seg_fusion_ros.evaluation.evaluate import evaluate_rig
from seg_fusion_ros.evaluation.variants import variants
from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.card import card_hash, card_to_json
from seg_fusion_ros.experts.health_check import HealthCheck
from seg_fusion_ros.experts.heartbeat import Heartbeat
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.fusion.guesses import fuse_without_guesses
from seg_fusion_ros.fusion.job import forget_weak
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import VARIANCE
from seg_fusion_ros.fusion.reception import read_tensor
from seg_fusion_ros.fusion.relief import Rhythm
from seg_fusion_ros.fusion.roster import Roster
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.sampling import finest_grid, on_one_grid
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.recording.messages import image_message
from seg_fusion_ros.rig import Overrides, load_rig
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.image import MAX_SIDE, CameraImage, Size, same_view

__all__ = ["UNKNOWN", "Fused", "Fuser", "SegFusionError", "evaluate"]

_ENCODINGS = {("u", 1, 3): "rgb8", ("u", 1, 2): "mono8", ("u", 2, 2): "16UC1", ("f", 4, 2): "32FC1"}
"""By the kind and the bytes of a number, and the array's dimensions."""


@dataclass(frozen=True)
class Fused:
    labels: NDArray[np.uint8]
    """(H, W) places in `Fuser.classes`, or UNKNOWN."""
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
        if self._settings.method == VARIANCE:
            raise SetupError("a Fuser takes no variances; choose another method")
        self._rule_cache = RuleCache(self.classes, self._rig.joint_calibration())
        self._kernel = open_kernel(self._settings.device, self._settings.gpu_kernel)
        self._cards = {name: self._rig.card_of(name) for name in self._rig.expert_names}
        self._networks: dict[str, Model] = {}
        self._roster = Roster(self.classes, self._rig.expert_names, self._settings)
        self._heartbeats = {}
        for name, card in self._cards.items():
            self._roster.read_card(name, text := card_to_json(card))
            self._heartbeats[name] = Heartbeat(
                name=name,
                version=1,
                instance=name,
                card_hash=card_hash(text),
                state="ok",
                cameras=tuple(camera.topic for camera in self._rig.cameras_of(name)),
            )

    def classes_of(self, expert: str) -> tuple[str, ...]:
        """The order of the channels that `fuse` takes from it."""
        return self._cards[self._rig.in_order([expert])[0]].class_names

    def fuse(self, probabilities: Mapping[str, ArrayLike], size: Size | None = None) -> Fused:
        """From (h, w, K) softmaxes by expert. `size` is (W, H), by default the finest's."""
        tensors = {}
        for name, values in probabilities.items():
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
        """From images by camera. It runs each expert that has its own, and judges them first."""
        seen = {name: self._image(name, values) for name, values in pictures.items()}
        needs = {name: [c.name for c in self._rig.cameras_of(name)] for name in self._cards}
        inputs = {n: [seen[c] for c in own] for n, own in needs.items() if seen.keys() >= set(own)}
        if not inputs:
            raise MessageError("no expert has all its images; give more of the rig's cameras")
        size = next(iter(inputs.values()))[0].size
        sizes = {n: one.size for n, one in seen.items() if not self._rig.cameras[n].aligned_with}
        for name, own_size in sizes.items():
            if not same_view(own_size, next(iter(sizes.values()))):
                raise MessageError(
                    f"{name}: has another shape than the rest; register it first, or if it is only "
                    "stretched, give it aligned_with"
                )
        tensors, blind = {}, {}
        for name, own in inputs.items():
            health_check = HealthCheck(self._cards[name], self._rig.file.experts[name].tolerate)
            health, inference = health_check.answer(own, 0, self._network(name).infer)
            if inference is None:
                blind[name] = health.blind_cause or "its image is of no use"
            else:
                tensors[name] = inference.tensor
        return self._fused(tensors, size, blind)

    def _image(self, name: str, values: ArrayLike) -> CameraImage:
        if (camera := self._rig.cameras.get(name)) is None:
            raise MessageError(f"{name!r:.80} is not one of {', '.join(self._rig.cameras)}")
        if camera.mount:
            raise SetupError(
                f"{name}: stands apart, and a Fuser does not register; warp its images, and use "
                "a rig without mounts"
            )
        array = _array(name, values, None)
        array = array.astype(
            np.float32 if array.dtype.kind == "f" else array.dtype.newbyteorder("<")
        )
        encoding = _ENCODINGS.get((array.dtype.kind, array.itemsize, array.ndim))
        if not encoding or array.shape[2:] not in ((), (3,)) or not array.size:
            raise MessageError(
                f"{name}: is {array.shape} of {array.dtype}; give (H, W, 3) of uint8, "
                "or (H, W) of uint8, uint16 or floats"
            )
        try:
            image = camera.decode(image_message(array, encoding, None))
        except MessageError as error:
            raise MessageError(f"{name}: {error}") from error
        if camera.modality != "depth":
            return image
        lens = self._rig.geometry().known_lens(View(camera.topic, image.size, ""))
        return replace(image, intrinsics=lens)

    def _network(self, name: str) -> Model:
        if name not in self._networks:
            folder, placement = self._rig.folder_of(name), self._rig.placement_of(name)
            self._networks[name] = open_model(folder, self._cards[name], placement)
        return self._networks[name]

    def _fused(self, tensors: Mapping[str, Tensor], size: Size, blind: dict[str, str]) -> Fused:
        for name, beat in self._heartbeats.items():
            state = "ok" if name in tensors else "no input"
            self._roster.hear(beat.model_copy(update={"state": state}), 0)
        method, rhythms = self._settings.method, dict.fromkeys(self._cards, Rhythm.STEADY)
        standings = self._roster.standings(
            method, self._rule_cache.is_fitted, rhythms, lambda _: {}, 0
        )
        left_out = {n: standings[n].cause for n in tensors if standings[n].state != "ok"}
        names = tuple(sorted(tensors.keys() - left_out.keys()))
        profiles = [profile for n in names if (profile := self._roster.members[n].profile)]
        labels, confidence = np.full(size[::-1], UNKNOWN, np.uint8), np.zeros(size[::-1], np.uint8)
        if profiles:
            cells = on_one_grid([p.mapping.spread(tensors[p.voter.name]) for p in profiles])
            recipe = self._rule_cache.recipe(method, tuple(profile.voter for profile in profiles))
            labels, confidence = fuse_without_guesses(self._kernel, cells, recipe, size)
        forget_weak(labels, confidence, self._settings.min_confidence)
        return Fused(labels, np.divide(confidence, 255, dtype=np.float32), names, blind | left_out)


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
    names = loaded.in_order(experts)
    trial = Trial(variants(loaded, names, []), parse_faults(faults, loaded, names), folds)
    truth, folder = (typed_path(path) if path else None for path in (labels, out))
    report = evaluate_rig(loaded, str(source), names, truth, trial, folder, force)
    return report.model_dump(mode="json")
