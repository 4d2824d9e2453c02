"""Fusion by Triton, with one upload and one download a frame, through pinned buffers.

Sizes are arguments of the programs and not constants, so that no frame waits for the compiler.
Under TRITON_INTERPRET=1 it runs on the CPU, which is how it is tested without a GPU.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
import triton
import triton.language as tl
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT, Tensor
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence
from seg_fusion_ros.fusion.kernels.tables import DENSE, DIAGONAL, Tables
from seg_fusion_ros.fusion.methods.rule import Factors, Feature, Rule, Rules, members_of
from seg_fusion_ros.fusion.sampling import taps
from seg_fusion_ros.jit import compiled
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.image import Size

# Each instance of a program works on this many cells, pixels and classes at once.
_CELLS, _PIXELS, _CLASSES = tl.constexpr(128), tl.constexpr(512), tl.constexpr(16)
_VOTE, _PROBABILITY = tl.constexpr(int(Feature.VOTE)), tl.constexpr(int(Feature.PROBABILITY))
_DIAGONAL, _DENSE = tl.constexpr(DIAGONAL), tl.constexpr(DENSE)
_NATS_PER_STEP, _UNKNOWN = tl.constexpr(-1 / STEPS_PER_NAT), tl.constexpr(UNKNOWN)
_LOWEST = tl.constexpr(-1e30)


class TritonKernel:
    """For one thread at a time. A rule's tables go to the device once, when it is first used."""

    def __init__(self, device: str) -> None:
        self._device = torch.device(device)
        self.device = device
        if device == "cuda":
            self.device = f"cuda ({torch.cuda.get_device_name()}), triton"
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
        cells, classes = buffers.scores.shape
        width, height = buffers.size
        for subset in buffers.present:
            rule = rules(members_of(subset))
            forms, weights, vectors = self._tables_of(rule, subset)
            arrays = (stack, factors, subsets, forms, weights, vectors, buffers.scores, buffers.p)
            flags = rule.mixture + 2 * buffers.has_factors
            instances = triton.cdiv(cells, _CELLS.value)
            fuse_cells[(instances,)](*arrays, subset, len(forms), classes, cells, flags)
        inputs = (buffers.scores, buffers.p, subsets, buffers.taps)
        instances = triton.cdiv(width * height, _PIXELS.value)
        upsample[(instances,)](*inputs, buffers.images, classes, buffers.grid_width, width, height)

    def _tables_of(self, rule: Rule, subset: int) -> list[torch.Tensor]:
        known = self._tables.setdefault(rule, {})
        if subset not in known:
            tables = Tables.of(rule, len(rule.bias))
            forms = np.column_stack([tables.forms, members_of(subset)])
            arrays = (forms, tables.weights, tables.vectors)
            known[subset] = [torch.from_numpy(array).to(self._device) for array in arrays]
        return known[subset]


class Buffers:
    """For frames of one shape. The subsets, factors and tensors lie in one block.

    A cell's subset is the set of experts that have evidence there, as a bit mask.
    """

    def __init__(
        self, device: torch.device, shape: tuple[int, ...], size: Size, has_factors: bool
    ) -> None:
        experts, grid_height, self.grid_width, classes = shape
        self.size, self.has_factors = size, has_factors
        self.present: list[int] = []
        """The subsets that occur in the frame, without the empty one."""
        cells, pinned = grid_height * self.grid_width, device.type == "cuda"
        # Triton compiles anew for an array that does not start on a multiple of 16 bytes.
        floats_bytes = 16 * triton.cdiv(cells, 4)
        lengths = [floats_bytes, floats_bytes * experts * has_factors, experts * cells * classes]

        def parts(block: torch.Tensor) -> list[torch.Tensor]:
            subsets, factors, stack = block.split_with_sizes(lengths)
            factors = factors if has_factors else subsets  # A pointer cannot be empty.
            return [subsets.view(torch.int32)[:cells], factors.view(torch.float32), stack]

        self._sent = torch.zeros(sum(lengths), dtype=torch.uint8, pin_memory=pinned)
        self._received = torch.empty((2, *size[::-1]), dtype=torch.uint8, pin_memory=pinned)
        self._block = torch.empty_like(self._sent, device=device, pin_memory=False)
        self._on_host = [part.numpy() for part in parts(self._sent)]
        self.on_device = parts(self._block)
        self.images = torch.empty((2, *size[::-1]), dtype=torch.uint8, device=device)
        self.scores = torch.empty((cells, classes), device=device)
        self.p = torch.empty_like(self.scores)
        axes = [taps(grid_height, size[1]), taps(self.grid_width, size[0])]
        self.taps = torch.from_numpy(np.hstack(axes).T.astype(np.float32, order="C")).to(device)

    def upload(self, tensors: Sequence[Tensor], factors: Factors | None) -> None:
        subsets, host_factors, stack = self._on_host
        np.stack(tensors, out=stack.reshape(len(tensors), *tensors[0].shape))
        self.present = _find_subsets(
            stack.reshape(len(tensors), len(subsets), -1), subsets
        ).tolist()
        if factors is not None:
            host_factors[: factors.size] = factors.ravel()
        self._block.copy_(self._sent, non_blocking=True)

    def download(self) -> LabelsAndConfidence:
        self._received.copy_(self.images)  # It waits for the device.
        labels, confidence = self._received.numpy().copy()
        return labels, confidence


@compiled
def _find_subsets(stack: NDArray[Any], subsets: NDArray[Any]) -> NDArray[Any]:
    """Fill in the subsets of (experts, N, K) codes, and return those that occur."""
    experts, cells, classes = stack.shape
    seen = np.zeros(1 << experts, np.bool_)
    for cell in range(cells):
        subset = 0
        for expert in range(experts):
            for k in range(classes):
                if stack[expert, cell, k]:
                    subset |= 1 << expert
                    break
        subsets[cell], seen[subset] = subset, True
    seen[0] = False
    return np.flatnonzero(seen)


@triton.jit(do_not_specialize=["subset", "members", "classes", "cells", "flags"])  # type: ignore[untyped-decorator]
def fuse_cells(
    stack: tl.tensor,
    factors: tl.tensor,
    subsets: tl.tensor,
    forms: tl.tensor,
    weights: tl.tensor,
    vectors: tl.tensor,
    scores: tl.tensor,
    p: tl.tensor,
    subset: tl.tensor,
    members: tl.tensor,
    classes: tl.tensor,
    cells: tl.tensor,
    flags: tl.tensor,
) -> None:
    """Write (cells, K) scores and p for one subset. Flag 1 is a mixture, and 2 has factors.

    `forms` is (members, 3): a `Tables`' own, and then the expert's index in the stack.
    """
    cell = tl.program_id(0) * _CELLS + tl.arange(0, _CELLS)
    chosen = tl.load(subsets + cell, mask=cell < cells, other=0) == subset
    top = tl.full((_CELLS,), _LOWEST, tl.float32)
    for first in range(0, classes, _CLASSES):
        k = first + tl.arange(0, _CLASSES)
        real = k < classes
        both = chosen[:, None] & real[None, :]
        mixed = tl.zeros((_CELLS, _CLASSES), tl.float32)
        total = mixed + tl.load(vectors + k, mask=real, other=0)[None, :]
        for i in range(members):
            feature, form = tl.load(forms + 3 * i), tl.load(forms + 3 * i + 1)
            own_cell = tl.load(forms + 3 * i + 2) * cells + cell
            codes, rows = stack + own_cell * classes, weights + (i * classes + k) * classes
            term = tl.zeros((_CELLS, _CLASSES), tl.float32)
            if feature == _VOTE:
                lowest, vote = tl.full((_CELLS,), 256, tl.int32), tl.zeros((_CELLS,), tl.int32)
                for j in range(classes):
                    code = tl.load(codes + j, mask=chosen, other=0).to(tl.int32)
                    vote, lowest = tl.where(code < lowest, j, vote), tl.minimum(code, lowest)
                term = tl.load(rows[None, :] + vote[:, None], mask=both, other=0)
            elif form == _DENSE:
                for j in range(classes):
                    column = tl.load(codes + j, mask=chosen, other=0).to(tl.float32)
                    as_probability = tl.exp(column * _NATS_PER_STEP)
                    column = tl.where(feature == _PROBABILITY, as_probability, column)
                    term += column[:, None] * tl.load(rows + j, mask=real, other=0)[None, :]
            elif form == _DIAGONAL:
                read = tl.load(codes[:, None] + k[None, :], mask=both, other=0).to(tl.float32)
                read = tl.where(feature == _PROBABILITY, tl.exp(read * _NATS_PER_STEP), read)
                term = read * tl.load(rows + k, mask=real, other=0)[None, :]
            if feature == _PROBABILITY:
                if flags >= 2:
                    term *= tl.load(factors + own_cell, mask=chosen, other=1)[:, None]
                mixed += term
            else:
                total += term
        total += tl.where(flags % 2 == 1, tl.log(tl.maximum(mixed, 1e-37)), 0)
        tl.store(scores + cell[:, None] * classes + k[None, :], total, mask=both)
        top = tl.maximum(top, tl.max(tl.where(both, total, _LOWEST), axis=1))

    tl.debug_barrier()  # From here on, a thread reads what others stored.
    mass, sharpness = tl.zeros((_CELLS,), tl.float32), tl.load(vectors + 2 * classes)
    for j in range(classes):
        at = cell * classes + j
        score = sharpness * tl.where(chosen, tl.load(scores + at, mask=chosen, other=0) - top, 0)
        odds = tl.exp(tl.maximum(score, -40)) * tl.load(vectors + classes + j)
        tl.store(scores + at, score, mask=chosen)
        tl.store(p + at, odds, mask=chosen)
        mass += odds
    for j in range(classes):
        own = p + cell * classes + j
        tl.store(own, tl.load(own, mask=chosen, other=0) / mass, mask=chosen)


@triton.jit(do_not_specialize=["classes", "grid_width", "width", "height"])  # type: ignore[untyped-decorator]
def upsample(
    scores: tl.tensor,
    p: tl.tensor,
    subsets: tl.tensor,
    taps: tl.tensor,
    images: tl.tensor,
    classes: tl.tensor,
    grid_width: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
) -> None:
    """Write (2, H, W) labels and confidence. `taps` is (H + W, 4), the rows' first."""
    pixel = tl.program_id(0) * _PIXELS + tl.arange(0, _PIXELS)
    inside = pixel < width * height
    row = taps + 4 * tl.minimum(pixel // width, height - 1)
    column = taps + 4 * (height + pixel % width)
    above = tl.load(row).to(tl.int32) * grid_width
    below = tl.load(row + 1).to(tl.int32) * grid_width
    left, right = tl.load(column).to(tl.int32), tl.load(column + 1).to(tl.int32)
    down, across = tl.load(row + 2), tl.load(column + 2)
    own = tl.load(row + 3).to(tl.int32) * grid_width + tl.load(column + 3).to(tl.int32)

    a, b, c, d = above + left, above + right, below + left, below + right
    wa = tl.where(tl.load(subsets + a) > 0, (1 - down) * (1 - across), 0)
    wb = tl.where(tl.load(subsets + b) > 0, (1 - down) * across, 0)
    wc = tl.where(tl.load(subsets + c) > 0, down * (1 - across), 0)
    wd = tl.where(tl.load(subsets + d) > 0, down * across, 0)
    top, label = tl.full((_PIXELS,), _LOWEST, tl.float32), tl.zeros((_PIXELS,), tl.int32)
    for k in range(classes):
        score = _weighted(scores + a * classes + k, wa) + _weighted(scores + b * classes + k, wb)
        score += _weighted(scores + c * classes + k, wc) + _weighted(scores + d * classes + k, wd)
        label, top = tl.where(score > top, k, label), tl.maximum(score, top)
    level = _weighted(p + a * classes + label, wa) + _weighted(p + b * classes + label, wb)
    level += _weighted(p + c * classes + label, wc) + _weighted(p + d * classes + label, wd)
    level = 255 * level / tl.maximum(wa + wb + wc + wd, 1e-9) + 0.5

    known = tl.load(subsets + own) > 0
    tl.store(images + pixel, tl.where(known, label, _UNKNOWN).to(tl.uint8), mask=inside)
    confidence = tl.where(known, level, 0).to(tl.int32).to(tl.uint8)
    tl.store(images + width * height + pixel, confidence, mask=inside)


@triton.jit  # type: ignore[untyped-decorator]
def _weighted(values: tl.tensor, weight: tl.tensor) -> tl.tensor:
    """A cell without evidence holds anything, so it is not read."""
    return weight * tl.load(values, mask=weight > 0, other=0)
