"""From a data set and a recipe to an expert folder."""

import hashlib
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from seg_fusion_ros.data.sources import open_split
from seg_fusion_ros.devices import Device
from seg_fusion_ros.errors import FileError, SetupError, listed
from seg_fusion_ros.experts.card import (
    CARD_FILE,
    WEIGHTS_FILE,
    Card,
    DepthInput,
    Dropout,
    Input,
    Provenance,
    RgbInput,
    ThermalInput,
    Weights,
)
from seg_fusion_ros.experts.classes import SemanticClass
from seg_fusion_ros.experts.preprocessing import channels
from seg_fusion_ros.files import write_yaml
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.network import Blueprint, Network
from seg_fusion_ros.progress import Progress, silent
from seg_fusion_ros.sensors.picture import Modality, Picture
from seg_fusion_ros.training.export import export_onnx
from seg_fusion_ros.training.frames import Frames
from seg_fusion_ros.training.recipe import MIN_SIDE, Recipe
from seg_fusion_ros.training.team import joined
from seg_fusion_ros.training.trainer import Trainer
from seg_fusion_ros.training.workshop import Workshop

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


@dataclass(frozen=True)
class Terminal:
    say: Callable[[str], None]
    progress: Progress


_QUIET = Terminal(lambda _: None, silent)


def train_expert(order: Order, calibrated: Callable[[Path], Card], terminal: Terminal) -> None:
    """Train on `train`, choose on `val`, export, and store the card that `calibrated` gives."""
    recipe, workshop = order.recipe, Workshop(order.folder)
    _check_cameras(order)
    workshop.claim(order.force)
    with ExitStack() as held:
        with joined(order.device) as team:
            team.places(recipe.batch)
            terminal = terminal if team.leads else _QUIET
            pool = ThreadPoolExecutor(team.reading_threads)
            held.callback(pool.shutdown, cancel_futures=True)
            train, val, classes = _read(order, pool, terminal)
            specs = [_input_for(picture, recipe) for picture in train[0].pictures]
            run = recipe.model_dump(mode="json") | {
                "modality": list(order.modalities),
                "data": [train.digest, val.digest, *(entry.name for entry in classes)],
            }
            ledger = workshop.ledger_for(run, order.force)
            # The checkpoint holds every weight, so resuming needs no download.
            network = _build(recipe, specs, len(classes), recipe.pretrained and not ledger.history)
            if team.leads:
                held.enter_context(workshop.locked())
            trainer = Trainer(network, recipe, specs, team, ledger)
            steps = recipe.steps_for(len(train))
            precision = str(trainer.precision).removeprefix("torch.")
            terminal.say(
                f"{recipe.network} on {len(train)} frames: {steps} steps of {recipe.batch}, in "
                f"{precision} on {team.size} x {team.device.type}"
            )
            if ledger.history:
                trainer.restore(workshop.checkpoint)
                terminal.say(f"Resuming after step {len(ledger.history)}.")
            with terminal.progress("training", steps - len(ledger.history)) as advance:
                _fit(
                    trainer, (train, val), pool, workshop if team.leads else None, advance, terminal
                )
        if team.leads:
            best = ledger.best
            assert best is not None, "the last step is validated"
            terminal.say(f"Exporting step {best.step}, with val mIoU {best.val_miou:.1f}.")
            workshop.show(ledger)
            network = _build(recipe, specs, len(classes), pretrained=False, to_train=False)
            network.load_state_dict(trainer.best)
            provenance = order.provenance.model_copy(update={"frames": len(train)})
            with TemporaryDirectory() as draft:
                _export(network, specs, classes, replace(order, provenance=provenance), Path(draft))
                card = calibrated(Path(draft))
                workshop.finish(recipe, trainer.best, Path(draft) / WEIGHTS_FILE, card)
            terminal.say(f"Wrote {order.folder}. Name it as a model in a rig.")


def _fit(
    trainer: Trainer,
    frames: tuple[Frames, Frames],
    pool: Executor,
    workshop: Workshop | None,
    advance: Callable[[], None],
    terminal: Terminal,
) -> None:
    saved_s = time.monotonic()
    try:
        for entry in trainer.fit(*frames, pool):
            advance()
            if workshop and (
                entry.val_miou is not None or time.monotonic() - saved_s > _SAVE_EVERY_S
            ):
                trainer.save(workshop.checkpoint)
                workshop.show(trainer.ledger)
                saved_s = time.monotonic()
            if entry.val_miou is not None:
                terminal.say(
                    f"step {entry.step}: loss {entry.loss:.2f}, val mIoU {entry.val_miou:.1f}"
                )
    except torch.OutOfMemoryError as error:
        raise SetupError("the GPU's memory is full; lower --batch or --size") from error


def _check_cameras(order: Order) -> None:
    name, given = order.recipe.network, len(order.modalities)
    if (needed := NETWORKS[name].cameras) != given:
        others = [other for other, kind in NETWORKS.items() if kind.cameras == given]
        raise SetupError(
            f"--modality: {name} reads {needed} camera{'s' * (needed > 1)}, not {given}; give "
            f"{','.join(['rgb', 'thermal'][:needed])} or the like"
            + (f", or choose --network {' or '.join(others)}" if others else "")
        )


def _read(
    order: Order, pool: Executor, terminal: Terminal
) -> tuple[Frames, Frames, Sequence[SemanticClass]]:
    zoom, (width, height) = max(order.recipe.augmentation.zoom[1], 1), order.recipe.input_size
    largest = round(width * zoom), round(height * zoom)
    found, problems = [], []
    for name in ("train", "val"):
        try:
            split = open_split(f"{order.dataset}/{name}", order.modalities, labelled=True)
        except FileError as error:
            problems.append(str(error))
            continue
        if unlabelled := [f"{path}: has no labels, and is left out" for path in split.unlabelled]:
            terminal.say(listed(unlabelled))
        with terminal.progress(f"checking {name}", len(split)) as advance:
            found.append(Frames(split, order.modalities, largest, pool, advance))
        problems += found[-1].problems
    if problems:
        raise FileError(listed(list(dict.fromkeys(problems))))
    return found[0], found[1], split.classes


def _input_for(example: Picture, recipe: Recipe) -> Input:
    width, height = recipe.input_size
    if example.modality == "rgb":
        return RgbInput(width=width, height=height)
    if example.modality == "thermal":
        return ThermalInput(width=width, height=height)
    spec = DepthInput(width=width, height=height, abstain=recipe.abstain)
    if example.intrinsics is None:
        return spec
    return spec.model_copy(update={"focal_ratio": example.intrinsics.fx})


def _build(
    recipe: Recipe, specs: Sequence[Input], classes: int, pretrained: bool, to_train: bool = True
) -> Network:
    logging.getLogger("timm").setLevel(logging.ERROR)  # It warns of the classifier that we drop.
    torch.manual_seed(recipe.seed)
    blueprint = Blueprint(list(map(channels, specs)), classes, recipe.backbone, pretrained)
    try:
        network = NETWORKS[recipe.network](blueprint, recipe.network_settings())
        if to_train:
            _freeze_unused(network, blueprint)
        return network
    except Exception as error:  # timm and the hub client raise many kinds.
        raise SetupError(
            f"--backbone: cannot build {recipe.network} on '{recipe.backbone}' "
            f"({_brief(error)}); give a convolutional timm model, and "
            "check that huggingface.co can be reached"
        ) from error


def _freeze_unused(network: Network, blueprint: Blueprint) -> None:
    """By a trial step. Several processes would wait for the gradients of a backbone's spare end."""
    blank = [torch.zeros(1, count, MIN_SIDE, MIN_SIDE) for count in blueprint.channels]
    logits, own_loss = network.eval().supervised(*blank)
    (logits.sum() + own_loss).backward()  # type: ignore[no-untyped-call]
    for parameter in network.parameters():
        parameter.requires_grad_(parameter.grad is not None)
    network.zero_grad()


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300]


def _export(
    network: Network,
    specs: Sequence[Input],
    classes: Sequence[SemanticClass],
    order: Order,
    folder: Path,
) -> None:
    try:
        weights, sampler = export_onnx(network, specs, order.recipe.packed), network.sampler()
    except torch.onnx.OnnxExporterError as error:
        raise SetupError(
            f"'{order.recipe.backbone}' cannot be exported as ONNX ({_brief(error)}). The "
            "checkpoint is kept: upgrade torch and repeat the command, or choose another --backbone"
        ) from error
    (folder / WEIGHTS_FILE).write_bytes(weights)
    card = Card(
        version=1,
        inputs=tuple(specs),
        classes=tuple(classes),
        weights=Weights(sha256=hashlib.sha256(weights).hexdigest()),
        dropout=Dropout(rate=sampler.rate, samples=sampler.samples) if sampler else None,
        provenance=order.provenance,
    )
    write_yaml(folder / CARD_FILE, card)
