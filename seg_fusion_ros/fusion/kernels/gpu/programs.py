"""The Triton programs. Sizes are arguments, not constants, so that no frame needs the compiler."""

import triton
import triton.language as tl

from seg_fusion_ros.experts.tensor import STEPS_PER_NAT
from seg_fusion_ros.fusion.kernels import tables
from seg_fusion_ros.fusion.methods.rule import Feature
from seg_fusion_ros.lanes import LANES
from seg_fusion_ros.metrics import UNKNOWN

CELLS, PIXELS = 128, 512
"""For each program."""

_CELLS, _PIXELS, _CLASSES = tl.constexpr(CELLS), tl.constexpr(PIXELS), tl.constexpr(16)
_VOTE, _PROBABILITY = tl.constexpr(int(Feature.VOTE)), tl.constexpr(int(Feature.PROBABILITY))
_DIAGONAL, _DENSE = tl.constexpr(tables.DIAGONAL), tl.constexpr(tables.DENSE)
_NATS_PER_STEP, _UNKNOWN = tl.constexpr(-1 / STEPS_PER_NAT), tl.constexpr(UNKNOWN)
_LOWEST, _LANES = tl.constexpr(-1e30), tl.constexpr(LANES)


@triton.jit(do_not_specialize=["subset", "members", "classes", "padded", "stride", "flags"])  # type: ignore[untyped-decorator]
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
    padded: tl.tensor,
    stride: tl.tensor,
    flags: tl.tensor,
) -> None:
    """Writes (stride, K) scores and p for one subset. Flag 1 is a mixture, and 2 has factors.

    `forms` is (members, 3): a `Tables`' own, and then the expert's place in the stack.
    """
    cell = tl.program_id(0) * _CELLS + tl.arange(0, _CELLS)
    chosen = tl.load(subsets + cell, mask=cell < stride, other=0) == subset
    top, lane = tl.full((_CELLS,), _LOWEST, tl.float32), cell % _LANES
    for first in range(0, classes, _CLASSES):
        k = first + tl.arange(0, _CLASSES)
        real = k < classes
        both = chosen[:, None] & real[None, :]
        mixed = tl.zeros((_CELLS, _CLASSES), tl.float32)
        total = mixed + tl.load(vectors + k, mask=real, other=0)[None, :]
        for i in range(members):
            feature, form = tl.load(forms + 3 * i), tl.load(forms + 3 * i + 1)
            place = tl.load(forms + 3 * i + 2) * stride + cell
            codes, rows = (
                stack + (place - lane) * classes + lane,
                weights + (i * padded + k) * padded,
            )
            term = tl.zeros((_CELLS, _CLASSES), tl.float32)
            if feature == _VOTE:
                lowest, vote = tl.full((_CELLS,), 256, tl.int32), tl.zeros((_CELLS,), tl.int32)
                for j in range(classes):
                    code = tl.load(codes + j * _LANES, mask=chosen, other=0).to(tl.int32)
                    vote, lowest = tl.where(code < lowest, j, vote), tl.minimum(code, lowest)
                term = tl.load(rows[None, :] + vote[:, None], mask=both, other=0)
            elif form == _DENSE:
                for j in range(classes):
                    column = tl.load(codes + j * _LANES, mask=chosen, other=0).to(tl.float32)
                    column = tl.where(
                        feature == _PROBABILITY, tl.exp(column * _NATS_PER_STEP), column
                    )
                    term += column[:, None] * tl.load(rows + j, mask=real, other=0)[None, :]
            elif form == _DIAGONAL:
                read = tl.load(codes[:, None] + k[None, :] * _LANES, mask=both, other=0).to(
                    tl.float32
                )
                read = tl.where(feature == _PROBABILITY, tl.exp(read * _NATS_PER_STEP), read)
                term = read * tl.load(rows + k, mask=real, other=0)[None, :]
            if feature == _PROBABILITY:
                factor = tl.load(factors + place, mask=chosen & (flags >= 2), other=1)
                mixed += term * factor[:, None]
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


@triton.jit(do_not_specialize=["classes", "pitch", "width", "height"])  # type: ignore[untyped-decorator]
def upsample(
    scores: tl.tensor,
    p: tl.tensor,
    subsets: tl.tensor,
    taps: tl.tensor,
    images: tl.tensor,
    classes: tl.tensor,
    pitch: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
) -> None:
    """Writes (2, H, W) labels and confidence. `taps` is (H + W, 4), the rows' first."""
    pixel = tl.program_id(0) * _PIXELS + tl.arange(0, _PIXELS)
    inside = pixel < width * height
    row = taps + 4 * tl.minimum(pixel // width, height - 1)
    column = taps + 4 * (height + pixel % width)
    above, below = (
        tl.load(row).to(tl.int32) * pitch,
        tl.load(row + 1).to(tl.int32) * pitch,
    )
    left, right = tl.load(column).to(tl.int32), tl.load(column + 1).to(tl.int32)
    down, across = tl.load(row + 2), tl.load(column + 2)
    own = tl.load(row + 3).to(tl.int32) * pitch + tl.load(column + 3).to(tl.int32)

    a, b, c, d = above + left, above + right, below + left, below + right
    wa = tl.where(tl.load(subsets + a) > 0, (1 - down) * (1 - across), 0)
    wb = tl.where(tl.load(subsets + b) > 0, (1 - down) * across, 0)
    wc = tl.where(tl.load(subsets + c) > 0, down * (1 - across), 0)
    wd = tl.where(tl.load(subsets + d) > 0, down * across, 0)
    top, label = tl.full((_PIXELS,), _LOWEST, tl.float32), tl.zeros((_PIXELS,), tl.int32)
    for k in range(classes):
        score = _share(scores + a * classes + k, wa) + _share(scores + b * classes + k, wb)
        score += _share(scores + c * classes + k, wc) + _share(scores + d * classes + k, wd)
        label, top = tl.where(score > top, k, label), tl.maximum(score, top)
    sure = _share(p + a * classes + label, wa) + _share(p + b * classes + label, wb)
    sure += _share(p + c * classes + label, wc) + _share(p + d * classes + label, wd)
    sure = 255 * sure / tl.maximum(wa + wb + wc + wd, 1e-9) + 0.5

    known = tl.load(subsets + own) > 0
    tl.store(images + pixel, tl.where(known, label, _UNKNOWN).to(tl.uint8), mask=inside)
    confidence = tl.where(known, sure, 0).to(tl.int32).to(tl.uint8)
    tl.store(images + width * height + pixel, confidence, mask=inside)


@triton.jit  # type: ignore[untyped-decorator]
def _share(values: tl.tensor, weight: tl.tensor) -> tl.tensor:
    """A cell without evidence holds anything, so it is not read."""
    return weight * tl.load(values, mask=weight > 0, other=0)
