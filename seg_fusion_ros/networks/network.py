"""What the trainer and the export expect of a network."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import timm
from torch import Tensor, nn

from seg_fusion_ros.schema import Schema

_SAFETENSORS_ONLY = {"hf_hub_filename": "model.safetensors", "url": None}  # The rest are pickles.


@dataclass(frozen=True)
class Blueprint:
    channels: Sequence[int]
    """Of each camera's features."""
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

    def __init__(self, blueprint: Blueprint, settings: Any) -> None:
        super().__init__()

    def supervised(self, *features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and a loss of the network's own to add to the segmentation loss."""
        logits = self(*features)
        return logits, logits.new_zeros(())

    def sampler(self) -> "Sampler | None":
        """The network with its dropout exposed, if it has any."""
        return None


class Sampler(nn.Module):
    """(1, C, H, W) features and (S, c, y, x) dropout factors to logits and a (1, h, w) variance.

    The first factors give the logits. The variance is that of the softmax under the others,
    averaged over the classes, and zero if there are none.
    """

    rate: float
    samples: int

    def factor_shape(self, features: Tensor) -> Sequence[int]:
        """(c, y, x)"""
        raise NotImplementedError
