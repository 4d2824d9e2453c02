"""Opens a model on the fastest backend that gives the same result as the CPU.

Each GPU backend is tried in a child process. A driver may crash there, and an engine may take
minutes to build, while the node goes on sending its heartbeat.
"""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from seg_fusion_ros.errors import SegFusionError, SetupError
from seg_fusion_ros.experts.card import Card, Input, ThermalInput
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.pipeline import ExpertConfig
from seg_fusion_ros.experts.runtime import Backend, gpu_backends
from seg_fusion_ros.experts.tensor import PROBABILITY
from seg_fusion_ros.host import Placement, end_with_parent, has_cuda_driver, spare_threads
from seg_fusion_ros.sensors.image import CameraImage

_MAX_MOVED = 0.01  # The share of the probability that may lie on other classes than on the CPU.
_TRIAL_S = 1800  # An engine takes minutes to build, but a hung driver must not hold us for good.
_EXIT_DIFFERS = 3


def open_model(folder: Path, card: Card, placement: Placement) -> Model:
    offered = [] if placement.device == "cpu" else onnxruntime.get_available_providers()
    backends = gpu_backends(offered, placement.precision, card.weights.sha256)
    return open_on_first(
        backends if backends and has_cuda_driver() else [], folder, card, placement
    )


def open_alone(config: ExpertConfig) -> Model:
    """For a command that runs nothing beside it, so it takes several threads."""
    return open_model(
        config.folder, config.card, config.placement._replace(threads=spare_threads())
    )


def open_on_first(
    backends: Sequence[Backend], folder: Path, card: Card, placement: Placement
) -> Model:
    """On the first backend that passes its trial, or else on the CPU if the placement allows."""
    on_cpu = Model(folder, card, threads=placement.threads)  # A bad model fails here, as itself.
    # A variance of small probabilities lies below what 16 bits can hold.
    for backend in (one for one in backends if not (one.half and card.dropout)):
        if not (problem := _problem_in_child(folder, card, backend)):
            model = Model(folder, card, backend, placement.threads)
            model.skipped_backends = on_cpu.skipped_backends
            return model
        on_cpu.skipped_backends.append(f"not using {backend.title}: {problem}")
    if placement.device == "cuda":
        cause = "".join(f" ({entry})" for entry in on_cpu.skipped_backends[-1:])
        raise SetupError(
            f"device is cuda, but ONNX Runtime has no working CUDA provider{cause}; "
            "install onnxruntime-gpu on a machine with an NVIDIA GPU, or set device to auto"
        )
    return on_cpu


def _problem_in_child(folder: Path, card: Card, backend: Backend) -> str:
    if backend.cache is None:
        return _run_child(folder, card, backend)[1]
    try:
        backend.cache.mkdir(parents=True, exist_ok=True)
        with backend.cache.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Two experts may have the same weights.
            stored = any(backend.cache.iterdir())
            status, problem = _run_child(folder, card, backend)
            if stored and status not in (0, _EXIT_DIFFERS):
                # The engine may be cut off, or from another TensorRT.
                shutil.rmtree(backend.cache)
                backend.cache.mkdir()
                return _run_child(folder, card, backend)[1]
            return problem
    except OSError as error:
        return f"{backend.cache}: {error.strerror}; set XDG_CACHE_HOME to a writable folder"


def _run_child(folder: Path, card: Card, backend: Backend) -> tuple[int, str]:
    """Its exit status, and the problem if that is not zero."""
    arguments = [str(os.getpid()), str(folder), backend.model_dump_json()]
    try:
        child = subprocess.run(
            [sys.executable, "-m", __name__, *arguments],
            input=card.model_dump_json().encode(),
            capture_output=True,
            timeout=_TRIAL_S,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return 1, f"it gave no answer in {_TRIAL_S} s"
    if (status := child.returncode) <= 0:
        return status, f"it crashed (signal {-status})" if status else ""
    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return status, last_line[:300] or f"it ended with status {status}"


def _try(folder: Path, card: Card, backend: Backend) -> None:
    images = list(map(_test_image, card.inputs))
    models = Model(folder, card), Model(folder, card, backend)
    for sample in {False, bool(card.dropout)}:  # TensorRT builds again for another batch size.
        expected, found = (PROBABILITY[one.infer(images, sample=sample).tensor] for one in models)
        if (moved := np.abs(found - expected).sum(axis=2).mean() / 2) > _MAX_MOVED:
            print(f"its probabilities differ from the CPU's by {moved:.1%}", file=sys.stderr)
            sys.exit(_EXIT_DIFFERS)


def _test_image(spec: Input) -> CameraImage:
    """Patches with edges and shading, over the input's usual range."""
    coarse = np.random.default_rng(0).random((2, 6, 8, 3), np.float32)
    patches = cv2.resize(coarse[0], spec.size, interpolation=cv2.INTER_NEAREST)
    unit = (patches + cv2.resize(coarse[1], spec.size)) / 2
    if spec.modality == "rgb":
        return CameraImage("rgb", (255 * unit).astype(np.uint8))
    if not isinstance(spec, ThermalInput):
        return CameraImage("depth", 2 * spec.typical_m * unit[:, :, 0])
    low, high = spec.window or (0, 255)
    return CameraImage("thermal", low + (high - low) * unit[:, :, 0])


if __name__ == "__main__":
    end_with_parent()
    if os.getppid() != int(sys.argv[1]):
        sys.exit("the node ended while this trial was starting")
    try:
        given = Card.model_validate_json(sys.stdin.buffer.read())
        _try(Path(sys.argv[2]), given, Backend.model_validate_json(sys.argv[3]))
    except SegFusionError as refusal:
        sys.exit(str(refusal))
