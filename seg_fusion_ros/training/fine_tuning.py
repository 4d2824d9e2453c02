"""Fine-tuning: an expert that this trainer made gives a new one its network and first weights."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.card import Card, read_card
from seg_fusion_ros.experts.runtime import verified_weights
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.export import exported_weights
from seg_fusion_ros.networks.network import Network
from seg_fusion_ros.training.output_dir import OutputDir
from seg_fusion_ros.training.recipe import Recipe

_STEPS = 500


@dataclass(frozen=True)
class BaseExpert:
    """The expert that `train --from` starts from."""

    folder: Path
    card: Card

    @staticmethod
    def at(folder: Path) -> "BaseExpert":
        card = read_card(folder)
        is_timm_name = re.fullmatch(r"[\w.-]+", card.provenance.backbone or "")
        if card.provenance.network not in NETWORKS or not is_timm_name:
            raise FileError(
                f"{folder}: was not made by seg-fusion train, so it cannot be trained further; "
                "start from a shipped model, or let it teach a new one with --teacher"
            )
        return BaseExpert(folder, card)

    def recipe_changes(self) -> dict[str, Any]:
        provenance, first_input = self.card.provenance, self.card.inputs[0]
        recipe = OutputDir(self.folder).recipe
        return {
            "network": provenance.network,
            "backbone": provenance.backbone,
            "settings": read_yaml(recipe, Recipe).settings if recipe.is_file() else {},
            "size": f"{first_input.width}x{first_input.height}",
            "pretrained": False,
            "steps": _STEPS,
            "abstain": all(getattr(spec, "abstain", True) for spec in self.card.inputs),
        }

    def copy_weights_to(self, network: Network, classes: list[str]) -> None:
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
        """Shipped experts have only their export."""
        exported = verified_weights(self.folder / self.card.weights.file, self.card)
        trained = OutputDir(self.folder).weights
        try:
            return load_file(trained) if trained.is_file() else exported_weights(exported)
        except (SafetensorError, DecodeError) as error:
            raise FileError(f"{self.folder}: its weights are damaged ({brief(error)})") from error
