"""What the trainer and the export expect of a network, and the layers that networks share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import timm
from torch import Tensor, nn
from torch.nn import functional

from seg_fusion_ros.schema import Schema

_SAFETENSORS_ONLY = {"hf_hub_filename": "model.safetensors", "url": None}  # The rest are pickles.


@dataclass(frozen=True)
class NetworkSpec:
    """What a network is built for."""

    channels: Sequence[int]
    """The number of input channels of each camera."""
    classes: int
    backbone: str
    pretrained: bool

    def encoder(self, camera: int, name: str | None = None, **options: Any) -> Any:
        """A timm model that gives one camera's feature maps, the finest first."""
        return timm.create_model(
            name or self.backbone,
            pretrained=self.pretrained,
            pretrained_cfg_overlay=_SAFETENSORS_ONLY,
            features_only=True,
            in_chans=self.channels[camera],
            **options,
        )


class Network(nn.Module):
    """One (N, C, H, W) tensor per camera to (N, K, h, w) logits over the same view.

    The weights that may be pretrained lie under the attribute `backbone`.
    """

    cameras: ClassVar[int] = 1
    Settings: ClassVar[type[Schema]] = Schema
    """The recipe's `settings` block."""

    def __init__(self, spec: NetworkSpec, settings: Any) -> None:
        super().__init__()

    def supervised(self, *features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and a loss of the network's own to add to the segmentation loss."""
        logits = self(*features)
        return logits, logits.new_zeros(())

    def sampler(self) -> "DropoutSampler | None":
        """The network with its dropout exposed, if it has any."""
        return None


class DropoutSampler(nn.Module):
    """(1, C, H, W) features and (S, c, y, x) dropout factors to logits and a (1, h, w) variance.

    The first factors give the logits. The variance is that of the softmax under the others,
    averaged over the classes, and zero if there are none.
    """

    rate: float
    samples: int

    def factor_shape(self, features: Tensor) -> Sequence[int]:
        """The (c, y, x) of the dropout factors for these features."""
        raise NotImplementedError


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
