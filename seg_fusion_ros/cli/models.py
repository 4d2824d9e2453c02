"""The commands that make an expert folder: train and import-model."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import numpy as np
import typer

from seg_fusion_ros.cli.options import (
    RIG_HELP,
    Force,
    LabelsFolder,
    LabelsTopic,
    labels_origin,
    names_in,
)
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.datasets.images import read_image
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import CARD_FILE, WEIGHTS_FILE, Card, Provenance, read_card
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.host import Device
from seg_fusion_ros.recording.sources import (
    SIMULATOR,
    is_bag,
    is_simulated,
    open_split,
    refuse_an_export,
    refuse_writing_into_a_bag,
)
from seg_fusion_ros.rig import Rig, find_model, load_rig
from seg_fusion_ros.sensors.image import MODALITIES, Modality

_FROM_RECIPE = "Default: the recipe's."


def _bag_option(meaning: str, **limits: Any) -> Any:
    return typer.Option(help=meaning, rich_help_panel="From a bag", **limits)


def _model_option(meaning: str) -> Any:
    return typer.Option(help=meaning, rich_help_panel="Where the model's files do not say")


def train(
    dataset: Annotated[
        str, typer.Argument(help="A bag; or a data set: ours, MFNet, Cityscapes, SYNTHIA or sim.")
    ],
    out: Annotated[Path, typer.Option(help="The expert folder to write.")],
    modality: Annotated[
        str | None, typer.Option(help="rgb, depth or thermal, or two: rgb,thermal.")
    ] = None,
    start: Annotated[
        str | None, typer.Option("--from", help="Fine-tune this expert folder or shipped model.")
    ] = None,
    rig: Annotated[str | None, _bag_option(RIG_HELP)] = None,
    camera: Annotated[str, _bag_option("The rig's camera, if several have the modality.")] = "",
    labels: LabelsFolder = None,
    labels_topic: LabelsTopic = None,
    teacher: Annotated[
        str | None, _bag_option("Learn from this expert: of the rig, a folder or a shipped one.")
    ] = None,
    min_confidence: Annotated[
        float, _bag_option("The teacher's lowest usable confidence.", min=0, max=1)
    ] = 0.8,
    min_brightness: Annotated[
        float, _bag_option("Mean grey level of a frame that RGB may teach.", min=0, max=255)
    ] = 50,
    hold_back: Annotated[
        float, _bag_option("The share of the frames kept for calibrating.", min=0, max=0.9)
    ] = 0.2,
    network: Annotated[
        str | None, typer.Option(help="light (the default), fcn, adapnet, fusefcn or abmdrnet.")
    ] = None,
    recipe: Annotated[
        str | None, typer.Option(help="A YAML file with changes to the network's recipe.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", help="Change the recipe, as in optimiser.rate=0.001. Repeatable."),
    ] = None,
    steps: Annotated[int | None, typer.Option(help=f"Batches in all. {_FROM_RECIPE}")] = None,
    batch: Annotated[int | None, typer.Option(help=f"Frames per step. {_FROM_RECIPE}")] = None,
    size: Annotated[str | None, typer.Option(help=f"WIDTHxHEIGHT. {_FROM_RECIPE}")] = None,
    backbone: Annotated[str | None, typer.Option(help=f"A timm model. {_FROM_RECIPE}")] = None,
    pretrained: Annotated[
        bool | None, typer.Option(help="Start from the backbone's weights, as by default.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="For weights, order and augmentation.")] = None,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    credit: Annotated[str | None, typer.Option(help="Who made the data, for the card.")] = None,
    force: Force = False,
) -> None:
    """Train, export and calibrate an expert. Repeat the command to resume after a kill."""
    truth, from_bag = labels_origin(labels, labels_topic), is_bag(dataset) or bool(teacher)
    refuse_an_export(dataset)
    refuse_writing_into_a_bag(out, dataset)
    if teacher and truth:
        raise SetupError(
            "give --teacher or labels, not both; then fine-tune the student with --from"
        )
    exists = is_simulated(dataset) or typed_path(dataset).exists()
    if not exists and (rig or teacher or truth):
        raise FileError(f"{dataset}: no such bag; check the path")
    if not from_bag and (rig or camera or truth):
        raise SetupError(f"{dataset}: is no bag, which --rig, --camera and --labels are for")
    if device.lower() not in get_args(Device):
        raise SetupError(f"--device: '{device}' is not one of {', '.join(get_args(Device))}")
    try:
        from seg_fusion_ros.training.expert import TrainRequest, train_expert
        from seg_fusion_ros.training.fine_tuning import BaseExpert
        from seg_fusion_ros.training.recipe import load_recipe
    except ImportError as error:
        raise SetupError(f"training needs the torch extra ({error}); install it") from error

    base = BaseExpert.at(find_model(start, Path.cwd())) if start else None
    modalities = _modalities(modality, base.card if base else None)
    flags = {"steps": steps, "batch": batch, "size": size, "seed": seed}
    flags |= {"backbone": backbone, "pretrained": pretrained}
    flags = {key: value for key, value in flags.items() if value is not None}
    from_base = base.recipe_changes() if base else None
    loaded = load_recipe(network, recipe, changes or [], flags, from_base)

    # Cards travel, so the command that they record holds no local path.
    name = Path(dataset).resolve().name
    paths = {"recipe": recipe, "from": start, "rig": rig, "teacher": teacher, "labels": labels}
    options: dict[str, object] = {"modality": ",".join(modalities), "network": loaded.network}
    options |= {key: Path(path).name for key, path in paths.items() if path}
    if from_bag:
        options |= {"camera": camera or None, "labels-topic": labels_topic, "hold-back": hold_back}
    if teacher:
        options |= {"min-confidence": min_confidence, "min-brightness": min_brightness}
    of_base = base.card.provenance if base else Provenance()
    provenance = Provenance(
        network=loaded.network,
        backbone=loaded.backbone,
        dataset=name,
        credit=" ".join(filter(None, [credit, of_base.credit])) or None,
        origin=base.folder.resolve().name if base else None,
        labels=f"model-labelled by {Path(teacher).name}" if teacher else of_base.labels,
        command=_train_command(name, {**options, "set": changes, **flags, "out": out.name}),
    )
    request = TrainRequest(
        dataset, modalities, loaded, provenance, out, cast(Device, device.lower()), force, base
    )
    run = partial(train_expert, say=console.print, progress=progress_bar)
    if not from_bag:
        run(request, partial(_calibrated, f"{dataset}/val", None, (), None))
        return

    from seg_fusion_ros.training.bag_dataset import BagDataset, cameras_giving
    from seg_fusion_ros.training.distillation import TeacherThresholds

    request.check()
    robot = load_rig(rig or ("street" if "thermal" in modalities else "indoor"))
    cameras = cameras_giving(robot, modalities, names_in(camera))
    bag = BagDataset(
        dataset, robot, cameras, loaded.largest_size, hold_back, console.print, progress_bar
    )
    if teacher:
        with bag.taught(teacher, TeacherThresholds(min_confidence, min_brightness)) as (
            split,
            preview,
        ):
            run(replace(request, splits=[split], label_preview=preview), read_card)
        console.print(
            "It is uncalibrated, since a teacher's labels cannot judge its student. Next, "
            "seg-fusion extract picks frames to correct, for seg-fusion calibrate."
        )
    else:
        with bag.labelled(truth) as splits:
            calibrate = partial(_calibrated, dataset, robot, [c.name for c in cameras], truth)
            run(replace(request, splits=splits), calibrate)


def import_model(
    model: Annotated[str, typer.Argument(help="An ONNX file, or a Hugging Face name or folder.")],
    out: Annotated[Path, typer.Option(help="The expert folder to write.")],
    modality: Annotated[str, typer.Option(help="rgb, depth or thermal.")] = "rgb",
    sample: Annotated[
        Path | None, typer.Option(help="An image from your camera. Default: a simulated one.")
    ] = None,
    classes: Annotated[
        str | None, _model_option("Names between commas, or a file of them.")
    ] = None,
    size: Annotated[str | None, _model_option("WIDTHxHEIGHT of its input.")] = None,
    normalise: Annotated[
        str | None, _model_option("imagenet, unit (0 to 1), symmetric (-1 to 1) or raw (0 to 255).")
    ] = None,
    mean: Annotated[
        str | None, _model_option("One number or three, in the network's order.")
    ] = None,
    std: Annotated[str | None, _model_option("Likewise. For depth, both are in metres.")] = None,
    order: Annotated[str | None, _model_option("rgb or bgr.")] = None,
    window: Annotated[
        str | None, _model_option("For thermal: LOW,HIGH in counts, or auto.")
    ] = None,
    layout: Annotated[str | None, _model_option("nchw or nhwc.")] = None,
    output: Annotated[
        str | None, _model_option("logits, probabilities, or sigmoid-logits.")
    ] = None,
    output_name: Annotated[str | None, _model_option("The output that holds the scores.")] = None,
    revision: Annotated[str | None, typer.Option(help="A branch or commit on the hub.")] = None,
    credit: Annotated[str | None, typer.Option(help="Who made the model, for the card.")] = None,
    force: Force = False,
) -> None:
    """Make an expert folder from your own model, and show its labels for a sample image."""
    from seg_fusion_ros.importing.expert import OVERLAY_FILE, import_expert
    from seg_fusion_ros.importing.facts import format_fact, typed_facts
    from seg_fusion_ros.importing.model_files import locate

    flags = {"modality": modality, "classes": classes, "size": size, "normalise": normalise}
    flags |= {"mean": mean, "std": std, "order": order, "window": window, "layout": layout}
    facts = typed_facts(flags | {"output": output, "output_name": output_name})
    claim_outputs([out / name for name in (CARD_FILE, WEIGHTS_FILE, OVERLAY_FILE)], force)
    path, kind = locate(model, revision), facts.values["modality"]
    if sample is None:
        image = open_split(f"{SIMULATOR}/val", [kind], labelled=False).read(0).images[kind]
    else:
        image = read_image(sample, kind)
    origin = Path(model).resolve().name if Path(model).expanduser().exists() else model
    made = import_expert(path, model, facts, image, Provenance(origin=origin, credit=credit))
    made.store(out)

    for key, value in facts.values.items():
        console.print(
            f"{key.replace('_', ' '):>13}: {format_fact(value)}  (from {facts.origins[key]})"
        )
    shares = np.bincount(made.labels.ravel(), minlength=256)[: len(made.card.classes)]
    top = [k for k in np.argsort(-shares)[:5] if shares[k]]
    seen = ", ".join(f"{made.card.class_names[k]} {shares[k] / made.labels.size:.0%}" for k in top)
    console.print(
        f"Each image is stretched whole to that size. One took {1000 * made.took_s:.0f} ms on "
        f"one CPU thread.\nThe {'sample' if sample else 'simulated sample'} shows {seen}.\n"
        f"Wrote {out}. Check {out / OVERLAY_FILE}: wrong preprocessing shows there. "
        "Then name the folder as a model in a rig."
    )


def _train_command(dataset: str, options: Mapping[str, object]) -> str:
    """A list repeats its option, and None leaves it out."""
    words = ["seg-fusion", "train", dataset]
    for key, value in options.items():
        if isinstance(value, bool):
            words.append(f"--{key}" if value else f"--no-{key}")
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                words += [f"--{key}", str(item)]
    return shlex.join(words)


def _modalities(text: str | None, base: Card | None) -> list[Modality]:
    if base:
        modalities: list[Modality] = [spec.modality for spec in base.inputs]
        if text is not None and names_in(text.lower()) != modalities:
            raise SetupError(
                f"--modality: the expert of --from reads {','.join(modalities)}; leave it out"
            )
        return modalities
    if text is None:
        raise SetupError(f"give --modality: one of {', '.join(MODALITIES)}, or two different ones")
    names = names_in(text.lower())
    if not names or not set(names) <= set(MODALITIES) or len(set(names)) < len(names):
        raise SetupError(
            f"--modality: '{text}' is not one of {', '.join(MODALITIES)}, or two different ones"
        )
    return cast(list[Modality], names)


def _calibrated(
    source: str, rig: Rig | None, cameras: Sequence[str], labels: Path | str | None, folder: Path
) -> Card:
    """Hours of training must not be lost over frames that cannot calibrate."""
    from seg_fusion_ros.calibration.calibrator import calibrate_alone

    try:
        card = calibrate_alone(folder, source, progress_bar, rig, cameras, labels)
    except FileError as error:
        console.print(f"Not calibrated: {error}. Then run seg-fusion calibrate.")
        return read_card(folder)
    console.print(f"Calibrated on {source}.")
    return card
