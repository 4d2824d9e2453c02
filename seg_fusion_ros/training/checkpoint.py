"""All that a killed run needs to go on, in one safetensors file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save_file
from torch import Tensor

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.files.writing import replacing
from seg_fusion_ros.schema import Version

Tensors = Mapping[str, Tensor]


class Step(BaseModel):
    step: int
    rate: float
    loss: float
    own_loss: float
    """The part of the loss that is the network's own, as ABMDRNet's modality difference is."""
    seconds: float
    """Of training so far, over all restarts."""
    val_miou: float | None = None


class TrainState(BaseModel):
    version: Version = 1
    run: dict[str, Any]
    """The recipe, the modalities and a digest of the data. Only the same run may resume."""
    history: list[Step] = []
    scaler: dict[str, Any] = {}

    @property
    def best(self) -> Step | None:
        """None until a step is validated."""
        validated = (entry for entry in self.history if entry.val_miou is not None)
        return max(validated, key=lambda entry: (entry.val_miou, entry.step), default=None)


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    def write(self, ledger: TrainState, groups: Mapping[str, Tensors]) -> None:
        flat = {f"{g}/{key}": value for g, group in groups.items() for key, value in group.items()}
        # As a tensor, since the history of a long run outgrows the room for metadata.
        text = bytearray(ledger.model_dump_json().encode())
        write_tensors(self.path, flat | {"ledger": torch.frombuffer(text, dtype=torch.uint8)})

    def ledger(self) -> TrainState | None:
        if not self.path.exists():
            return None
        try:
            with safe_open(self.path, "pt") as file:
                return TrainState.model_validate_json(file.get_tensor("ledger").numpy().tobytes())
        except (SafetensorError, ValidationError) as error:
            raise FileError(
                f"{self.path}: cannot be resumed ({brief(error)}); delete it"
            ) from error

    def group(self, name: str) -> dict[str, Tensor]:
        pairs = ((key.partition("/"), value) for key, value in load_file(self.path).items())
        return {key: value.clone() for (group, _, key), value in pairs if group == name}


def write_tensors(path: Path, tensors: Tensors) -> None:
    with replacing(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode  # The library leaves its file to the owner alone.
        try:
            save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, draft)
        except SafetensorError as error:
            raise FileError(f"{path}: cannot be written ({error}); free some room") from error
        draft.chmod(usual_mode)
