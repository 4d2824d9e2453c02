"""seg-fusion train"""

import shlex
from functools import partial
from pathlib import Path
from typing import Annotated, get_args

import typer

from seg_fusion_ros.cli.options import Force, names_in
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.devices import Device
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import Card, Provenance, read_card
from seg_fusion_ros.sensors.picture import MODALITIES, Modality

_FROM_RECIPE = "Default: the recipe's."


def train(
    dataset: Annotated[
        str, typer.Argument(help="A data set of ours, MFNet, Cityscapes, SYNTHIA, or sim.")
    ],
    modality: Annotated[str, typer.Option(help="rgb, depth or thermal, or two: rgb,thermal.")],
    out: Annotated[Path, typer.Option(help="The expert folder to write.")],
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
    modalities = _modalities(modality)
    if not (chosen := next((d for d in get_args(Device) if d == device.lower()), None)):
        raise SetupError(f"--device: '{device}' is not one of {', '.join(get_args(Device))}")
    try:
        from seg_fusion_ros.training.expert import Order, Terminal, train_expert
        from seg_fusion_ros.training.recipe import load_recipe
    except ImportError as error:
        raise SetupError(f"training needs the torch extra ({error}); install it") from error

    flags = {"steps": steps, "batch": batch, "size": size, "seed": seed}
    flags |= {"backbone": backbone, "pretrained": pretrained}
    given = {key: value for key, value in flags.items() if value is not None}
    loaded = load_recipe(network, recipe, changes or [], given)

    name = Path(dataset).resolve().name  # Cards travel, so they hold no local path.
    command = ["seg-fusion", "train", name, "--modality", ",".join(modalities)]
    command += ["--network", loaded.network, *(["--recipe", Path(recipe).name] if recipe else [])]
    command += [word for change in changes or [] for word in ("--set", change)]
    for key, value in given.items():
        flag = f"--no-{key}" if value is False else f"--{key}"
        command += [flag] if isinstance(value, bool) else [flag, str(value)]
    provenance = Provenance(
        network=loaded.network,
        backbone=loaded.backbone,
        dataset=name,
        credit=credit,
        command=shlex.join([*command, "--out", out.name]),
    )
    order = Order(dataset, modalities, loaded, provenance, out, chosen, force)
    train_expert(
        order, partial(_calibrated, f"{dataset}/val"), Terminal(console.print, progress_bar)
    )


def _modalities(text: str) -> list[Modality]:
    names = names_in(text.lower())
    if not names or not set(names) <= set(MODALITIES) or len(set(names)) < len(names):
        raise SetupError(
            f"--modality: '{text}' is not one of {', '.join(MODALITIES)}, or two different ones"
        )
    return [MODALITIES[MODALITIES.index(name)] for name in names]


def _calibrated(source: str, folder: Path) -> Card:
    """Hours of training must not be lost over frames that cannot calibrate."""
    from seg_fusion_ros.evaluation.solo import calibrate_alone  # Imports SciPy and ONNX Runtime.

    try:
        card = calibrate_alone(folder, source, progress_bar)
    except FileError as error:
        console.print(f"Not calibrated: {error}. Then run seg-fusion calibrate.")
        return read_card(folder)
    console.print(f"Calibrated on {source}.")
    return card
