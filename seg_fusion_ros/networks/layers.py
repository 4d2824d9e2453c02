"""Layers that several networks use."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional


def conv_block(
    inputs: int, outputs: int, kernel: int = 1, groups: int = 1, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = dilation * (kernel // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def transposed(inputs: int, outputs: int, factor: int, bias: bool = False) -> nn.ConvTranspose2d:
    """Enlarges by exactly `factor`, which is even."""
    return nn.ConvTranspose2d(inputs, outputs, 2 * factor, factor, factor // 2, bias=bias)


def trimmed(maps: Tensor, size: Sequence[int]) -> Tensor:
    """Halving an odd side rounds up, so enlarging it again overhangs at the bottom and right."""
    return maps[:, :, : size[0], : size[1]]


def enlarged(maps: Tensor, factor: int, size: Sequence[int]) -> Tensor:
    return trimmed(functional.interpolate(maps, scale_factor=factor, mode="bilinear"), size)
