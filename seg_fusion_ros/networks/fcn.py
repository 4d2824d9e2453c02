"""FCN and FuseFCN, as in figure 5 of Blum et al. 2018."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.networks.network import DropoutSampler, Network, NetworkSpec, enlarged
from seg_fusion_ros.schema import Schema

_STRIDE = 8


class DecoderSettings(Schema):
    units: Annotated[int, Field(ge=1, le=1024)] = 64


class FcnSettings(DecoderSettings):
    dropout: Annotated[float, Field(ge=0, le=0.9)] = 0.2
    samples: Annotated[int, Field(ge=2, le=100)] = 8
    """The paper states neither this nor the dropout rate."""


class _Vgg(nn.Module):
    """Split after the third pooling, where the dropout sits."""

    def __init__(self, spec: NetworkSpec, camera: int) -> None:
        super().__init__()
        if not spec.backbone.startswith("vgg"):
            raise ValueError("this network needs a VGG")
        layers = list(spec.encoder(camera).children())
        pools = [at for at, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]
        for at in pools:
            layers[at].ceil_mode = True  # Otherwise the last rows of an odd size go unseen.
        self.to_pool3 = nn.Sequential(*layers[: pools[2] + 1])
        self.to_conv4 = nn.Sequential(*layers[pools[2] + 1 : pools[3]])
        self.to_conv5 = nn.Sequential(*layers[pools[3] : pools[4]])

    def forward(self, pool3: Tensor) -> tuple[Tensor, Tensor]:
        conv4 = self.to_conv4(pool3)
        return conv4, self.to_conv5(conv4)


class _Decoder(nn.Module):
    def __init__(self, encoders: int, units: int, classes: int) -> None:
        super().__init__()
        self.fine, self.coarse = (nn.Conv2d(512 * encoders, units, 1) for _ in range(2))
        self.classify = nn.Conv2d(units, classes, 1)

    def forward(self, conv4: Tensor, conv5: Tensor, size: Sequence[int]) -> Tensor:
        merged = self.fine(conv4).relu() + enlarged(self.coarse(conv5).relu(), 2, conv4.shape[2:])
        # The paper enlarges and then classifies. Both are linear, so this is equal and cheaper.
        return enlarged(self.classify(merged), _STRIDE, size)


class Fcn(Network):
    Settings = FcnSettings

    def __init__(self, spec: NetworkSpec, settings: FcnSettings) -> None:
        super().__init__(spec, settings)
        self.settings = settings
        self.backbone = _Vgg(spec, 0)
        self.decoder = _Decoder(1, settings.units, spec.classes)

    def forward(self, features: Tensor) -> Tensor:
        pool3 = self.backbone.to_pool3(features)
        pool3 = functional.dropout(pool3, self.settings.dropout, self.training)
        logits: Tensor = self.decoder(*self.backbone(pool3), features.shape[2:])
        return logits

    def sampler(self) -> DropoutSampler | None:
        return _FcnSampler(self) if self.settings.dropout else None


class _FcnSampler(DropoutSampler):
    def __init__(self, network: Fcn) -> None:
        super().__init__()
        self.backbone, self.decoder = network.backbone, network.decoder
        self.rate, self.samples = network.settings.dropout, network.settings.samples

    def factor_shape(self, features: Tensor) -> Sequence[int]:
        return tuple(self.backbone.to_pool3(features).shape[1:])

    def forward(self, features: Tensor, factors: Tensor) -> tuple[Tensor, Tensor]:
        pool3 = self.backbone.to_pool3(features)  # Once, for all the samples.
        logits = self.decoder(*self.backbone(pool3 * factors), features.shape[2:])
        p = logits.softmax(1)
        sampled = torch.arange(p.shape[0], device=p.device).clamp(max=1).to(p.dtype)
        shares = (sampled / sampled.sum().clamp(min=1))[:, None, None, None]
        variance = (shares * (p - (shares * p).sum(0)).square()).sum(0)
        return logits[:1], variance.mean(0, keepdim=True)


class FuseFcn(Network):
    cameras = 2
    Settings = DecoderSettings

    def __init__(self, spec: NetworkSpec, settings: DecoderSettings) -> None:
        super().__init__(spec, settings)
        self.backbone = nn.ModuleList(_Vgg(spec, camera) for camera in range(self.cameras))
        self.decoder = _Decoder(self.cameras, settings.units, spec.classes)

    def forward(self, *features: Tensor) -> Tensor:
        levels = [
            encoder(encoder.get_submodule("to_pool3")(own))
            for encoder, own in zip(self.backbone, features, strict=True)
        ]
        conv4, conv5 = (torch.cat(level, 1) for level in zip(*levels, strict=True))
        logits: Tensor = self.decoder(conv4, conv5, features[0].shape[2:])
        return logits
