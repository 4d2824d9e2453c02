"""seg-fusion calibrate"""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from seg_fusion_ros.cli.terminal import RIG_HELP, Force, console, progress_bar
from seg_fusion_ros.data.sources import modalities_in, open_split
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.files import claim_outputs
from seg_fusion_ros.metrics import mean_iou
from seg_fusion_ros.rig import Rig, load_rig

_FEW_PIXELS = 1000


def calibrate(
    source: Annotated[str, typer.Argument(help="A labelled data set split folder, or sim/val.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    experts: Annotated[
        str, typer.Option(help="Separated by commas. Default: all that the source has frames for.")
    ] = "",
    out: Annotated[
        Path | None, typer.Option(help="Write a calibrated copy of the rig to this folder.")
    ] = None,
    force: Force = False,
) -> None:
    """Fit each expert's confusion counts and Dirichlet parameters, and store them in its card."""
    from seg_fusion_ros.evaluation import calibration  # Imports SciPy and ONNX Runtime.

    loaded = load_rig(rig)
    names = experts.replace(",", " ").split() or _experts_with_frames(loaded, source)
    folders = [loaded.folder_of(name) for name in names]
    if out is None and any(map(calibration.is_shipped, [loaded.path, *folders])):
        out = Path(f"{loaded.path.stem}-calibrated")
    if out is None and len({folder.resolve() for folder in folders}) < len(folders):
        raise SetupError("two experts share one model folder; pass --out to give each its own card")
    destination = calibration.Destination(loaded, out)
    claim_outputs(destination.new_files(), force)

    splits = {name: open_split(source, [loaded.camera_of(name).modality], True) for name in names}
    cards = {}
    for name, split in splits.items():
        with progress_bar(name, len(split)) as advance:
            cards[name] = calibration.calibrated_card(loaded, name, split, advance)
        _describe(name, cards[name])
    destination.store(cards)
    if out is None:
        console.print(f"Updated the cards. The old ones are {calibration.PREVIOUS_CARD_FILE}.")
    else:
        console.print(f"Wrote a calibrated copy of the rig: {out / calibration.RIG_FILE}")


def _experts_with_frames(rig: Rig, source: str) -> list[str]:
    present = modalities_in(source)
    names = [name for name in rig.expert_names if rig.camera_of(name).modality in present]
    for name in rig.expert_names:
        if names and name not in names:
            console.print(f"{name}: left as it is; the source has no frames of its camera")
    return names or rig.expert_names  # With none, opening the split names what is missing.


def _describe(name: str, card: Card) -> None:
    assert card.calibration is not None
    counts, dirichlet = np.array(card.calibration.confusion), card.calibration.dirichlet
    console.print(
        f"{name}: {card.calibration.frames} frames, mIoU {mean_iou(counts):.1f}, "
        f"beta {dirichlet.beta:g}, delta {dirichlet.delta:g}"
    )
    pixels = zip(card.class_names, counts.sum(axis=1), strict=True)
    if scarce := [f"{label} ({count})" for label, count in pixels if count < _FEW_PIXELS]:
        console.print(f"{name}: few labelled pixels of {', '.join(scarce)}; add frames with them")
