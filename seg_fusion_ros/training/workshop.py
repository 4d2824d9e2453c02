"""An expert's folder while it is trained: who may write there, and what a run leaves behind."""

import fcntl
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import CARD_FILE, WEIGHTS_FILE, Card
from seg_fusion_ros.files.writing import claim_outputs, replacing
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.training.checkpoint import Checkpoint, Tensors, TrainState, write_tensors
from seg_fusion_ros.training.curves import draw_curves, write_history
from seg_fusion_ros.training.recipe import Recipe


class OutputDir:
    def __init__(self, folder: Path) -> None:
        self.folder, records = folder, folder / "training"
        self.checkpoint = Checkpoint(records / "checkpoint.safetensors")
        self.recipe, self.weights = records / "recipe.yaml", records / "weights.safetensors"
        self.history, self.curves = records / "history.csv", records / "curves.png"
        self.sheet = records / "model-labelled.jpg"

    def claim(self, force: bool) -> None:
        """The run that wrote a checkpoint has claimed the folder already."""
        expert = [self.folder / CARD_FILE, self.folder / WEIGHTS_FILE]
        outputs = [*expert, self.recipe, self.weights, self.history, self.curves, self.sheet]
        claim_outputs(outputs, force or self.checkpoint.path.exists())

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Against a second run."""
        records = self.checkpoint.path.parent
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

    def ledger_for(self, run: Mapping[str, Any], force: bool) -> TrainState:
        """The checkpoint's, if it is of this run, and otherwise an empty one."""
        found = self.checkpoint.ledger()
        if found and found.run == run:
            return found
        if found and not force:
            keys = ", ".join(
                key for key in {**run, **found.run} if found.run.get(key) != run.get(key)
            )
            raise FileError(
                f"{self.folder}: holds an unfinished run that differs in {keys}; repeat its "
                "command to resume it, choose another --out, or pass --force to start again"
            )
        return TrainState(run=dict(run))

    def show(self, ledger: TrainState) -> None:
        write_history(self.history, ledger.history)
        draw_curves(self.curves, ledger.history)

    def show_labels(self, sheet: Rgb) -> None:
        with replacing(self.sheet) as draft:
            Image.fromarray(sheet).save(draft, quality=90)

    def finish(self, recipe: Recipe, best: Tensors, onnx: bytes, card: Card) -> None:
        """The checkpoint goes last, so a kill in between only repeats this."""
        with (
            replacing(self.recipe) as recipe_draft,
            replacing(self.weights) as weights_draft,
            replacing(self.folder / WEIGHTS_FILE) as model_draft,
        ):
            write_yaml(recipe_draft, recipe)
            write_tensors(weights_draft, best)
            model_draft.write_bytes(onnx)
            write_yaml(self.folder / CARD_FILE, card)
        self.checkpoint.path.unlink()
