"""From a data set and a recipe to an expert folder."""

import hashlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from seg_fusion_ros.datasets.split import Split
from seg_fusion_ros.errors import FileError, SetupError, listed
from seg_fusion_ros.experts.card import (
    CARD_FILE,
    WEIGHTS_FILE,
    Card,
    Dropout,
    Input,
    Provenance,
    Weights,
    fingerprint_sample,
)
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.host import Device
from seg_fusion_ros.recording.progress import Progress, silent, tracked
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.sensors.image import Modality, unlike
from seg_fusion_ros.training.building import build, check_cameras, input_for
from seg_fusion_ros.training.checkpoint import Step
from seg_fusion_ros.training.export import export_onnx
from seg_fusion_ros.training.frames import TrainingFrames
from seg_fusion_ros.training.inheritance import Parent
from seg_fusion_ros.training.recipe import Recipe
from seg_fusion_ros.training.team import Distributed, joined
from seg_fusion_ros.training.trainer import Trainer
from seg_fusion_ros.training.workshop import OutputDir

_SAVE_EVERY_S = 120.0


@dataclass(frozen=True)
class Order:
    """What a user asked for."""

    dataset: str
    modalities: Sequence[Modality]
    recipe: Recipe
    provenance: Provenance
    folder: Path
    device: Device = "auto"
    force: bool = False
    parent: Parent | None = None
    splits: Sequence[Split] = ()
    """In place of the data set's: `train`, and any `val`."""
    sheet: Rgb | None = None
    """Shows labels that a model made."""


@dataclass(frozen=True)
class Terminal:
    say: Callable[[str], None]
    progress: Progress


_QUIET = Terminal(lambda _: None, silent)


def accepted(order: Order) -> OutputDir:
    """Refuses at once what would fail later."""
    check_cameras(order.recipe.network, len(order.modalities))
    workshop = OutputDir(order.folder)
    workshop.claim(order.force)
    return workshop


def train_expert(order: Order, calibrated: Callable[[Path], Card], terminal: Terminal) -> None:
    """Train on `train`, choose on `val`, export, and store the card that `calibrated` gives."""
    workshop = accepted(order)
    with ExitStack() as held:
        with joined(order.device) as team:
            team.places(order.recipe.batch)
            pool = ThreadPoolExecutor(team.reading_threads)
            held.callback(pool.shutdown, cancel_futures=True)
            run = _Run(order, workshop, team, pool, terminal if team.leads else _QUIET)
            if team.leads:
                held.enter_context(workshop.locked())
            run.fit()
        if team.leads:
            run.deliver(calibrated)


class _Run:
    def __init__(
        self,
        order: Order,
        workshop: OutputDir,
        team: Distributed,
        pool: Executor,
        terminal: Terminal,
    ) -> None:
        """Checks the data and builds the network. It writes nothing."""
        self._order, self._workshop, self._team = order, workshop, team
        self._pool, self._terminal, recipe = pool, terminal, order.recipe
        self._train, *held_back = self._read()
        self._val = held_back[0] if held_back else None
        self._specs: list[Input] = [input_for(one, recipe) for one in self._train[0].images]
        names = [entry.name for entry in self._train.classes]
        identity = recipe.model_dump(mode="json") | {
            "modality": list(order.modalities),
            "data": [self._train.digest, *(one.digest for one in held_back), *names],
            "from": order.parent and order.parent.card.weights.sha256,
        }
        ledger = workshop.ledger_for(identity, order.force)
        # The checkpoint holds every weight, so resuming needs no download.
        network = build(recipe, self._specs, len(names), recipe.pretrained and not ledger.history)
        if order.parent and not ledger.history:
            order.parent.bequeath(network, names)
        self._trainer = Trainer(network, recipe, self._specs, team, ledger)

    def fit(self) -> None:
        recipe, trainer, say = self._order.recipe, self._trainer, self._terminal.say
        steps, done = recipe.steps_for(len(self._train)), len(trainer.ledger.history)
        precision = str(trainer.precision).removeprefix("torch.")
        say(
            f"{recipe.network} on {len(self._train)} frames: {steps} steps of {recipe.batch}, "
            f"in {precision} on {self._team.size} x {self._team.device.type}"
        )
        pixels = zip(self._train.classes, self._train.pixels.sum(axis=0), strict=True)
        if absent := [entry.name for entry, count in pixels if not count]:
            say(f"No frame shows {some_of(absent)}, so the expert cannot learn that.")
        if self._order.sheet is not None and self._team.leads:
            self._workshop.show_labels(self._order.sheet)
            say(f"Check that the labels fit the images in {self._workshop.sheet}.")
        if done:
            trainer.restore(self._workshop.checkpoint)
            say(f"Resuming after step {done}.")
        history = self._saved(trainer.fit(self._train, self._val, self._pool))
        try:
            for entry in tracked(history, self._terminal.progress, "training", steps - done):
                if entry.val_miou is not None:
                    say(f"step {entry.step}: loss {entry.loss:.2f}, val mIoU {entry.val_miou:.1f}")
        except torch.OutOfMemoryError as error:
            raise SetupError("the GPU's memory is full; lower --batch or --size") from error

    def deliver(self, calibrated: Callable[[Path], Card]) -> None:
        order, trainer, classes = self._order, self._trainer, tuple(self._train.classes)
        if best := trainer.ledger.best:
            self._terminal.say(f"Exporting step {best.step}, with val mIoU {best.val_miou:.1f}.")
        held_back = self._val.fingerprints if self._val else set()
        learned = unlike(self._train.fingerprints, held_back)
        learned.update((order.parent and order.parent.card.provenance.fingerprints) or ())
        facts = {"frames": len(self._train), "fingerprints": fingerprint_sample(learned)}
        self._workshop.show(trainer.ledger)
        # Afresh, since the trained one may lie on a GPU, with norms that span several.
        network = build(order.recipe, self._specs, len(classes), pretrained=False)
        network.load_state_dict(trainer.best)
        weights, sampler = export_onnx(network, self._specs, order.recipe.packed), network.sampler()
        card = Card(
            version=2,
            inputs=tuple(self._specs),
            classes=classes,
            weights=Weights(sha256=hashlib.sha256(weights).hexdigest()),
            dropout=Dropout(rate=sampler.rate, samples=sampler.samples) if sampler else None,
            provenance=order.provenance.model_copy(update=facts),
        )
        with scratch_folder() as draft:
            (draft / WEIGHTS_FILE).write_bytes(weights)
            write_yaml(Path(draft, CARD_FILE), card)
            card = calibrated(draft)
        self._workshop.finish(order.recipe, trainer.best, weights, card)
        self._terminal.say(f"Wrote {order.folder}. Name it as a model in a rig.")

    def _saved(self, history: Iterator[Step]) -> Iterator[Step]:
        last = self._order.recipe.steps_for(len(self._train))
        # A checkpoint claims the folder, in which the sheet lies already.
        saved_s = time.monotonic() if self._order.sheet is None else -math.inf
        for entry in history:
            due = entry.val_miou is not None or entry.step == last
            due = due or time.monotonic() - saved_s > _SAVE_EVERY_S
            if due and self._team.leads:
                self._trainer.save(self._workshop.checkpoint)
                self._workshop.show(self._trainer.ledger)
                saved_s = time.monotonic()
            yield entry

    def _read(self) -> list[TrainingFrames]:
        order, terminal = self._order, self._terminal
        largest, found, problems = order.recipe.largest_size, [], []
        for name, given in zip(("train", "val"), order.splits or (None, None), strict=False):
            try:
                split = given or open_split(f"{order.dataset}/{name}", order.modalities, True)
            except FileError as error:
                problems.append(str(error))
                continue
            if strays := [f"{path}: has no labels, and is left out" for path in split.unlabelled]:
                terminal.say(listed(strays))
            with terminal.progress(f"checking {name}", len(split)) as advance:
                found.append(TrainingFrames(split, order.modalities, largest, self._pool, advance))
            problems += found[-1].problems
        if problems:
            raise FileError(listed(list(dict.fromkeys(problems))))
        return found
