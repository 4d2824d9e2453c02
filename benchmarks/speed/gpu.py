"""The kernel's work on CUDA, with and without the transfers, against eager torch on that GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from benchmarks.speed import plain
from benchmarks.speed.kernel import CLASSES, EVERYONE, EXPERTS, agreement, cycling, floats_of
from benchmarks.speed.timing import Work, take_turns
from benchmarks.speed.workload import METHOD_NAMES, Frame, frame_of, rules_of
from seg_fusion_ros.fusion.kernels.torch_kernel import TorchKernel
from seg_fusion_ros.fusion.kernels.triton_kernel import TritonKernel
from seg_fusion_ros.fusion.methods import VARIANCE
from seg_fusion_ros.fusion.variance import certainties
from seg_fusion_ros.sensors.image import Size


def measure(rounds: int) -> dict[str, Any]:
    if not torch.cuda.is_available():
        raise SystemExit("error: this benchmark needs an NVIDIA GPU that torch can use")
    return measure_on("cuda", (768, 384), rounds)


def measure_on(device: str, size: Size, rounds: int) -> dict[str, Any]:
    frame, kernel = frame_of(EXPERTS, CLASSES, size, 0), TritonKernel(device)
    methods: dict[str, Any] = {}
    for method in METHOD_NAMES:
        times = take_turns(_works(kernel, device, method, frame), rounds)
        methods[method] = {
            **{name: timing._asdict() for name, timing in times.items()},
            "speedup": times["triton"].speedup_over(times["baseline"]),
            "speedup_without_transfers": times["triton resident"].speedup_over(
                times["baseline resident"]
            ),
            "speedup_over_torch_at_tensor_size": times["triton"].speedup_over(times["small"]),
            "speedup_of_the_default": times["default"].speedup_over(times["baseline"]),
            "agreement": agreement(kernel, method, rules_of(method, EXPERTS, CLASSES), frame),
        }
    slowest = min(own["speedup"]["median"] for own in methods.values())
    return {"speedup": slowest, "device": kernel.device, **methods}


def _works(kernel: TritonKernel, device: str, method: str, frame: Frame) -> dict[str, Work]:
    rules = rules_of(method, EXPERTS, CLASSES)
    scores = plain.scorer(method, rules(EVERYONE), "torch", device)

    def pinned(size: Size) -> list[list[torch.Tensor]]:
        softmaxes, variances = floats_of(frame, size, "chw")
        parts = [softmaxes, variances if method == VARIANCE else []]
        return parts if device == "cpu" else [[one.pin_memory() for one in p] for p in parts]

    def uploaded(on_host: list[list[torch.Tensor]]) -> list[list[torch.Tensor]]:
        return [[one.to(device, non_blocking=True) for one in part] for part in on_host]

    def baseline(_: int) -> object:
        return [one.cpu() for one in plain.decided(method, scores(*uploaded(full)))]

    def at_tensor_size(_: int) -> object:
        images = plain.upsampled(method, scores(*uploaded(small)), frame.grid, frame.size)
        return [one.cpu() for one in images]

    def finished(work: Callable[[], object]) -> Work:
        return lambda _: (work(), torch.get_device_module(device).synchronize())

    factors = certainties(frame.variances, frame.grid) if method == VARIANCE else None
    full, small = pinned(frame.size), pinned(frame.grid)
    resident, buffers = uploaded(full), kernel.upload(frame.tensors, frame.size, factors)
    fused = partial(Frame.fused, method=method, rules=rules)
    return {
        "triton": cycling([frame], partial(fused, kernel=kernel)),
        "default": cycling([frame], partial(fused, kernel=TorchKernel(device))),
        "baseline": baseline,
        "small": at_tensor_size,
        "triton resident": finished(lambda: kernel.compute(buffers, rules)),
        "baseline resident": finished(lambda: plain.decided(method, scores(*resident))),
    }
