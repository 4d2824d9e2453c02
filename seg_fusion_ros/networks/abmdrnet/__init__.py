"""ABMDRNet (Zhang et al. 2021). Equation numbers are the paper's."""

from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor, nn

from seg_fusion_ros.networks.abmdrnet.bridging import Bridge
from seg_fusion_ros.networks.abmdrnet.context import Context, Correlations, Normalisation
from seg_fusion_ros.networks.abmdrnet.weighting import Fusion, Weighting
from seg_fusion_ros.networks.layers import conv_block, transposed, trimmed
from seg_fusion_ros.networks.network import Blueprint, Network
from seg_fusion_ros.schema import AnyCase, Schema

_FUSED_LEVELS = 4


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

    def __init__(self, blueprint: Blueprint, settings: AbmdrNetSettings) -> None:
        super().__init__(blueprint, settings)
        self._bridging = settings.bridging
        # The fifth level feeds the translation only.
        levels = tuple(range(_FUSED_LEVELS + bool(settings.bridging)))
        encoders: list[Any] = [blueprint.encoder(camera, out_indices=levels) for camera in (0, 1)]
        if encoders[0].feature_info.reduction() != [2 << level for level in levels]:
            raise ValueError("this network needs feature maps at strides 2, 4, 8, 16 and 32")
        self.backbone = nn.ModuleList(encoders)
        widths = encoders[0].feature_info.channels()
        self.bridges = nn.ModuleList()
        for other in (1, 0) if settings.bridging else ():
            judge = blueprint.encoder(other, settings.auxiliary_backbone)
            self.bridges.append(Bridge(widths[1:], blueprint.channels[other], judge))

        widths = widths[:_FUSED_LEVELS]
        self.fusion = Fusion(widths, settings.fusion)
        self.spatial_context, self.channel_context = (
            nn.Identity() if kind == "none" else Context(width, along, kind, settings.normalisation)
            for width, along, kind in (
                (widths[2], "space", settings.spatial_context),
                (widths[3], "channels", settings.channel_context),
            )
        )
        self.decoder = nn.ModuleList(map(_doubling, widths[:0:-1], widths[-2::-1]))
        self.classify = transposed(widths[0], blueprint.classes, 2, bias=True)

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


def _doubling(inputs: int, outputs: int) -> nn.Sequential:
    """The paper omits its decoder. The authors' MDRNet+ has transposed convolutions and skips."""
    return nn.Sequential(
        conv_block(inputs, outputs),
        transposed(outputs, outputs, 2),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )
