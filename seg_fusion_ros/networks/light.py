"""The default expert: a timm backbone under a thin feature pyramid."""

from typing import Any

import timm
from torch import Tensor, nn
from torch.nn import functional

_WIDTHS = (32, 48, 96, 128)  # At strides 4, 8, 16 and 32: thin where there are many pixels.


def _conv(inputs: int, outputs: int, kernel: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, groups=groups, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class Light(nn.Module):
    """(N, C, H, W) features to (N, K, H/4, W/4) logits."""

    def __init__(self, channels: int, classes: int, backbone: str, pretrained: bool) -> None:
        super().__init__()
        encoder: Any = timm.create_model(
            backbone, pretrained=pretrained, features_only=True, in_chans=channels
        )
        depths = encoder.feature_info.channels()[-len(_WIDTHS) :]
        if backbone.startswith("mobilenetv3"):
            # Past its first block, the coarsest stage serves ImageNet's classifier: it holds half
            # of the weights, and adds no measurable accuracy to segmentation.
            depths[-1] = encoder.blocks[-1][0].conv.in_channels
            encoder.blocks[-2], encoder.blocks[-1] = encoder.blocks[-2][:1], nn.Identity()
        self.backbone = encoder
        self.lateral = nn.ModuleList(map(_conv, depths, _WIDTHS))
        self.scene = nn.Conv2d(depths[-1], _WIDTHS[-1], 1)
        self.narrow = nn.ModuleList(map(_conv, _WIDTHS[1:], _WIDTHS))
        self.refine = nn.ModuleList(
            nn.Sequential(_conv(width, width, 3, groups=width), _conv(width, width))
            for width in _WIDTHS[:-1]
        )
        self.classify = nn.Conv2d(_WIDTHS[0], classes, 1)

    def forward(self, features: Tensor) -> Tensor:
        levels = self.backbone(features)[-len(_WIDTHS) :]
        merged = self.lateral[-1](levels[-1]) + self.scene(levels[-1].mean((2, 3), keepdim=True))
        for index in reversed(range(len(self.refine))):
            coarse = functional.interpolate(
                self.narrow[index](merged), levels[index].shape[2:], mode="bilinear"
            )
            merged = self.refine[index](self.lateral[index](levels[index]) + coarse)
        logits: Tensor = self.classify(merged)
        return logits
