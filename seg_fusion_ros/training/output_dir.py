"""An expert's folder while it is trained: the checkpoint, the history and the final files."""

import csv
import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure
from PIL import Image
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from seg_fusion_ros.errors import FileError, brief
from seg_fusion_ros.experts.card import CARD_FILE, WEIGHTS_FILE, Card
from seg_fusion_ros.files.writing import claim_outputs, replacing
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.schema import Version
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.training.recipe import Recipe

Tensors = dict[str, Tensor]
_STATE_KEY = "ledger"  # As release 0.1.0 wrote it.


class HistoryEntry(BaseModel):
    step: int
    rate: float
    loss: float
    own_loss: float
    """The part of the loss that is the network's own, as ABMDRNet's modality difference is."""
    seconds: float
    """The training time so far, over all restarts."""
    val_miou: float | None = None


class TrainState(BaseModel):
    version: Version = 1
    run: dict[str, Any]
    """The recipe, the modalities and a digest of the data. Only the same run may resume."""
    history: list[HistoryEntry] = []
    scaler: dict[str, Any] = {}

    @property
    def best(self) -> HistoryEntry | None:
        """None until a step is validated."""
        validated = (entry for entry in self.history if entry.val_miou is not None)
        return max(validated, key=lambda entry: (entry.val_miou, entry.step), default=None)


class OutputDir:
    def __init__(self, folder: Path) -> None:
        self.folder, records = folder, folder / "training"
        self.checkpoint = records / "checkpoint.safetensors"
        """All that a killed run needs to go on."""
        self.recipe, self.weights = records / "recipe.yaml", records / "weights.safetensors"
        self.history, self.curves = records / "history.csv", records / "curves.png"
        self.label_preview = records / "model-labelled.jpg"

    def claim(self, force: bool) -> None:
        """Refuses to replace files, unless a checkpoint shows that they are an unfinished run's."""
        expert = [self.folder / CARD_FILE, self.folder / WEIGHTS_FILE]
        records = [self.recipe, self.weights, self.history, self.curves, self.label_preview]
        claim_outputs([*expert, *records], force or self.checkpoint.exists())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second run out of the folder."""
        records = self.checkpoint.parent
        records.mkdir(parents=True, exist_ok=True)
        handle = os.open(records, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise FileError(f"{self.folder}: another run trains there; stop it") from error
            yield
        finally:
            os.close(handle)

    def write_checkpoint(self, state: TrainState, tensors: Tensors) -> None:
        # The state is a tensor too, since the history of a long run outgrows the room for metadata.
        text = torch.frombuffer(bytearray(state.model_dump_json().encode()), dtype=torch.uint8)
        _write_tensors(self.checkpoint, tensors | {_STATE_KEY: text})

    def read_checkpoint(self, run: Mapping[str, Any], force: bool) -> tuple[TrainState, Tensors]:
        """What this run has stored, or a fresh state. With `force`, another run's is ignored."""
        fresh = TrainState(run=dict(run))
        if not self.checkpoint.exists():
            return fresh, {}
        try:
            tensors = load_file(self.checkpoint)
            state = TrainState.model_validate_json(tensors.pop(_STATE_KEY).numpy().tobytes())
        except (SafetensorError, KeyError, ValidationError) as error:
            raise FileError(
                f"{self.checkpoint}: cannot be resumed ({brief(error)}); delete it"
            ) from error
        if state.run == run:
            return state, tensors
        if force:
            return fresh, {}
        keys = ", ".join(key for key in {**run, **state.run} if state.run.get(key) != run.get(key))
        raise FileError(
            f"{self.folder}: holds an unfinished run that differs in {keys}; repeat its "
            "command to resume it, choose another --out, or pass --force to start again"
        )

    def write_history(self, history: Sequence[HistoryEntry]) -> None:
        with replacing(self.history) as draft, draft.open("w", newline="") as stream:
            writer = csv.DictWriter(stream, list(HistoryEntry.model_fields))
            writer.writeheader()
            writer.writerows(entry.model_dump() for entry in history)
        with replacing(self.curves) as draft:
            _plot(history).savefig(draft)

    def write_label_preview(self, image: Rgb) -> None:
        with replacing(self.label_preview) as draft:
            Image.fromarray(image).save(draft, quality=90)

    def finish(self, recipe: Recipe, best: Tensors, onnx: bytes, card: Card) -> None:
        """The checkpoint goes last, so a kill in between only repeats this."""
        with (
            replacing(self.recipe) as recipe_draft,
            replacing(self.weights) as weights_draft,
            replacing(self.folder / WEIGHTS_FILE) as model_draft,
        ):
            write_yaml(recipe_draft, recipe)
            _write_tensors(weights_draft, best)
            model_draft.write_bytes(onnx)
            write_yaml(self.folder / CARD_FILE, card)
        self.checkpoint.unlink()


def _write_tensors(path: Path, tensors: Tensors) -> None:
    with replacing(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode  # The library leaves its file to the owner alone.
        try:
            save_file({key: value.cpu().contiguous() for key, value in tensors.items()}, draft)
        except SafetensorError as error:
            raise FileError(f"{path}: cannot be written ({error}); free some room") from error
        draft.chmod(usual_mode)


def _plot(history: Sequence[HistoryEntry]) -> Figure:
    figure = Figure((11, 3.2), layout="constrained")
    loss, miou, rate = (figure.add_subplot(1, 3, place, xlabel="step") for place in (1, 2, 3))
    steps = [entry.step for entry in history]
    loss.plot(steps, [entry.loss - entry.own_loss for entry in history], label="segmentation")
    if any(entry.own_loss for entry in history):
        loss.plot(steps, [entry.own_loss for entry in history], label="the network's own")
        loss.legend()
    loss.set(title="Training loss", yscale="log")
    scores = {entry.step: entry.val_miou for entry in history if entry.val_miou is not None}
    miou.plot(list(scores), list(scores.values()), marker="o")
    miou.set(title="mIoU on val, %", xlim=loss.get_xlim())
    rate.plot(steps, [entry.rate for entry in history])
    rate.set(title="Learning rate")
    return figure
