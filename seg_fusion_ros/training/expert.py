"""From a data set and a recipe to an expert folder."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import torch

from seg_fusion_ros.datasets.split import SPLITS, Split
from seg_fusion_ros.errors import FileError, SetupError, brief, listed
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
    fingerprint_sample,
)
from seg_fusion_ros.experts.classes import some_of
from seg_fusion_ros.experts.preprocessing import channels
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.host import Device
from seg_fusion_ros.networks import NETWORKS
from seg_fusion_ros.networks.export import export_network
from seg_fusion_ros.networks.network import Network, NetworkSpec
from seg_fusion_ros.recording.progress import Progress, silent, tracked
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.sensors.image import CameraImage, Modality, unlike
from seg_fusion_ros.training.batches import TrainingFrames
from seg_fusion_ros.training.fine_tuning import BaseExpert
from seg_fusion_ros.training.output_dir import HistoryEntry, OutputDir
from seg_fusion_ros.training.recipe import MIN_SIDE, Recipe
from seg_fusion_ros.training.trainer import Distributed, Trainer, join_processes

_SAVE_EVERY_S = 120.0

Say = Callable[[str], None]


@dataclass(frozen=True)
class TrainRequest:
    dataset: str
    modalities: Sequence[Modality]
    recipe: Recipe
    provenance: Provenance
    folder: Path
    device: Device = "auto"
    force: bool = False
    base: BaseExpert | None = None
    """The expert to fine-tune."""
    splits: Sequence[Split] = ()
    """In place of the data set's: `train`, and any `val`."""
    label_preview: Rgb | None = None
    """An image of the labels, where a model made them."""

    def check(self) -> None:
        """Refuses at once what would fail later."""
        name, given = self.recipe.network, len(self.modalities)
        if (needed := NETWORKS[name].cameras) != given:
            others = [other for other, kind in NETWORKS.items() if kind.cameras == given]
            raise SetupError(
                f"--modality: {name} reads {needed} camera{'s' * (needed > 1)}, not {given}; "
                f"give {','.join(['rgb', 'thermal'][:needed])} or the like"
                + (f", or choose --network {' or '.join(others)}" if others else "")
            )
        OutputDir(self.folder).claim(self.force)


def train_expert(
    request: TrainRequest, calibrate: Callable[[Path], Card], say: Say, progress: Progress
) -> None:
    """Trains on `train`, chooses on `val`, exports, and stores the card that `calibrate` gives."""
    request.check()
    output = OutputDir(request.folder)
    with ExitStack() as stack:
        with join_processes(request.device) as processes:
            processes.batch_positions(request.recipe.batch)  # Refuses an uneven batch early.
            if not processes.is_main:
                say, progress = lambda _: None, silent
            pool = ThreadPoolExecutor(processes.reading_threads)
            stack.callback(pool.shutdown, cancel_futures=True)

            train, val = _read_splits(request, pool, say, progress)
            trainer = _make_trainer(request, train, val, processes)
            if processes.is_main:
                stack.enter_context(output.locked())
            _announce(request, trainer, train, say)
            _take_steps(request, trainer, trainer.fit(train, val, pool), len(train), say, progress)
        if not processes.is_main:
            return
        if best := trainer.state.best:
            say(f"Exporting step {best.step}, with val mIoU {best.val_miou:.1f}.")
        output.write_history(trainer.state.history)
        onnx, card = _export(request, trainer, train, val)
        with scratch_folder() as draft:
            (draft / WEIGHTS_FILE).write_bytes(onnx)
            write_yaml(draft / CARD_FILE, card)
            card = calibrate(draft)
        output.finish(request.recipe, trainer.best, onnx, card)
    say(f"Wrote {request.folder}. Name it as a model in a rig.")


def build_network(
    recipe: Recipe, specs: Sequence[Input], classes: int, pretrained: bool
) -> Network:
    """Runs the network once, so that an unfit backbone fails here."""
    logging.getLogger("timm").setLevel(logging.ERROR)  # It warns of the classifier that we drop.
    torch.manual_seed(recipe.seed)
    network_spec = NetworkSpec(list(map(channels, specs)), classes, recipe.backbone, pretrained)
    try:
        network = NETWORKS[recipe.network](network_spec, recipe.network_settings())
        blank = [torch.zeros(1, count, MIN_SIDE, MIN_SIDE) for count in network_spec.channels]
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


def _read_splits(
    request: TrainRequest, pool: Executor, say: Say, progress: Progress
) -> tuple[TrainingFrames, TrainingFrames | None]:
    """Names the bad files of both splits in one error."""
    modalities, largest = request.modalities, request.recipe.largest_size
    found, problems = [], []
    for name, given in zip(("train", "val"), request.splits or (None, None), strict=False):
        try:
            split = given or open_split(f"{request.dataset}/{name}", modalities, labelled=True)
        except FileError as error:
            problems.append(str(error))
            continue
        if split.unlabelled:
            say(listed([f"{path}: has no labels, and is left out" for path in split.unlabelled]))
        with progress(f"checking {name}", len(split)) as advance:
            found.append(TrainingFrames(split, modalities, largest, pool, advance))
        problems += found[-1].problems
    if not found and (path := Path(request.dataset)).name.lower() in SPLITS:
        raise SetupError(f"{path}: is a split; give the whole data set, {path.parent}")
    if problems:
        raise FileError(listed(list(dict.fromkeys(problems))))
    return found[0], found[1] if len(found) > 1 else None


def _make_trainer(
    request: TrainRequest, train: TrainingFrames, val: TrainingFrames | None, processes: Distributed
) -> Trainer:
    """Its weights are a checkpoint's, the base expert's, or fresh ones. This writes nothing."""
    recipe, base = request.recipe, request.base
    specs = [_input_for(image, recipe) for image in train[0].images]
    names = [entry.name for entry in train.classes]
    run = recipe.model_dump(mode="json") | {
        "modality": list(request.modalities),
        "data": [*(split.digest for split in (train, val) if split), *names],
        "from": base and base.card.weights.sha256,
    }
    state, saved = OutputDir(request.folder).read_checkpoint(run, request.force)
    # The checkpoint holds every weight, so resuming needs no download.
    network = build_network(recipe, specs, len(names), recipe.pretrained and not saved)
    if base and not saved:
        base.copy_weights_to(network, names)
    trainer = Trainer(network, recipe, specs, processes, state)
    if saved:
        trainer.restore(saved)
    return trainer


def _input_for(example: CameraImage, recipe: Recipe) -> Input:
    width, height = recipe.input_size
    if example.modality == "rgb":
        return RgbInput(width=width, height=height)
    if example.modality == "thermal":
        return ThermalInput(width=width, height=height)
    spec = DepthInput(width=width, height=height, abstain=recipe.abstain)
    if example.intrinsics is None:
        return spec
    return spec.model_copy(update={"focal_ratio": example.intrinsics.fx})


def _announce(request: TrainRequest, trainer: Trainer, train: TrainingFrames, say: Say) -> None:
    recipe, processes, output = request.recipe, trainer.processes, OutputDir(request.folder)
    steps, precision = recipe.steps_for(len(train)), str(trainer.precision).removeprefix("torch.")
    say(
        f"{recipe.network} on {len(train)} frames: {steps} steps of {recipe.batch}, "
        f"in {precision} on {processes.size} x {processes.device.type}"
    )
    pixels = zip(train.classes, train.pixels.sum(axis=0), strict=True)
    if absent := [entry.name for entry, count in pixels if not count]:
        say(f"No frame shows {some_of(absent)}, so the expert cannot learn that.")
    if request.label_preview is not None and processes.is_main:
        output.write_label_preview(request.label_preview)
        say(f"Check that the labels fit the images in {output.label_preview}.")
    if trainer.state.history:
        say(f"Resuming after step {len(trainer.state.history)}.")


def _take_steps(
    request: TrainRequest,
    trainer: Trainer,
    steps: Iterator[HistoryEntry],
    frames: int,
    say: Say,
    progress: Progress,
) -> None:
    """Writes a checkpoint at each validation, at the end, and every few minutes."""
    output, last = OutputDir(request.folder), request.recipe.steps_for(frames)
    # Without a checkpoint beside it, the preview would count as a user's file after a kill.
    saved_s = time.monotonic() if request.label_preview is None else -math.inf
    try:
        for entry in tracked(steps, progress, "training", last - len(trainer.state.history)):
            is_overdue = time.monotonic() - saved_s > _SAVE_EVERY_S
            is_due = is_overdue or entry.val_miou is not None or entry.step == last
            if is_due and trainer.processes.is_main:
                trainer.save(output)
                output.write_history(trainer.state.history)
                saved_s = time.monotonic()
            if entry.val_miou is not None:
                say(f"step {entry.step}: loss {entry.loss:.2f}, val mIoU {entry.val_miou:.1f}")
    except torch.OutOfMemoryError as error:
        raise SetupError("the GPU's memory is full; lower --batch or --size") from error


def _export(
    request: TrainRequest, trainer: Trainer, train: TrainingFrames, val: TrainingFrames | None
) -> tuple[bytes, Card]:
    """The best weights as ONNX, and their uncalibrated card."""
    recipe, specs = request.recipe, trainer.specs
    # A fresh network, since the trained one may lie on a GPU, with norms that span several.
    network = build_network(recipe, specs, len(train.classes), pretrained=False)
    network.load_state_dict(trainer.best)
    shapes = {str(spec.modality): (channels(spec), spec.height, spec.width) for spec in specs}
    onnx, sampler = export_network(network, shapes, recipe.packed), network.sampler()

    trained_on = unlike(train.fingerprints, val.fingerprints if val else set())
    if request.base:
        trained_on.update(request.base.card.provenance.fingerprints or ())
    facts = {"frames": len(train), "fingerprints": fingerprint_sample(trained_on)}
    return onnx, Card(
        version=2,
        inputs=tuple(specs),
        classes=tuple(train.classes),
        weights=Weights(sha256=hashlib.sha256(onnx).hexdigest()),
        dropout=Dropout(rate=sampler.rate, samples=sampler.samples) if sampler else None,
        provenance=request.provenance.model_copy(update=facts),
    )
