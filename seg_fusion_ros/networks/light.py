"""The default expert: a timm backbone under a thin feature pyramid."""

from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.networks.network import Network, NetworkSpec, conv_block
from seg_fusion_ros.schema import Schema

_WIDTHS = (32, 48, 96, 128)  # At strides 4, 8, 16 and 32: thin where there are many pixels.


class Light(Network):
    """Its logits have a quarter of the input's height and width."""

    def __init__(self, spec: NetworkSpec, settings: Schema) -> None:
        super().__init__(spec, settings)
        encoder = spec.encoder(0)
        depths = encoder.feature_info.channels()[-len(_WIDTHS) :]
        if spec.backbone.startswith("mobilenetv3"):
            # Past its first block, the coarsest stage serves ImageNet's classifier: it holds half
            # of the weights, and adds no measurable accuracy to segmentation.
            depths[-1] = encoder.blocks[-1][0].conv.in_channels
            encoder.blocks[-2], encoder.blocks[-1] = encoder.blocks[-2][:1], nn.Identity()
        self.backbone = encoder
        self.lateral = nn.ModuleList(map(conv_block, depths, _WIDTHS))
        self.scene = nn.Conv2d(depths[-1], _WIDTHS[-1], 1)
        self.narrow = nn.ModuleList(map(conv_block, _WIDTHS[1:], _WIDTHS))
        self.refine = nn.ModuleList(
            nn.Sequential(conv_block(width, width, 3, groups=width), conv_block(width, width))
            for width in _WIDTHS[:-1]
        )
        self.classify = nn.Conv2d(_WIDTHS[0], spec.classes, 1)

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
