"""seg-fusion train"""

import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.cli.options import Force
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import CARD_FILE, WEIGHTS_FILE, Provenance
from seg_fusion_ros.files import claim_outputs
from seg_fusion_ros.sensors.picture import MODALITIES, Size


def train(
    dataset: Annotated[str, typer.Argument(help="A data set folder with train and val, or sim.")],
    modality: Annotated[str, typer.Option(help="rgb, depth or thermal.")],
    out: Annotated[Path, typer.Option(help="The expert folder to write.")],
    network: Annotated[str, typer.Option(help="The architecture.")] = "light",
    steps: Annotated[int, typer.Option(min=1, help="Batches of eight frames.")] = 2000,
    backbone: Annotated[str, typer.Option(help="A timm model.")] = "mobilenetv3_large_100.ra_in1k",
    pretrained: Annotated[bool, typer.Option(help="Start from the backbone's weights.")] = True,
    size: Annotated[str, typer.Option(help="The network's input, WIDTHxHEIGHT.")] = "256x192",
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="For weights and augmentation.")] = 0,
    credit: Annotated[str | None, typer.Option(help="Who made the data, for the card.")] = None,
    force: Force = False,
) -> None:
    """Train an expert for one camera, and export it as ONNX with a card."""
    chosen = next((known for known in MODALITIES if known == modality.lower()), None)
    if chosen is None:
        raise SetupError(f"--modality: '{modality}' is not one of {', '.join(MODALITIES)}")
    input_size = _parse_size(size)
    claim_outputs([out / CARD_FILE, out / WEIGHTS_FILE], force)
    try:
        from seg_fusion_ros.training.recipe import Recipe, train_expert
        from seg_fusion_ros.training.trainer import Progress
    except ImportError as error:
        raise SetupError(f"training needs the torch extra ({error}); install it") from error

    name = Path(dataset).resolve().name  # Cards travel, so they hold no local path.
    command = ["seg-fusion", "train", name, "--modality", chosen, "--network", network]
    command += ["--backbone", backbone, *([] if pretrained else ["--no-pretrained"])]
    command += ["--size", size, "--steps", str(steps), "--seed", str(seed), "--out", out.name]
    provenance = Provenance(
        network=network, backbone=backbone, dataset=name, credit=credit, command=shlex.join(command)
    )
    recipe = Recipe(chosen, network, backbone, pretrained, input_size, steps, seed)
    with progress_bar("training", steps) as advance:

        def report(progress: Progress) -> None:
            advance()
            if progress.val_miou is not None:
                scores = f"loss {progress.loss:.2f}, val mIoU {progress.val_miou:.1f}"
                console.print(f"step {progress.step}: {scores}")

        train_expert(dataset, recipe, provenance, out, report)
    console.print(f"Wrote {out}. Name it as a model in a rig, then run seg-fusion calibrate.")


def _parse_size(text: str) -> Size:
    match = re.fullmatch(r"([0-9]{2,4})x([0-9]{2,4})", text.lower())
    if match is None or not all(32 <= int(side) <= 2048 for side in match.groups()):
        raise SetupError(f"--size: '{text}' is not WIDTHxHEIGHT with sides of 32 to 2048")
    return int(match[1]), int(match[2])
