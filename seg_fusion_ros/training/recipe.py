"""From a data set to an expert folder."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from seg_fusion_ros.data.sources import open_split
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import (
    CARD_FILE,
    Card,
    DepthInput,
    Input,
    Provenance,
    RgbInput,
    ThermalInput,
    Weights,
)
from seg_fusion_ros.experts.preprocessing import channels
from seg_fusion_ros.files import replacing, write_yaml
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.sensors.picture import Modality, Picture, Size
from seg_fusion_ros.training.examples import Examples
from seg_fusion_ros.training.export import export_onnx
from seg_fusion_ros.training.trainer import Progress, fit


@dataclass(frozen=True)
class Recipe:
    modality: Modality
    network: str
    backbone: str
    pretrained: bool
    size: Size
    steps: int
    seed: int


def train_expert(
    dataset: str,
    recipe: Recipe,
    provenance: Provenance,
    folder: Path,
    report: Callable[[Progress], None],
) -> None:
    """Train on the data set's `train`, choose on its `val`, and write the weights and the card."""
    if recipe.network not in NETWORKS:
        raise SetupError(f"--network: '{recipe.network}' is not one of {', '.join(NETWORKS)}")
    train, val = (open_split(f"{dataset}/{s}", [recipe.modality], True) for s in ("train", "val"))
    spec = _input_for(train.read(0).pictures[recipe.modality], recipe.size)
    torch.manual_seed(recipe.seed)
    network = _build(recipe, spec, len(train.classes))
    fit(network, Examples(train, spec), Examples(val, spec), recipe.steps, recipe.seed, report)

    weights = export_onnx(network, spec)
    card = Card(
        version=1,
        inputs=(spec,),
        classes=tuple(train.classes),
        weights=Weights(sha256=hashlib.sha256(weights).hexdigest()),
        provenance=provenance,
    )
    with replacing(folder / card.weights.file) as draft:
        draft.write_bytes(weights)
    write_yaml(folder / CARD_FILE, card)


def _input_for(example: Picture, size: Size) -> Input:
    width, height = size
    if example.modality == "rgb":
        return RgbInput(width=width, height=height)
    if example.modality == "thermal":
        return ThermalInput(width=width, height=height)
    if example.intrinsics is None:
        return DepthInput(width=width, height=height)
    return DepthInput(width=width, height=height, focal_ratio=example.intrinsics.fx)


def _build(recipe: Recipe, spec: Input, classes: int) -> nn.Module:
    logging.getLogger("timm").setLevel(logging.ERROR)  # It warns of the classifier that we drop.
    try:
        return NETWORKS[recipe.network](channels(spec), classes, recipe.backbone, recipe.pretrained)
    except Exception as error:  # timm and the hub client raise many kinds.
        raise SetupError(
            f"--backbone: cannot build '{recipe.backbone}' ({' '.join(str(error).split())[:300]}); "
            "give a timm model with feature maps, and check that huggingface.co can be reached"
        ) from error
