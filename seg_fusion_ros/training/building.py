"""From a recipe to a network, and to the inputs that its card will describe."""

import logging
from collections.abc import Sequence

import torch

from seg_fusion_ros.errors import SetupError, brief
from seg_fusion_ros.experts.card import DepthInput, Input, RgbInput, ThermalInput
from seg_fusion_ros.experts.preprocessing import channels
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.network import Blueprint, Network
from seg_fusion_ros.sensors.image import CameraImage
from seg_fusion_ros.training.recipe import MIN_SIDE, Recipe


def check_cameras(name: str, given: int) -> None:
    if (needed := NETWORKS[name].cameras) != given:
        others = [other for other, kind in NETWORKS.items() if kind.cameras == given]
        raise SetupError(
            f"--modality: {name} reads {needed} camera{'s' * (needed > 1)}, not {given}; give "
            f"{','.join(['rgb', 'thermal'][:needed])} or the like"
            + (f", or choose --network {' or '.join(others)}" if others else "")
        )


def input_for(example: CameraImage, recipe: Recipe) -> Input:
    width, height = recipe.input_size
    if example.modality == "rgb":
        return RgbInput(width=width, height=height)
    if example.modality == "thermal":
        return ThermalInput(width=width, height=height)
    spec = DepthInput(width=width, height=height, abstain=recipe.abstain)
    if example.intrinsics is None:
        return spec
    return spec.model_copy(update={"focal_ratio": example.intrinsics.fx})


def build(recipe: Recipe, specs: Sequence[Input], classes: int, pretrained: bool) -> Network:
    """It has taken a trial step, so an unfit backbone fails here."""
    logging.getLogger("timm").setLevel(logging.ERROR)  # It warns of the classifier that we drop.
    torch.manual_seed(recipe.seed)
    blueprint = Blueprint(list(map(channels, specs)), classes, recipe.backbone, pretrained)
    try:
        network = NETWORKS[recipe.network](blueprint, recipe.network_settings())
        blank = [torch.zeros(1, count, MIN_SIDE, MIN_SIDE) for count in blueprint.channels]
        logits, own_loss = network.eval().supervised(*blank)
        (logits.sum() + own_loss).backward()  # type: ignore[no-untyped-call]
    except Exception as error:  # timm and the hub client raise many kinds.
        raise SetupError(
            f"--backbone: cannot build {recipe.network} on '{recipe.backbone}' ({brief(error)}); "
            "give a convolutional timm model, and check that huggingface.co can be reached"
        ) from error
    # Several processes would wait for the gradients of a backbone's unused end.
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.grad is not None)
    network.zero_grad()
    return network
