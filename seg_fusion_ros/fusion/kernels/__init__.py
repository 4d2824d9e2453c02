"""Kernels turn tensors and rules into labels and confidence. `reference.py` defines the result."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import SetupError, brief
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.methods import average
from seg_fusion_ros.fusion.methods.rule import Factors, Rules
from seg_fusion_ros.fusion.reception import sums_to_one
from seg_fusion_ros.fusion.sampling import resample
from seg_fusion_ros.host import Device, GpuKernel, has_cuda_driver
from seg_fusion_ros.sensors.image import Size

LabelsAndConfidence = tuple[NDArray[np.uint8], NDArray[np.uint8]]


class Kernel(Protocol):
    device: str
    """Where it runs, in words."""

    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        """Two (H, W) images from tensors of one shape."""


def open_kernel(device: Device, on_gpu: GpuKernel = "torch") -> Kernel:
    """A kernel that has run once, so that the first frame waits for no compiler."""
    kernel = _choose(device, on_gpu)
    warm_up(kernel)
    return kernel


def warm_up(kernel: Kernel) -> None:
    tensor = np.full((1, 1, 2), 11, np.uint8)  # Even odds.
    sums_to_one(tensor)
    resample(tensor, (2, 1))
    kernel.fuse([tensor], lambda _: average.rule([None], 2), (1, 1))


def _choose(device: Device, on_gpu: GpuKernel) -> Kernel:
    """Imports torch only if it chooses the GPU."""
    if device != "cpu":
        try:
            return _cuda_kernel(on_gpu)
        except SetupError as error:
            if device == "cuda":
                raise SetupError(f"device is cuda, but {error}, or set device to auto") from error
            cause = str(error).partition(";")[0]
    from seg_fusion_ros.fusion.kernels.cpu import CpuKernel, fill_cache

    fill_cache()
    return CpuKernel("cpu" if device == "cpu" else f"cpu (auto: {cause})")


def _cuda_kernel(kind: GpuKernel) -> Kernel:
    if not has_cuda_driver():
        raise SetupError("no NVIDIA GPU answers; install its driver")
    try:
        import torch
    except ImportError as error:
        raise SetupError("torch is not installed; install the torch extra") from error
    if not torch.cuda.is_available():
        raise SetupError("this torch cannot use the GPU; install a CUDA build for its driver")
    if kind == "torch":
        from seg_fusion_ros.fusion.kernels.torch_kernel import TorchKernel

        return TorchKernel("cuda")
    try:
        from seg_fusion_ros.fusion.kernels.triton_kernel import TritonKernel

        kernel = TritonKernel("cuda")
        warm_up(kernel)
    except Exception as error:  # Triton needs a C compiler and a recent GPU, and raises anything.
        raise SetupError(
            f"Triton does not run ({brief(error)}); set gpu_kernel to torch"
        ) from error
    return kernel
