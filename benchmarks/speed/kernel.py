"""Received tensors to labels and confidence: 3 experts, 12 classes, 768x384, one core."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from benchmarks.speed import plain
from benchmarks.speed.timing import Timing, Work, take_turns
from benchmarks.speed.workload import METHOD_NAMES, Frame, frame_of, rules_of
from seg_fusion_ros.experts.tensor import LOG_PROBABILITY
from seg_fusion_ros.fusion.kernels import Kernel, open_kernel, reference
from seg_fusion_ros.fusion.methods import VARIANCE
from seg_fusion_ros.fusion.methods.rule import Rules
from seg_fusion_ros.fusion.variance import certainties
from seg_fusion_ros.sensors.image import Size

EXPERTS, CLASSES, SIZE = 3, 12, (768, 384)
EVERYONE = tuple(range(EXPERTS))
_FRAMES = 4
_LAYOUTS = ("hwc", "chw")

Floats = tuple[list[torch.Tensor], list[torch.Tensor]]
"""What a `plain.Scorer` takes."""


def measure(rounds: int) -> dict[str, Any]:
    kernel, frames = open_kernel("cpu"), street_frames()
    noise = [frame_of(EXPERTS, CLASSES, SIZE, 0, noise=True)]
    full = {layout: [floats_of(frame, SIZE, layout) for frame in frames] for layout in _LAYOUTS}
    small = {layout: [floats_of(f, f.grid, layout) for f in frames] for layout in _LAYOUTS}
    methods: dict[str, Any] = {}
    for method in METHOD_NAMES:
        rules = rules_of(method, EXPERTS, CLASSES)
        works: dict[str, Work] = {
            "ours": cycling(
                frames, partial(Frame.fused, kernel=kernel, method=method, rules=rules)
            ),
            "noise": cycling(
                noise, partial(Frame.fused, kernel=kernel, method=method, rules=rules)
            ),
            "floor": cycling(frames, _read_and_write),
        }
        for layout in _LAYOUTS:
            works[f"plain numpy {layout}"] = at_full_size(method, rules, "numpy", full[layout])
            works[f"plain torch {layout}"] = at_full_size(method, rules, "torch", full[layout])
            works[f"small {layout}"] = at_tensor_size(method, rules, frames[0].grid, small[layout])
        times = take_turns(works, rounds)
        ours, (name, baseline) = times["ours"], fastest(times, "plain")
        methods[method] = {
            "ours": ours._asdict(),
            "baseline": {"which": name, **baseline._asdict()},
            "speedup": ours.speedup_over(baseline),
            "speedup_on_noise": times["noise"].speedup_over(baseline),
            "speedup_over_torch_at_tensor_size": ours.speedup_over(fastest(times, "small")[1]),
            "over_reading_and_writing": round(ours.median_ms / times["floor"].median_ms, 1),
            "agreement": agreement(kernel, method, rules, frames[0]),
        }
    return {"speedup": min(own["speedup"]["median"] for own in methods.values()), **methods}


def street_frames() -> list[Frame]:
    return [frame_of(EXPERTS, CLASSES, SIZE, seed) for seed in range(_FRAMES)]


def cycling(inputs: Sequence[Any], work: Callable[[Any], object]) -> Work:
    return lambda run: work(inputs[run % len(inputs)])


def fastest(times: dict[str, Timing], prefix: str) -> tuple[str, Timing]:
    name = min((name for name in times if name.startswith(prefix)), key=times.__getitem__)
    return name, times[name]


def floats_of(frame: Frame, size: Size, layout: str) -> Floats:
    """The softmaxes that plain experts would send. They cannot abstain, so a hole is uniform."""

    def stretched(planes: Any) -> torch.Tensor:
        planes = torch.from_numpy(np.ascontiguousarray(planes))[None]
        return functional.interpolate(planes, size[::-1], mode="bilinear")[0].flatten(1)

    softmaxes = [
        stretched(LOG_PROBABILITY[t].transpose(2, 0, 1)).softmax(0).T for t in frame.tensors
    ]
    return (
        [p.contiguous() if layout == "hwc" else p for p in softmaxes],
        [stretched(variance[None]).T for variance in frame.variances],
    )


def at_full_size(method: str, rules: Rules, library: plain.Library, floats: list[Floats]) -> Work:
    scores = plain.scorer(method, rules(EVERYONE), library)
    inputs: Any = floats
    if library == "numpy":
        inputs = [[[one.numpy() for one in part] for part in pair] for pair in floats]
    return cycling(inputs, lambda pair: plain.decided(method, scores(*pair)))


def at_tensor_size(method: str, rules: Rules, grid: Size, floats: list[Floats]) -> Work:
    scores = plain.scorer(method, rules(EVERYONE), "torch")
    return cycling(floats, lambda pair: plain.upsampled(method, scores(*pair), grid, SIZE))


def agreement(kernel: Kernel, method: str, rules: Rules, frame: Frame) -> float:
    """The share of labels that are the float64 reference's."""
    factors = certainties(frame.variances, frame.grid) if method == VARIANCE else None
    expected, _ = reference.fuse(frame.tensors, rules, frame.size, factors)
    return round(float(np.mean(frame.fused(kernel, method, rules)[0] == expected)), 6)


def _read_and_write(frame: Frame) -> None:
    for tensor in frame.tensors:
        tensor.max()
    np.empty((2, *SIZE), np.uint8).fill(1)
