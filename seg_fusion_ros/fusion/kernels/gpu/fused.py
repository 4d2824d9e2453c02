"""Fusion by Triton, with one upload and one download a frame, through pinned buffers.

Under TRITON_INTERPRET=1 it runs on the CPU, which is how it is tested without a GPU.
"""

from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np
import torch

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.kernels.gpu import programs
from seg_fusion_ros.fusion.kernels.tables import Tables
from seg_fusion_ros.fusion.methods.rule import Factors, Rule, Rules, members_of
from seg_fusion_ros.fusion.sampling import taps
from seg_fusion_ros.fusion.stacking import SPARE, pitch_of, stack_tensors
from seg_fusion_ros.sensors.image import Size


class TritonKernel:
    """For one thread at a time. A rule's tables go to the device once, when it is first used."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self.device = (
            f"cuda ({torch.cuda.get_device_name()}), triton" if device == "cuda" else device
        )
        self._tables: WeakKeyDictionary[Rule, dict[int, list[torch.Tensor]]] = WeakKeyDictionary()
        self._buffers_for = lru_cache(8)(Buffers)

    def fuse(
        self, tensors: Sequence[Tensor], rules: Rules, size: Size, factors: Factors | None = None
    ) -> LabelsAndConfidence:
        buffers = self.upload(tensors, size, factors)
        self.compute(buffers, rules)
        return buffers.download()

    def upload(self, tensors: Sequence[Tensor], size: Size, factors: Factors | None) -> "Buffers":
        shape = (len(tensors), *tensors[0].shape)
        buffers = self._buffers_for(self._device, shape, size, factors is not None)
        buffers.upload(tensors, factors)
        return buffers

    def compute(self, buffers: "Buffers", rules: Rules) -> None:
        """Only queues work: nothing here waits for the device."""
        subsets, factors, stack = buffers.on_device
        stride, classes = buffers.scores.shape
        width, height = buffers.size
        for subset in buffers.present:
            rule = rules(members_of(subset))
            forms, weights, vectors = self._tables_of(rule, subset)
            programs.fuse_cells[(-(-stride // programs.CELLS),)](
                *(stack, factors, subsets, forms, weights, vectors, buffers.scores, buffers.p),
                *(subset, len(forms), classes, weights.shape[1], stride),
                rule.mixture + 2 * buffers.has_factors,
            )
        programs.upsample[(-(-width * height // programs.PIXELS),)](
            *(buffers.scores, buffers.p, subsets, buffers.taps, buffers.images),
            *(classes, buffers.pitch, width, height),
        )

    def _tables_of(self, rule: Rule, subset: int) -> list[torch.Tensor]:
        known = self._tables.setdefault(rule, {})
        if subset not in known:
            tables = Tables.of(rule)
            forms = np.column_stack([tables.forms, members_of(subset)])
            arrays = (forms, tables.weights, tables.vectors)
            known[subset] = [torch.from_numpy(array).to(self._device) for array in arrays]
        return known[subset]


class Buffers:
    """For frames of one shape. The subsets, factors and tensors lie in one block."""

    def __init__(
        self, device: torch.device, shape: tuple[int, ...], size: Size, has_factors: bool
    ) -> None:
        experts, grid_height, grid_width, classes = shape
        self.pitch = pitch_of(grid_width)
        self.size, self.has_factors = size, has_factors
        self.present: list[int] = []
        stride, pinned = grid_height * self.pitch, device.type == "cuda"
        lengths = [
            4 * stride,
            4 * stride * experts * has_factors,
            experts * stride * classes + SPARE,
        ]

        def parts(block: torch.Tensor) -> list[torch.Tensor]:
            subsets, factors, stack = block.split_with_sizes(lengths)
            floats = (subsets, factors if has_factors else subsets)  # A pointer cannot be empty.
            return [*(part.view(torch.float32) for part in floats), stack]

        self._sent = torch.zeros(sum(lengths), dtype=torch.uint8, pin_memory=pinned)
        self._received = torch.empty((2, *size[::-1]), dtype=torch.uint8, pin_memory=pinned)
        self._block = torch.empty_like(self._sent, device=device, pin_memory=False)
        self._on_host = [part.numpy() for part in parts(self._sent)]
        self.on_device = parts(self._block)
        self.images = torch.empty((2, *size[::-1]), dtype=torch.uint8, device=device)
        self.scores, self.p = torch.empty((2, stride, classes), device=device)
        axes = [taps(grid_height, size[1]), taps(grid_width, size[0])]
        self.taps = torch.from_numpy(np.hstack(axes).T.astype(np.float32, order="C")).to(device)

    def upload(self, tensors: Sequence[Tensor], factors: Factors | None) -> None:
        subsets, scale, stack = self._on_host
        self.present = stack_tensors(tensors, stack, subsets.reshape(-1, self.pitch))
        if factors is not None:
            scale.reshape(len(tensors), -1, self.pitch)[:, :, : factors.shape[2]] = factors
        self._block.copy_(self._sent, non_blocking=True)

    def download(self) -> LabelsAndConfidence:
        self._received.copy_(self.images)  # It waits for the device.
        labels, confidence = self._received.numpy().copy()
        return labels, confidence
