"""Fine-tuning: an expert that this trainer made gives a new one its network and first weights."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.card import Card, read_card
from seg_fusion_ros.experts.runtime import verified_weights
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.network import Network
from seg_fusion_ros.training.recipe import Recipe
from seg_fusion_ros.training.workshop import OutputDir

STEPS = 500


@dataclass(frozen=True)
class Parent:
    folder: Path
    card: Card

    @staticmethod
    def at(folder: Path) -> "Parent":
        card = read_card(folder)
        if card.provenance.network not in NETWORKS or not re.fullmatch(
            r"[\w.-]+", card.provenance.backbone or ""
        ):
            raise FileError(
                f"{folder}: was not made by seg-fusion train, so it cannot be trained further; "
                "start from a shipped model, or let it teach a new one with --teacher"
            )
        return Parent(folder, card)

    def recipe_layer(self) -> dict[str, Any]:
        made, own, first = self.card.provenance, OutputDir(self.folder).recipe, self.card.inputs[0]
        return {
            "network": made.network,
            "backbone": made.backbone,
            "settings": read_yaml(own, Recipe).settings if own.is_file() else {},
            "size": f"{first.width}x{first.height}",
            "pretrained": False,
            "steps": STEPS,
            "abstain": all(getattr(spec, "abstain", True) for spec in self.card.inputs),
        }

    def bequeath(self, network: Network, classes: list[str]) -> None:
        """Classes of the same name keep their part of the classifier. The others start afresh."""
        old = {name.casefold(): k for k, name in enumerate(self.card.class_names)}
        kept = {k: old[name.casefold()] for k, name in enumerate(classes) if name.casefold() in old}
        weights = self._weights()
        for key, own in network.state_dict().items():
            if not own.ndim:  # A norm's count of batches.
                continue
            try:
                if "classify" in key:
                    module = network.get_submodule(key.rpartition(".")[0])
                    axis = int(isinstance(module, nn.ConvTranspose2d) and own.ndim > 1)
                    for new, former in kept.items():
                        own.select(axis, new).copy_(weights[key].select(axis, former))
                else:
                    own.copy_(weights[key].reshape(own.shape))
            except (KeyError, RuntimeError, IndexError) as error:
                raise FileError(
                    f"{self.folder}: has no weights that fit {key}; leave its network, backbone "
                    "and settings as they are, and keep its training folder beside it"
                ) from error

    def _weights(self) -> dict[str, Tensor]:
        """Shipped experts have only their export, which keeps torch's names."""
        exported = verified_weights(self.folder / self.card.weights.file, self.card)
        try:
            if (own := OutputDir(self.folder).weights).is_file():
                return load_file(own)
            graph = onnx.load_model_from_string(exported).graph
        except (SafetensorError, DecodeError) as error:
            raise FileError(f"{self.folder}: its weights are damaged ({brief(error)})") from error
        inside = (one for one in graph.initializer if not one.external_data)
        arrays = {one.name: numpy_helper.to_array(one) for one in inside}
        for name in [name.removesuffix(".int8") for name in arrays if name.endswith(".int8")]:
            arrays[name] = arrays[f"{name}.int8"] * arrays[f"{name}.scale"]
        return {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}
