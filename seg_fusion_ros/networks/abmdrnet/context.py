"""The multi-scale spatial (MSC) and channel (MCC) context modules."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.networks.layers import conv_block

Correlations = Literal["both", "self", "cross"]
Normalisation = Literal["unit", "minmax"]

DILATIONS = (1, 6, 12, 18)
_TINY = 1e-6


class Pyramid(nn.Module):
    """Atrous spatial pyramid pooling. The four branches share the input's width among them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        part = max(width // len(DILATIONS), 1)
        self.branches = nn.ModuleList(
            nn.Sequential(conv_block(width, part), conv_block(part, part, 3, dilation=dilation))
            for dilation in DILATIONS
        )
        self.merge = conv_block(part * len(DILATIONS), width)

    def forward(self, maps: Tensor) -> Tensor:
        merged: Tensor = self.merge(torch.cat([branch(maps) for branch in self.branches], 1))
        return merged


class Context(nn.Module):
    """Equations 4 to 7 along `space`, and 8 to 11 along `channels`."""

    def __init__(
        self, width: int, along: str, correlations: Correlations, normalisation: Normalisation
    ) -> None:
        super().__init__()
        self.pyramid = Pyramid(width)
        self._spatial = along == "space"
        self._correlations, self._normalisation = correlations, normalisation

    def forward(self, fused: Tensor) -> Tensor:
        scales = self.pyramid(fused)
        # Sums over thousands of positions overflow half precision.
        with torch.autocast(fused.device.type, enabled=False):
            own, given = self._rows(scales), self._rows(fused)
            mixed = self._correlation(own, given) @ own
        return (mixed.mT if self._spatial else mixed).reshape(fused.shape) + fused

    def _rows(self, maps: Tensor) -> Tensor:
        """(N, HW, C) or (N, C, HW): one row for each of the things that are correlated."""
        rows = maps.float().flatten(2)
        return rows.mT if self._spatial else rows

    def _correlation(self, own: Tensor, given: Tensor) -> Tensor:
        parts = {"both": [own, given], "self": [own], "cross": [given]}[self._correlations]
        if self._normalisation == "unit":
            parts = [functional.normalize(part, dim=2, eps=_TINY) for part in parts]
        rows = torch.cat(parts, 2)
        matrix = rows @ rows.mT  # The sum of each part's own product.
        if self._normalisation == "unit":
            matrix = matrix.relu()  # Only a backbone without a last ReLU gives negative ones.
            return matrix / (matrix.sum(2, keepdim=True) + _TINY)
        low, high = matrix.amin((1, 2), keepdim=True), matrix.amax((1, 2), keepdim=True)
        return (matrix - low) / (high - low + _TINY)
