"""An expert's network with its preprocessing: images in, tensor out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.experts.card import CARD_FILE, EVENLY, Card, Crop
from seg_fusion_ros.experts.pipeline import Inference
from seg_fusion_ros.experts.preprocessing import channels, preprocess, seen_by_any
from seg_fusion_ros.experts.runtime import ON_CPU, Backend, OnnxNetwork
from seg_fusion_ros.experts.tensor import PROBABILITY, Tensor, quantise
from seg_fusion_ros.sensors.health import Weight
from seg_fusion_ros.sensors.image import CameraImage, resize, size_of

_MIN_MEASURED_SHARE = 0.25  # Of a tensor cell's pixels, for the cell to count as evidence.
_SURELY_UNMAPPED = 0.9


class Model:
    """A loaded expert folder. Building it runs the network once, so a wrong model fails here."""

    def __init__(
        self, folder: Path, card: Card, backend: Backend = ON_CPU, threads: int = 1
    ) -> None:
        self.card = card
        self.network = OnnxNetwork(folder, card, backend, threads)
        self.skipped_backends: list[str] = []
        """Why faster backends are not in use."""
        self._class_shares = _class_shares(card)
        blank = [np.zeros((channels(s), s.height, s.width), np.float32) for s in card.inputs]
        try:
            self._log_softmax(self.network.run(blank)[0])
        except MessageError as error:
            raise FileError(
                f"{folder / CARD_FILE}: does not fit {card.weights.file}: {error}; "
                "check the keys inputs, classes and weights.output"
            ) from error

    def infer(
        self, images: Sequence[CameraImage], weight: Weight | None = None, sample: bool = False
    ) -> Inference:
        """One image per input of the card. The tensor spans the first image's whole view.

        A weight under 1 flattens the probabilities: the classes stay, and count for less.
        With `sample`, an expert that has dropout also gives its variance, and takes far longer.
        """
        inputs = [preprocess(*pair) for pair in zip(images, self.card.inputs, strict=True)]
        scores, variance = self.network.run([entry.features for entry in inputs], sample)
        log_p = self._log_softmax(scores)
        log_p, unmapped = self._map_classes(log_p)
        log_p = _weighted(log_p, weight)
        tensor = np.ascontiguousarray(quantise(log_p).transpose(1, 2, 0))
        _abstain(tensor, seen_by_any(inputs), unmapped)
        crop = self.card.inputs[0].crop
        return Inference(
            _uncropped(tensor, crop), None if variance is None else _uncropped(variance, crop)
        )

    def _log_softmax(self, scores: NDArray[np.float32]) -> NDArray[np.float32]:
        weights = self.card.weights
        expected, given = len(weights.channels or self.card.classes), weights.output
        if len(scores) != expected and (len(scores), expected) != (1, 2):
            raise MessageError(f"the network gave {len(scores)} classes, not {expected}")
        if not np.isfinite(scores).all():
            raise MessageError("the network gave NaN or infinity")
        if weights.shrink > 1:
            width, height = (max(side // weights.shrink, 1) for side in size_of(scores[0]))
            scores = np.stack([resize(plane, (width, height)) for plane in scores])
        if len(scores) == 1:  # It scores the second class against the first.
            scores = np.concatenate([0 * scores if given == "logits" else 1 - scores, scores])
        return _normalised(scores if given == "logits" else _log(scores))

    def _map_classes(
        self, log_p: NDArray[np.float32]
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_] | None]:
        """In the card's classes, and the cells that show something for which the rig has none."""
        if self._class_shares is None:
            return log_p, None
        p, left_out = np.exp(log_p), np.equal(self.card.weights.channels or (), EVENLY)
        merged = _normalised(_log(np.einsum("ko,ohw->khw", self._class_shares, p)))
        return merged, p[left_out].sum(axis=0) > _SURELY_UNMAPPED


def _class_shares(card: Card) -> NDArray[np.float32] | None:
    """(K, outputs): each output's share in each class."""
    if (channels := card.weights.channels) is None:
        return None
    count = len(card.classes)
    shares = np.where(np.equal(channels, EVENLY), 1 / count, np.eye(count)[:, list(channels)])
    return shares.astype(np.float32)


def _log(p: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.log(np.maximum(p, PROBABILITY[-1])))


def _normalised(scores: NDArray[Any]) -> NDArray[np.float32]:
    shifted = scores - scores.max(axis=0)
    log_p: NDArray[np.float32] = shifted - np.log(np.exp(shifted).sum(axis=0))
    return log_p


def _weighted(log_p: NDArray[np.float32], weight: Weight | None) -> NDArray[np.float32]:
    if weight is None or weight.min() >= 1:
        return log_p
    return _normalised(log_p * cv2.resize(weight, size_of(log_p[0])))


def _abstain(
    tensor: Tensor, measured: NDArray[np.bool_] | None, unmapped: NDArray[np.bool_] | None
) -> None:
    """Gives no evidence in holes of depth, and where the rig has no class for what is seen."""
    if unmapped is not None:
        tensor[unmapped] = 0
    if measured is not None and not measured.all():
        mask = measured.astype(np.float32)
        share = cv2.resize(mask, size_of(tensor), interpolation=cv2.INTER_AREA)
        tensor[share < _MIN_MEASURED_SHARE] = 0


def _uncropped(tensor: NDArray[Any], crop: Crop) -> NDArray[Any]:
    """Surround the tensor with "no evidence" where the crop hid the image."""
    if crop == Crop():
        return tensor
    height = tensor.shape[0] / (1 - crop.top - crop.bottom)
    width = tensor.shape[1] / (1 - crop.left - crop.right)
    rows = (round(crop.top * height), round(crop.bottom * height))
    columns = (round(crop.left * width), round(crop.right * width))
    return np.pad(tensor, (rows, columns, (0, 0))[: tensor.ndim])
