"""Runs an expert's ONNX file with ONNX Runtime, on one of its backends."""

import hashlib
import math
import os
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError, MessageError, SetupError, brief
from seg_fusion_ros.experts.card import CARD_FILE, Card, Dropout
from seg_fusion_ros.experts.tensor import Variance
from seg_fusion_ros.files.folders import cache_home, folder_with_room
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.host import Precision
from seg_fusion_ros.schema import Schema

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
_NAMES = {TENSORRT: "tensorrt", CUDA: "cuda", CPU: "cpu"}
MAX_WEIGHTS_BYTES = 2**31  # ONNX's own limit for a model in one file.
BYTES = "tensor(uint8)"
INPUT_TYPES: dict[str, type] = {
    "tensor(float)": np.float32,
    "tensor(float16)": np.float16,
    "tensor(double)": np.float64,
    BYTES: np.uint8,
}
_MAX_FACTORS = 2**28


class Backend(Schema):
    provider: str = CPU
    half: bool = False
    """On a GPU. The CPU runs float32: for `light`, int8 was no faster and lost 2 to 9 mIoU.

    OpenVINO was faster only in bfloat16, which needs AVX512-BF16 and 185 MB more.
    """
    cache: Path | None = None
    """TensorRT's. It names an engine after the graph, not the weights, so each has its own."""

    @property
    def title(self) -> str:
        return _NAMES[self.provider] + (", half precision" if self.half else "")

    def providers(self) -> list[tuple[str, dict[str, Any]]]:
        """Each leaves the operators that it lacks to the next."""
        engine = {
            "trt_fp16_enable": self.half,
            "trt_engine_cache_enable": True,
            "trt_engine_cache_path": str(self.cache),
        }
        chain: list[tuple[str, dict[str, Any]]] = [(TENSORRT, engine), (CUDA, {}), (CPU, {})]
        return chain[list(_NAMES).index(self.provider) :]


ON_CPU = Backend()


def gpu_backends(offered: Collection[str], precision: Precision, sha256: str) -> list[Backend]:
    """The fastest first."""
    return [
        Backend(provider=provider, half=half, cache=_engines_folder(sha256, half))
        if provider == TENSORRT
        else Backend(provider=provider, half=half)
        for half in ((True, False) if precision == "half" else (False,))
        for provider in (TENSORRT, CUDA)
        if provider in offered
    ]


def _engines_folder(sha256: str, half: bool) -> Path:
    """If no folder has room, TensorRT's trial says so, and the next backend serves."""
    usual = cache_home() / "engines"
    name = f"{sha256[:32]}-{onnxruntime.__version__}"
    return (folder_with_room(usual) or usual) / name / ("half" if half else "full")


def open_session(weights: bytes, place: str, backend: Backend = ON_CPU, threads: int = 1) -> Any:
    """No library of custom operators is ever registered, so the model runs no code of its own."""
    try:
        if backend.half and backend.provider != TENSORRT:
            weights = _in_half_precision(weights)
        session = onnxruntime.InferenceSession(weights, _options(threads), backend.providers())
    except Exception as error:  # ONNX Runtime's exceptions share no other base.
        raise FileError(f"{place}: cannot be loaded ({brief(error)}); export it again") from error
    # Without its libraries, a provider is left out with no more than a warning.
    if backend.provider not in session.get_providers():
        raise SetupError(f"{backend.provider} does not start; check its libraries")
    session.disable_fallback()
    return session


def _options(threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures reach us as exceptions.
    # Idle workers would otherwise spin on cores that the other experts need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Weights in other files would be read from the working folder, and escape the card's hash.
    options.add_session_config_entry(
        "session.model_external_initializers_file_folder_path", os.devnull
    )
    return options


def _in_half_precision(weights: bytes) -> bytes:
    """Norms and scales are folded in first: on their own they are too small for 16 bits."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    with scratch_folder() as folder:
        options = _options(1)
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(folder / "folded.onnx")
        onnxruntime.InferenceSession(weights, options, [CPU])
        folded = onnx.load(options.optimized_model_filepath)
    return bytes(convert_float_to_float16(folded, keep_io_types=True).SerializeToString())


class OnnxNetwork:
    """A network whose weights match its card. `device` is where it really runs."""

    def __init__(self, folder: Path, card: Card, backend: Backend, threads: int) -> None:
        path = folder / card.weights.file
        weights = verified_weights(path, card)
        self._session = open_session(weights, str(path), backend, threads)
        self.device = backend.title
        inputs = self._session.get_inputs()
        self._inputs, self._card = inputs, card
        names = [entry.name for entry in self._session.get_outputs()]
        if card.weights.output_name not in (None, *names):
            raise FileError(
                f"{folder / CARD_FILE}: weights.output_name: set it to one of {', '.join(names)}"
            )
        self._outputs = [card.weights.output_name or names[0], *names[1 : 1 + bool(card.dropout)]]
        if len(inputs) != len(card.inputs) + bool(card.dropout):
            raise FileError(
                f"{folder / CARD_FILE}: inputs: lists {len(card.inputs)}"
                f"{' and dropout' if card.dropout else ''}, but {path.name} takes {len(inputs)}; "
                "list one per network input"
            )
        self._factors = (
            _dropout_factors(inputs[-1].shape, card.dropout, path) if card.dropout else None
        )
        self._run_options = onnxruntime.RunOptions()

    def run(
        self, inputs: list[NDArray[np.float32]], sample: bool = False
    ) -> tuple[NDArray[np.float32], Variance | None]:
        """(K, h, w) scores from one (C, H, W) array per input, and with `sample` any variance."""
        arrays = [
            np.moveaxis(array, 0, -1)[None] if spec.layout == "nhwc" else array[None]
            for array, spec in zip(inputs, self._card.inputs, strict=True)
        ]
        if self._factors is not None:
            arrays.append(self._factors if sample else self._factors[:1])
        feed = {i.name: as_input(one, i.type) for i, one in zip(self._inputs, arrays, strict=True)}
        try:
            outputs = self._session.run(self._outputs, feed, self._run_options)
            scores, *others = (np.asarray(output, np.float32) for output in outputs)
        except Exception as error:
            raise MessageError(f"inference failed: {brief(error)}") from error
        if scores.ndim != 4 or len(scores) != 1 or not scores.size:
            raise MessageError(f"the network gave shape {scores.shape}, not (1, classes, h, w)")
        if self._card.weights.layout == "nhwc":
            scores = np.ascontiguousarray(np.moveaxis(scores, -1, 1))
        if self._factors is None:
            return scores[0], None
        if not others or others[0].shape != (1, *scores.shape[2:]):
            raise MessageError("the network's second output is not a (1, h, w) variance")
        return scores[0], others[0][0] if sample else None

    def cancel(self) -> None:
        """Abort a run in progress on another thread, and all later ones."""
        self._run_options.terminate = True


def as_input(features: NDArray[np.float32], onnx_type: str) -> NDArray[Any]:
    if onnx_type == BYTES:
        features = np.clip(np.rint(features), 0, 255)
    return np.ascontiguousarray(features, INPUT_TYPES.get(onnx_type, np.float32))


def _dropout_factors(shape: Sequence[object], dropout: Dropout, path: Path) -> NDArray[np.float32]:
    """Ones for the pass without dropout, then the samples.

    Every frame meets the same samples, so the variance does not flicker, and replay can repeat it.
    """
    sides = [side for side in shape[1:] if isinstance(side, int)]
    if len(sides) != len(shape) - 1 or dropout.samples * math.prod(sides) > _MAX_FACTORS:
        raise FileError(
            f"{path}: its last input, of shape {shape}, cannot take {dropout.samples} dropout "
            f"samples; only its first axis may vary, and the limit is {_MAX_FACTORS} values"
        )
    factors = np.ones((1 + dropout.samples, *sides), np.float32)
    kept = np.random.default_rng(0).random(factors[1:].shape, np.float32) >= dropout.rate
    factors[1:] = kept * np.float32(1 / (1 - dropout.rate))
    return factors


def verified_weights(path: Path, card: Card) -> bytes:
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
