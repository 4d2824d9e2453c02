"""Channel-wise weighted fusion (CWF), and the rules that the ablation compares it with."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from seg_fusion_ros.networks.layers import conv_block

Weighting = Literal["channel", "spatial", "maximum", "sum"]


class Blend(nn.Module):
    """Two cameras' (N, C, H, W) features of one level, made one."""

    def __init__(self, width: int, kind: Weighting) -> None:
        super().__init__()
        self._kind = kind
        if kind in ("channel", "spatial"):
            scores = nn.Conv2d(width, width if kind == "channel" else 1, 3, padding=1)
            self.importance = nn.Sequential(conv_block(2 * width, width), scores)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        if self._kind == "sum":
            return first + second
        if self._kind == "maximum":
            return torch.maximum(first, second)
        weights: Tensor = self.importance(torch.cat([first, second], 1)).sigmoid()
        if self._kind == "channel":
            weights = weights.mean((2, 3), keepdim=True)  # Equation 2.
        return weights * first + (1 - weights) * second


class Fusion(nn.Module):
    """Equation 3: each level's blend, plus the level before it at half the size."""

    def __init__(self, widths: Sequence[int], kind: Weighting) -> None:
        super().__init__()
        self.blend = nn.ModuleList(Blend(width, kind) for width in widths)
        self.down = nn.ModuleList(conv_block(*pair, 3, stride=2) for pair in pairwise(widths))

    def forward(self, first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
        fused = [blend(a, b) for blend, a, b in zip(self.blend, first, second, strict=True)]
        for level, down in enumerate(self.down):
            fused[level + 1] = fused[level + 1] + down(fused[level])
        return fused
