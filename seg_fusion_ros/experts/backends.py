"""The ways in which ONNX Runtime can run a network."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import onnxruntime

from seg_fusion_ros.devices import Precision
from seg_fusion_ros.errors import FileError, SetupError, brief
from seg_fusion_ros.folders import cache_home, folder_with_room
from seg_fusion_ros.schema import Schema
from seg_fusion_ros.writing import scratch_folder

TENSORRT, CUDA = "TensorrtExecutionProvider", "CUDAExecutionProvider"
CPU = "CPUExecutionProvider"
_NAMES = {TENSORRT: "tensorrt", CUDA: "cuda", CPU: "cpu"}


class Backend(Schema):
    provider: str = CPU
    half: bool = False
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
