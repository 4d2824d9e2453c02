"""One direction of the modality-difference reduction. It serves training only."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.networks.layers import enlarged


class Bridge(nn.Module):
    """Paints the other camera's image from this one's features, and scores the likeness."""

    def __init__(self, widths: Sequence[int], channels: int, judge: nn.Module) -> None:
        """`widths` are those of levels 2 to 5. `judge` gives an image's five feature maps."""
        super().__init__()
        self.project = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in widths)
        self.blend = nn.Conv2d(len(widths) * channels, channels, 1)
        # A judge that learns could zero the loss by giving every image the same features.
        self.judge = judge.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> "Bridge":
        super().train(mode)
        self.judge.eval()
        return self

    def translate(self, levels: Sequence[Tensor], size: Sequence[int]) -> Tensor:
        maps = [
            enlarged(project(level), 4 << index, size)
            for index, (project, level) in enumerate(zip(self.project, levels, strict=True))
        ]
        pseudo: Tensor = self.blend(torch.cat(maps, 1))
        return pseudo

    def forward(self, levels: Sequence[Tensor], real: Tensor) -> Tensor:
        """One of the two sums of equation 1."""
        pseudo = self.translate(levels, real.shape[2:])
        losses = map(functional.l1_loss, self.check(pseudo), self.check(real))
        return torch.stack(list(losses)).sum()
