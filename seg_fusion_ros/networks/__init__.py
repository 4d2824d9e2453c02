"""One torch architecture per file, and the registry that names them."""

from collections.abc import Callable

from torch import nn

from seg_fusion_ros.networks.light import Light

NetworkFactory = Callable[[int, int, str, bool], nn.Module]
"""(input channels, classes, timm backbone, pretrained) -> a module with a `backbone` attribute."""

NETWORKS: dict[str, NetworkFactory] = {"light": Light}
