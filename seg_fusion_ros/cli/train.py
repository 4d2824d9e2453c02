"""seg-fusion train"""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, get_args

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
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import Card, Provenance, read_card
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.host import Device
from seg_fusion_ros.recording.sources import (
    is_bag,
    is_simulated,
    refuse_an_export,
    refuse_writing_into_a_bag,
)
from seg_fusion_ros.rig import Rig, find_model, load_rig
from seg_fusion_ros.sensors.image import MODALITIES, Modality

_FROM_RECIPE = "Default: the recipe's."


def _for_a_bag(meaning: str, **limits: Any) -> Any:
    return typer.Option(help=meaning, rich_help_panel="From a bag", **limits)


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
    rig: Annotated[str | None, _for_a_bag(RIG_HELP)] = None,
    camera: Annotated[str, _for_a_bag("The rig's camera, if several have the modality.")] = "",
    labels: LabelsFolder = None,
    labels_topic: LabelsTopic = None,
    teacher: Annotated[
        str | None, _for_a_bag("Learn from this expert: of the rig, a folder or a shipped one.")
    ] = None,
    min_confidence: Annotated[float, _for_a_bag("Of the teacher, 0 to 1.", min=0, max=1)] = 0.8,
    min_brightness: Annotated[
        float, _for_a_bag("Mean grey level of a frame that RGB may teach.", min=0, max=255)
    ] = 50,
    hold_back: Annotated[
        float, _for_a_bag("The share of the frames kept for calibrating.", min=0, max=0.9)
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
    origin, from_bag = labels_origin(labels, labels_topic), is_bag(dataset) or bool(teacher)
    refuse_an_export(dataset)
    refuse_writing_into_a_bag(out, dataset)
    if teacher and origin:
        raise SetupError(
            "give --teacher or labels, not both; then fine-tune the student with --from"
        )
    if (
        not is_simulated(dataset)
        and not typed_path(dataset).exists()
        and (rig or teacher or origin)
    ):
        raise FileError(f"{dataset}: no such bag; check the path")
    if not from_bag and (rig or camera or origin):
        raise SetupError(f"{dataset}: is no bag, which --rig, --camera and --labels are for")
    if not (chosen := next((d for d in get_args(Device) if d == device.lower()), None)):
        raise SetupError(f"--device: '{device}' is not one of {', '.join(get_args(Device))}")
    try:
        from seg_fusion_ros.training.expert import Order, Terminal, accepted, train_expert
        from seg_fusion_ros.training.inheritance import Parent
        from seg_fusion_ros.training.recipe import load_recipe
    except ImportError as error:
        raise SetupError(f"training needs the torch extra ({error}); install it") from error

    parent = Parent.at(find_model(start, Path.cwd())) if start else None
    modalities = _modalities(modality, parent.card if parent else None)
    flags = {"steps": steps, "batch": batch, "size": size, "seed": seed}
    flags |= {"backbone": backbone, "pretrained": pretrained}
    given = {key: value for key, value in flags.items() if value is not None}
    loaded = load_recipe(
        network, recipe, changes or [], given, parent.recipe_layer() if parent else None
    )

    name = Path(dataset).resolve().name  # Cards travel, so they hold no local path.
    command = ["seg-fusion", "train", name, "--modality", ",".join(modalities)]
    command += ["--network", loaded.network, *(["--recipe", Path(recipe).name] if recipe else [])]
    named = {"from": start, "rig": rig, "teacher": teacher, "labels": labels}
    command += [w for key, one in named.items() if one for w in (f"--{key}", Path(one).name)]
    if from_bag:
        used = {"camera": camera, "labels-topic": labels_topic, "hold-back": hold_back}
        if teacher:
            used |= {"min-confidence": min_confidence, "min-brightness": min_brightness}
        command += [
            w for k, one in used.items() if one not in (None, "") for w in (f"--{k}", str(one))
        ]
    command += [word for change in changes or [] for word in ("--set", change)]
    for key, value in given.items():
        flag = f"--no-{key}" if value is False else f"--{key}"
        command += [flag] if isinstance(value, bool) else [flag, str(value)]
    inherited = parent.card.provenance if parent else Provenance()
    provenance = Provenance(
        network=loaded.network,
        backbone=loaded.backbone,
        dataset=name,
        credit=" ".join(filter(None, [credit, inherited.credit])) or None,
        origin=parent.folder.resolve().name if parent else None,
        labels=f"model-labelled by {Path(teacher).name}" if teacher else inherited.labels,
        command=shlex.join([*command, "--out", out.name]),
    )
    order = Order(dataset, modalities, loaded, provenance, out, chosen, force, parent)
    terminal = Terminal(console.print, progress_bar)
    if not from_bag:
        train_expert(order, partial(_calibrated, f"{dataset}/val", None, (), None), terminal)
        return

    from seg_fusion_ros.training.bag_dataset import (  # Imports ONNX Runtime.
        BagDataset,
        cameras_giving,
    )
    from seg_fusion_ros.training.distillation import Standards

    accepted(order)
    robot = load_rig(rig or ("street" if "thermal" in modalities else "indoor"))
    cameras = cameras_giving(robot, modalities, names_in(camera))
    course = BagDataset(
        dataset, robot, cameras, loaded.largest_size, hold_back, console.print, progress_bar
    )
    if teacher:
        with course.taught(teacher, Standards(min_confidence, min_brightness)) as (split, sheet):
            train_expert(replace(order, splits=[split], sheet=sheet), read_card, terminal)
        console.print(
            "It is uncalibrated, since a teacher's labels cannot judge its student. Next, "
            "seg-fusion extract picks frames to correct, for seg-fusion calibrate."
        )
    else:
        with course.labelled(origin) as splits:
            calibrated = partial(_calibrated, dataset, robot, [c.name for c in cameras], origin)
            train_expert(replace(order, splits=splits), calibrated, terminal)


def _modalities(text: str | None, parent: Card | None) -> list[Modality]:
    inherited: list[Modality] = [spec.modality for spec in parent.inputs] if parent else []
    if text is None and not inherited:
        raise SetupError(f"give --modality: one of {', '.join(MODALITIES)}, or two different ones")
    names = list(map(str, inherited)) if text is None else names_in(text.lower())
    if inherited and names != inherited:
        raise SetupError(
            f"--modality: the expert of --from reads {','.join(inherited)}; leave it out"
        )
    if not names or not set(names) <= set(MODALITIES) or len(set(names)) < len(names):
        raise SetupError(
            f"--modality: '{text}' is not one of {', '.join(MODALITIES)}, or two different ones"
        )
    return [MODALITIES[MODALITIES.index(name)] for name in names]


def _calibrated(
    source: str, rig: Rig | None, cameras: Sequence[str], labels: Path | str | None, folder: Path
) -> Card:
    """Hours of training must not be lost over frames that cannot calibrate."""
    from seg_fusion_ros.calibration.calibrator import (
        calibrate_alone,  # Imports SciPy and ONNX Runtime.
    )

    try:
        card = calibrate_alone(folder, source, progress_bar, rig, cameras, labels)
    except FileError as error:
        console.print(f"Not calibrated: {error}. Then run seg-fusion calibrate.")
        return read_card(folder)
    console.print(f"Calibrated on {source}.")
    return card
