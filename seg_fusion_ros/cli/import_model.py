"""seg-fusion import-model"""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from seg_fusion_ros.cli.options import Force
from seg_fusion_ros.cli.terminal import console
from seg_fusion_ros.datasets.images import read_image
from seg_fusion_ros.experts.card import CARD_FILE, WEIGHTS_FILE, Provenance
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.recording.sources import SIMULATOR, open_split


def _fact(meaning: str) -> Any:
    return typer.Option(help=meaning, rich_help_panel="Where the model's files do not tell")


def import_model(
    model: Annotated[str, typer.Argument(help="An ONNX file, or a Hugging Face name or folder.")],
    out: Annotated[Path, typer.Option(help="The expert folder to write.")],
    modality: Annotated[str, typer.Option(help="rgb, depth or thermal.")] = "rgb",
    sample: Annotated[
        Path | None, typer.Option(help="An image from your camera. Default: a simulated one.")
    ] = None,
    classes: Annotated[str | None, _fact("Names between commas, or a file of them.")] = None,
    size: Annotated[str | None, _fact("WIDTHxHEIGHT of its input.")] = None,
    normalise: Annotated[
        str | None, _fact("imagenet, unit (0 to 1), symmetric (-1 to 1) or raw (0 to 255).")
    ] = None,
    mean: Annotated[str | None, _fact("One number or three, in the network's order.")] = None,
    std: Annotated[str | None, _fact("Likewise. For depth, both are in metres.")] = None,
    order: Annotated[str | None, _fact("rgb or bgr.")] = None,
    window: Annotated[str | None, _fact("For thermal: LOW,HIGH in counts, or auto.")] = None,
    layout: Annotated[str | None, _fact("nchw or nhwc.")] = None,
    output: Annotated[str | None, _fact("logits, probabilities, or sigmoid-logits.")] = None,
    output_name: Annotated[str | None, _fact("The output that holds the scores.")] = None,
    revision: Annotated[str | None, typer.Option(help="A branch or commit on the hub.")] = None,
    credit: Annotated[str | None, typer.Option(help="Who made the model, for the card.")] = None,
    force: Force = False,
) -> None:
    """Make an expert folder from your own model, and show its answer for a sample image."""
    from seg_fusion_ros.importing.expert import OVERLAY_FILE, import_expert  # Imports ONNX.
    from seg_fusion_ros.importing.facts import shown
    from seg_fusion_ros.importing.flags import typed_facts
    from seg_fusion_ros.importing.locating import locate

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
        console.print(f"{key.replace('_', ' '):>13}: {shown(value)}  (from {facts.origins[key]})")
    shares = np.bincount(made.labels.ravel(), minlength=256)[: len(made.card.classes)]
    top = [k for k in np.argsort(-shares)[:5] if shares[k]]
    seen = ", ".join(f"{made.card.class_names[k]} {shares[k] / made.labels.size:.0%}" for k in top)
    console.print(
        f"Each image is stretched whole to that size. One took {1000 * made.took_s:.0f} ms on "
        f"one CPU thread.\nThe {'sample' if sample else 'simulated sample'} shows {seen}.\n"
        f"Wrote {out}. Check {out / OVERLAY_FILE}: wrong preprocessing shows there. "
        "Then name the folder as a model in a rig."
    )
