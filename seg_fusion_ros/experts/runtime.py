"""Runs an expert's ONNX file with ONNX Runtime."""

import hashlib
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from seg_fusion_ros.devices import Device
from seg_fusion_ros.errors import FileError, MessageError, SetupError
from seg_fusion_ros.experts.card import CARD_FILE, Card

MAX_WEIGHTS_BYTES = 2**31  # ONNX's own limit for a model in one file.
_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"


class OnnxNetwork:
    """A network whose weights match its card. `device` is where it really runs."""

    def __init__(self, folder: Path, card: Card, device: Device, threads: int) -> None:
        path = folder / card.weights.file
        weights = _verified_weights(path, card)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # Failures reach us as exceptions.
        # Idle workers would otherwise spin on cores that the other experts need.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        offered = device != "cpu" and _CUDA in onnxruntime.get_available_providers()
        try:
            providers = [_CUDA, _CPU] if offered else [_CPU]
            self._session = onnxruntime.InferenceSession(weights, options, providers=providers)
        except Exception as error:  # ONNX Runtime's exceptions share no other base.
            raise FileError(f"{path}: cannot be loaded ({error}); export it again") from error
        # ONNX Runtime falls back to the CPU without a word when CUDA libraries are missing.
        self.device = "cuda" if _CUDA in self._session.get_providers() else "cpu"
        if device == "cuda" and self.device != "cuda":
            raise SetupError(
                "device is cuda, but ONNX Runtime has no working CUDA provider; "
                "install onnxruntime-gpu on a machine with an NVIDIA GPU, or set device to auto"
            )
        self._input_names = [entry.name for entry in self._session.get_inputs()]
        if len(self._input_names) != len(card.inputs):
            raise FileError(
                f"{folder / CARD_FILE}: inputs: lists {len(card.inputs)}, but {path.name} takes "
                f"{len(self._input_names)}; list one per network input"
            )
        self._run_options = onnxruntime.RunOptions()

    def run(self, inputs: list[NDArray[np.float32]]) -> NDArray[np.float32]:
        """(K, h, w) scores from one (C, H, W) array per input."""
        feed = {name: array[None] for name, array in zip(self._input_names, inputs, strict=True)}
        try:
            scores = np.asarray(self._session.run(None, feed, self._run_options)[0], np.float32)
        except Exception as error:
            raise MessageError(f"inference failed: {' '.join(str(error).split())}") from error
        if scores.ndim != 4 or len(scores) != 1 or not scores.size:
            raise MessageError(f"the network gave shape {scores.shape}, not (1, classes, h, w)")
        first: NDArray[np.float32] = scores[0]
        return first

    def cancel(self) -> None:
        """Abort a run in progress on another thread, and all later ones."""
        self._run_options.terminate = True


def _verified_weights(path: Path, card: Card) -> bytes:
    try:
        if path.stat().st_size > MAX_WEIGHTS_BYTES:
            raise FileError(f"{path}: is over 2 GiB; use a smaller model")
        weights = path.read_bytes()
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}; check weights.file in {CARD_FILE}") from error
    digest = hashlib.sha256(weights).hexdigest()
    if digest != card.weights.sha256:
        raise FileError(
            f"{path.with_name(CARD_FILE)}: weights.sha256: does not match {path.name}; restore "
            f"that file, or set the key to {digest} and run seg-fusion calibrate"
        )
    return weights
