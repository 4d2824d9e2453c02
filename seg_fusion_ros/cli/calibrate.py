"""seg-fusion calibrate"""

from pathlib import Path
from typing import Annotated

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
from seg_fusion_ros.data.recording import loss_notes
from seg_fusion_ros.data.sources import is_bag, modalities_in, refuse_writing_into_a_bag
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.files import typed_path
from seg_fusion_ros.fusion.joint import SubsetFit
from seg_fusion_ros.metrics import mean_iou
from seg_fusion_ros.rig import Rig, load_rig
from seg_fusion_ros.sensors.health import PictureLimits
from seg_fusion_ros.writing import claim_outputs


def calibrate(
    source: Annotated[str, typer.Argument(help="A bag, a data set split folder, or sim/val.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    labels: LabelsFolder = None,
    labels_topic: LabelsTopic = None,
    experts: Annotated[
        str, typer.Option(help="Separated by commas. Default: all; for a split, all that it has.")
    ] = "",
    out: Annotated[
        Path | None, typer.Option(help="Write a calibrated copy of the rig to this folder.")
    ] = None,
    force: Force = False,
) -> None:
    """Fit the experts' statistics, alone and together, and choose each subset's method."""
    from seg_fusion_ros.evaluation import destination  # Imports SciPy and ONNX Runtime.
    from seg_fusion_ros.evaluation.calibration import Calibrator
    from seg_fusion_ros.evaluation.run import open_run

    loaded = load_rig(rig)
    names = loaded.in_order(names_in(experts) or _experts_with_frames(loaded, source))
    folders = [loaded.folder_of(name) for name in names]
    if out is None and any(map(destination.is_shipped, [loaded.path, *folders])):
        out = Path(f"{loaded.path.stem}-calibrated")
    everyones = [
        (loaded.path.parent / typed_path(e.model)).resolve() for e in loaded.file.experts.values()
    ]
    if out is None and any(everyones.count(folder.resolve()) > 1 for folder in folders):
        raise SetupError("two experts share one model folder; pass --out to give each its own card")
    target = destination.Destination(loaded, out)
    refuse_writing_into_a_bag(out or loaded.joint_path, source)
    claim_outputs(target.new_files(), force)

    origin = labels_origin(labels, labels_topic)
    with open_run(loaded, source, names, origin, progress_bar, labelled_only=True) as run:
        run.require_fresh_labels()
        calibrated = Calibrator(run).fit(run.survey.labelled)
    for line in (*loss_notes(run.recording), *run.survey.notes):
        console.print(line)
    for name, card in calibrated.cards.items():
        _describe(name, card, len(run.survey.labelled))
    for fit in calibrated.joint.subsets if calibrated.joint else ():
        _describe_choice(fit)
    target.store(calibrated)
    if others := [name for name in loaded.expert_names if name not in names]:
        console.print(
            f"Any joint fit of {', '.join(names)} with {', '.join(others)} is dropped, "
            "so fusing them rests on their cards. Calibrate them together to get one."
        )
    if out is None:
        console.print(
            f"Updated the cards and {loaded.joint_path}. "
            f"The old files end in {destination.PREVIOUS_SUFFIX}."
        )
    else:
        console.print(f"Wrote a calibrated copy of the rig: {out / destination.RIG_FILE}")


def _experts_with_frames(rig: Rig, source: str) -> list[str]:
    """None means all: opening the source then names what is missing."""
    present = [] if is_bag(source) else modalities_in(source)
    names = [
        name
        for name in rig.expert_names
        if all(camera.modality in present for camera in rig.cameras_of(name))
    ]
    for name in rig.expert_names:
        if names and name not in names:
            console.print(f"{name}: left as it is; the source has no frames of its camera")
    return names


def _describe(name: str, card: Card, labelled: int) -> None:
    made = card.calibration
    assert made is not None
    console.print(
        f"{name}: {made.frames} frames, mIoU {mean_iou(np.array(made.confusion)):.1f}, "
        f"beta {made.dirichlet.beta:g}, delta {made.dirichlet.delta:g}"
    )
    if made.frames < labelled:
        console.print(
            f"{name}: blind or silent in {labelled - made.frames} more, which are left out"
        )
    if scarce := card.scarce_classes():
        console.print(f"{name}: few labelled pixels of {scarce}; add frames with them")
    limits = (pair for own in made.picture_limits for pair in own)
    if loose := [f"{k} {v:g}" for k, v in limits if v != getattr(PictureLimits(), k)]:
        console.print(
            f"{name}: its pictures are near blind, so limits are loosened: {', '.join(loose)}"
        )


def _describe_choice(fit: SubsetFit) -> None:
    scores = ", ".join(f"{title} {miou:.1f}" for title, miou in fit.cross_validated_miou.items())
    basis = f"cross-validated mIoU: {scores}" if scores else "one frame cannot be cross-validated"
    console.print(
        f"auto with {'+'.join(fit.experts)}: {fit.auto.title(len(fit.experts))} ({basis})"
    )
