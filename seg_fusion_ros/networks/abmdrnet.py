"""ABMDRNet (Zhang et al. 2021). Equation numbers are the paper's."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.networks.network import (
    Network,
    NetworkSpec,
    conv_block,
    enlarged,
    transposed,
    trimmed,
)
from seg_fusion_ros.schema import AnyCase, Schema

_FUSED_LEVELS = 4


Weighting = Literal["channel", "spatial", "maximum", "sum"]


Correlations = Literal["both", "self", "cross"]
Normalisation = Literal["unit", "minmax"]
"""The paper's is minmax. At 640x480 its context has 179 times the features' norm, unit's 1.3."""

DILATIONS = (1, 6, 12, 18)
_TINY = 1e-6


class AbmdrNetSettings(Schema):
    bridging: Annotated[float, Field(ge=0, le=100)] = 5.0
    """The weight of the modality-difference loss in equation 12. With 0 there is no bridge."""
    auxiliary_backbone: str = "resnet18.tv_in1k"
    fusion: Annotated[Weighting, AnyCase] = "channel"
    spatial_context: Annotated[Correlations | Literal["none"], AnyCase] = "both"
    channel_context: Annotated[Correlations | Literal["none"], AnyCase] = "both"
    normalisation: Annotated[Normalisation, AnyCase] = "unit"


class AbmdrNet(Network):
    cameras = 2
    Settings = AbmdrNetSettings

    def __init__(self, spec: NetworkSpec, settings: AbmdrNetSettings) -> None:
        super().__init__(spec, settings)
        self._bridging = settings.bridging
        # The fifth level feeds the translation only.
        levels = tuple(range(_FUSED_LEVELS + bool(settings.bridging)))
        encoders: list[Any] = [spec.encoder(camera, out_indices=levels) for camera in (0, 1)]
        if encoders[0].feature_info.reduction() != [2 << level for level in levels]:
            raise ValueError("this network needs feature maps at strides 2, 4, 8, 16 and 32")
        self.backbone = nn.ModuleList(encoders)
        widths = encoders[0].feature_info.channels()
        self.bridges = nn.ModuleList()
        for other in (1, 0) if settings.bridging else ():
            auxiliary = spec.encoder(other, settings.auxiliary_backbone)
            self.bridges.append(Bridge(widths[1:], spec.channels[other], auxiliary))

        widths = widths[:_FUSED_LEVELS]
        self.fusion = LevelFusion(widths, settings.fusion)
        self.spatial_context, self.channel_context = (
            nn.Identity()
            if kind == "none"
            else ContextModule(width, along, kind, settings.normalisation)
            for width, along, kind in (
                (widths[2], "space", settings.spatial_context),
                (widths[3], "channels", settings.channel_context),
            )
        )
        self.decoder = nn.ModuleList(map(_doubling, widths[:0:-1], widths[-2::-1]))
        self.classify = transposed(widths[0], spec.classes, 2, bias=True)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        return self._segment(self.backbone[0](first), self.backbone[1](second), first)

    def supervised(self, *features: Tensor) -> tuple[Tensor, Tensor]:
        levels = [encoder(own) for encoder, own in zip(self.backbone, features, strict=True)]
        logits = self._segment(levels[0], levels[1], features[0])
        difference = logits.new_zeros(())
        for bridge, own, other in zip(self.bridges, levels, features[::-1], strict=False):
            difference = difference + bridge(own[1:], other)  # Equation 1.
        return logits, self._bridging * difference

    def _segment(self, first: list[Tensor], second: list[Tensor], image: Tensor) -> Tensor:
        level1, level2, level3, level4 = self.fusion(first[:_FUSED_LEVELS], second[:_FUSED_LEVELS])
        merged = self.channel_context(level4)
        skips = (self.spatial_context(level3), level2, level1)
        for double, skip in zip(self.decoder, skips, strict=True):
            merged = trimmed(double(merged), skip.shape[2:]) + skip
        return trimmed(self.classify(merged), image.shape[2:])


class Blend(nn.Module):
    """Channel-wise weighted fusion (CWF) of one level, or a rule of the paper's ablation.

    The ablation names IFCNN and CW without a description, so `maximum` and `spatial` are guesses.
    """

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


class LevelFusion(nn.Module):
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


class ContextModule(nn.Module):
    """Multi-scale context: equations 4 to 7 along `space` (MSC), 8 to 11 along `channels` (MCC)."""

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


class Bridge(nn.Module):
    """One direction of the modality-difference reduction, which serves training only.

    It predicts the other camera's image from this one's features, and scores the likeness.
    """

    def __init__(self, widths: Sequence[int], channels: int, auxiliary: nn.Module) -> None:
        """`widths` are those of levels 2 to 5. `auxiliary` gives an image's five feature maps."""
        super().__init__()
        self.project = nn.ModuleList(nn.Conv2d(width, channels, 1) for width in widths)
        self.blend = nn.Conv2d(len(widths) * channels, channels, 1)
        # If it learned, it could zero the loss by giving every image the same features.
        # Stored weights know it as `judge`.
        self.judge = auxiliary.requires_grad_(False).eval()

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
        losses = map(functional.l1_loss, self.judge(pseudo), self.judge(real))
        return torch.stack(list(losses)).sum()


def _doubling(inputs: int, outputs: int) -> nn.Sequential:
    """The paper omits its decoder. The authors' MDRNet+ has transposed convolutions and skips."""
    return nn.Sequential(
        conv_block(inputs, outputs),
        transposed(outputs, outputs, 2),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
