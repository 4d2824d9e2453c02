"""AdapNet (Valada et al. 2017), in the form that Blum et al. 2018 used."""

from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor, nn

from seg_fusion_ros.networks.network import Network, NetworkSpec, conv_block, transposed, trimmed
from seg_fusion_ros.schema import Schema

DILATIONS = {
    7: (1, 2),
    10: (1, 2),
    11: (1, 4),
    12: (1, 8),
    13: (1, 16),
    14: (2, 4),
    15: (2, 8),
    16: (2, 16),
}
"""Those of each multi-scale block, by its number among ResNet-50's sixteen."""
_BLOCK_7_FILTERS = 64  # Half of ResNet's, as in the authors' network of 28.5 M parameters.
_STEM_FILTERS = 64


class AdapNetSettings(Schema):
    units: Annotated[int, Field(ge=1, le=1024)] = 20


class TwoScales(nn.Module):
    """A 3x3 convolution's filters in two halves, each with its own dilation."""

    def __init__(self, filters: Tensor, dilations: tuple[int, int]) -> None:
        super().__init__()
        self.halves = nn.ModuleList()
        for half, rate in zip(filters.detach().chunk(2), dilations, strict=True):
            conv = nn.Conv2d(half.shape[1], len(half), 3, padding=rate, dilation=rate, bias=False)
            conv.weight = nn.Parameter(half.clone())
            self.halves.append(conv)

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([half(maps) for half in self.halves], 1)


class AdapNet(Network):
    Settings = AdapNetSettings

    def __init__(self, spec: NetworkSpec, settings: AdapNetSettings) -> None:
        super().__init__(spec, settings)
        if spec.backbone.partition(".")[0] != "resnet50":
            raise ValueError("this network needs a resnet50")
        resnet = self.backbone = spec.encoder(0, output_stride=16, out_indices=(2, 4))
        resnet.conv1 = deepened_stem(resnet.conv1)
        blocks = [*resnet.layer1, *resnet.layer2, *resnet.layer3, *resnet.layer4]
        _narrow(blocks[6], _BLOCK_7_FILTERS)
        for number, dilations in DILATIONS.items():
            blocks[number - 1].conv2 = TwoScales(blocks[number - 1].conv2.weight, dilations)

        units, classes = settings.units, spec.classes
        fine, coarse = resnet.feature_info.channels()
        self.skip = conv_block(fine, units)[:2]
        self.coarse = nn.Sequential(
            conv_block(coarse, coarse), transposed(coarse, units, 2), nn.BatchNorm2d(units)
        )
        self.classify = nn.Sequential(_bilinear(units, classes, 8), nn.BatchNorm2d(classes))

    def forward(self, features: Tensor) -> Tensor:
        block7, block16 = self.backbone(features)
        merged = self.skip(block7) + trimmed(self.coarse(block16), block7.shape[2:])
        return trimmed(self.classify(merged), features.shape[2:])


@torch.no_grad()
def deepened_stem(stem: Any) -> nn.Sequential:
    """A 3x3 layer, then the 7x7 one. Together they start out computing what `stem` does.

    The new layer passes on each channel and its negative, since relu(x) - relu(-x) = x.
    """
    channels = stem.in_channels
    first: Any = conv_block(channels, _STEM_FILTERS, 3)
    first[0].weight[: 2 * channels] = 0
    first[0].weight[: 2 * channels, :, 1, 1] = torch.eye(channels).repeat(2, 1)
    first[0].weight[channels : 2 * channels] *= -1
    second = nn.Conv2d(_STEM_FILTERS, stem.out_channels, 7, 2, 3, bias=False)
    second.weight *= 0.01
    second.weight[:, : 2 * channels] = torch.cat([stem.weight, -stem.weight], 1)
    return nn.Sequential(first, second)


def _narrow(block: Any, filters: int) -> None:
    """Keep the first filters of a bottleneck's 3x3 convolution."""
    block.conv2.weight = nn.Parameter(block.conv2.weight.detach()[:filters])
    kept = {key: v[:filters] if v.ndim else v for key, v in block.bn2.state_dict().items()}
    block.bn2 = nn.BatchNorm2d(filters)
    block.bn2.load_state_dict(kept)
    block.conv3.weight = nn.Parameter(block.conv3.weight.detach()[:, :filters].clone())
    block.conv3.in_channels = filters


@torch.no_grad()
def _bilinear(inputs: int, outputs: int, factor: int) -> nn.ConvTranspose2d:
    """A transposed convolution that starts smooth. Random taps would draw a checkerboard."""
    layer = transposed(inputs, outputs, factor)
    tent = 1 - (torch.arange(2 * factor) - factor + 0.5).abs() / factor
    layer.weight.copy_(torch.randn(inputs, outputs, 1, 1) * tent[:, None] * tent / inputs**0.5)
    return layer
