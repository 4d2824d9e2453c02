"""seg-fusion calibrate and restore"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.calibration.store import Destination, History, is_shipped
from seg_fusion_ros.cli.options import (
    RIG_HELP,
    Force,
    LabelsFolder,
    LabelsTopic,
    labels_origin,
    names_in,
)
from seg_fusion_ros.cli.terminal import console, print_table, progress_bar
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import CARD_FILE, Card
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.methods.params import SubsetFit
from seg_fusion_ros.recording.sources import is_bag, modalities_in, refuse_writing_into_a_bag
from seg_fusion_ros.rig import Rig, load_rig
from seg_fusion_ros.sensors.health import ImageLimits

_WORSE_MIOU = 8.0  # Good fits on five frames have been up to 5 points below.
_PREVIOUS = "previous"
_PREVIOUS_SUFFIX = ".previous.yaml"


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
    accept: Annotated[
        bool, typer.Option("--accept", help="Store a fit that would be refused as implausible.")
    ] = False,
) -> None:
    """Fit the experts' statistics, alone and together, and choose each subset's method."""
    from seg_fusion_ros.calibration.calibrator import Calibrated, Calibrator
    from seg_fusion_ros.recording.run import open_run

    loaded = _without_unreadable_calibration(load_rig(rig))
    names = loaded.in_order(names_in(experts) or _experts_with_frames(loaded, source))
    folders = [loaded.folder_of(name) for name in names]
    if out is None and any(map(is_shipped, [loaded.path, *folders])):
        out = Path(f"{loaded.path.stem}-calibrated")
    target = Destination(loaded, out)
    refuse_writing_into_a_bag(out or loaded.joint_path, source)
    claim_outputs(target.new_files(), force)
    claim_outputs([target.history.path], force=True)

    def refuse(doubt: str) -> None:
        if doubt and not accept:
            raise FileError(f"{source}: {doubt}. Nothing was written; --accept overrules this")
        if doubt:
            console.print(f"Accepted in spite of this: {doubt}.")

    origin = labels_origin(labels, labels_topic)
    with open_run(loaded, source, names, origin, progress_bar, labelled_only=True) as run:
        run.require_fresh_labels()
        calibrator, moments = Calibrator(run), run.index.labelled
        for line in run.notes:
            console.print(line)
        refuse(calibrator.doubt(moments))
        calibrated = calibrator.fit(moments)
        before = Calibrated({n: one.card for n, one in run.experts.items()}, _usable_joint(loaded))
        figures = calibrator.figures(moments, before, calibrated)
    for name, card in calibrated.cards.items():
        _describe(name, card, len(moments))
    fits = {fit.experts: fit for fit in calibrated.joint.subsets}
    for subset, (title, miou, miou_before) in figures.items():
        console.print(
            f"auto with {'+'.join(subset)}: {title}, {miou:.1f} mIoU on these frames, and "
            f"{miou_before:.1f} before{_basis(fits.get(subset))}"
        )
    if (everyone := figures[tuple(names)]).miou < everyone.miou_before - _WORSE_MIOU:
        refuse(
            f"even on its own frames, the new fit scores {everyone.miou:.1f} mIoU and the present "
            f"one {everyone.miou_before:.1f}: {len(moments)} frames are too few to replace it, or "
            "their masks are still the model's own; label more, and correct every class in them"
        )
    replaces = target.history.path.exists()
    target.store(calibrated.joint)
    if others := [name for name in loaded.expert_names if name not in names]:
        console.print(
            f"Any joint fit of {', '.join(names)} with {', '.join(others)} is dropped, "
            "so they are fused by their separate calibrations. Calibrate them together to get one."
        )
    if out is None:
        console.print(f"Updated {loaded.joint_path}.")
    else:
        console.print(f"Wrote a calibrated copy of the rig: {target.rig_path}")
    if out is None or replaces:
        console.print(f"To undo it: seg-fusion restore --rig {target.rig_path}")


def _without_unreadable_calibration(rig: Rig) -> Rig:
    """A file that cannot be used is what calibrating fixes."""
    try:
        rig.own_joint()
    except FileError as error:
        console.print(f"The present calibration is not used: {error}")
        return replace(rig, reads_joint=False)
    return rig


def _usable_joint(rig: Rig) -> JointCalibration | None:
    with suppress(FileError):
        return rig.joint_calibration()
    return None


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
    fit = made.dirichlet
    console.print(
        f"{name}: {made.frames} frames; Dirichlet regularisation: "
        f"beta {fit.beta:g}, delta {fit.delta:g}"
    )
    if made.frames < labelled:
        console.print(
            f"{name}: blind or silent in {labelled - made.frames} more, which are left out"
        )
    if scarce := card.scarce_classes():
        console.print(f"{name}: few labelled pixels of {scarce}; add frames with them")
    limits = (pair for own in made.picture_limits for pair in own)
    if loose := [f"{k} {v:g}" for k, v in limits if v != getattr(ImageLimits(), k)]:
        console.print(
            f"{name}: its images are near blind, so limits are loosened: {', '.join(loose)}"
        )


def _basis(fit: SubsetFit | None) -> str:
    if not (fit and fit.cross_validated_miou):
        return ""
    scores = ", ".join(f"{title} {miou:.1f}" for title, miou in fit.cross_validated_miou.items())
    return f"\n  cross-validated mIoU, on the pixels that all of them see: {scores}"


def restore(
    rig: Annotated[str, typer.Option(help="A rig file.")],
    which: Annotated[
        str, typer.Argument(help="A name from --list. Default: the one before the present one.")
    ] = "",
    only_list: Annotated[
        bool, typer.Option("--list", help="Show the earlier calibrations, and change nothing.")
    ] = False,
) -> None:
    """Bring back an earlier calibration of a rig. The present one is kept too."""
    loaded = load_rig(rig)
    history = History(loaded.joint_path)
    entries = {str(number): path for number, path in history.entries().items()}
    names = [_PREVIOUS] * bool(_previous_files(loaded)) + list(entries)
    if not names:
        raise FileError(f"{loaded.path}: has no earlier calibration")

    def read(name: str) -> JointCalibration | None:
        if name == _PREVIOUS:
            return _from_previous_files(loaded)
        return read_yaml(entries[name], JointCalibration) if entries[name].stat().st_size else None

    in_use = [name for name, path in entries.items() if path.read_bytes() == history.present()]
    if only_list:
        rows = []
        for name in names:
            try:
                rows.append([name, _title(read(name)) + " (in use)" * (name in in_use)])
            except FileError:
                rows.append([name, "an unreadable file"])
        print_table(["Name", "Calibration"], rows)
        return
    earlier = names[: names.index(in_use[0])] if in_use else names
    if not (which or earlier):
        raise FileError(f"{loaded.path}: has no earlier calibration; --list shows the later ones")
    if (name := which.lower() or earlier[-1]) not in names:
        raise SetupError(f"{loaded.path}: has no calibration '{which}'; give {', '.join(names)}")
    history.install(joint := read(name), going_back=True)
    console.print(f"Restored {name}: {_title(joint)}. What it replaced is in {history.folder}.")


def _title(joint: JointCalibration | None) -> str:
    if joint is None or not (joint.subsets or any(joint.experts.values())):
        return "no calibration file, so the models' own calibration"
    return f"{', '.join(joint.weights_sha256)} on {joint.frames} frames of {joint.source}"


def _previous_files(rig: Rig) -> dict[str | None, Path]:
    """What release 0.1 kept when it calibrated: each card by its expert, and the joint file."""
    paths: dict[str | None, Path] = {None: rig.joint_path}
    paths |= {name: rig.folder_of(name) / CARD_FILE for name in rig.expert_names}
    previous = {key: path.with_suffix(_PREVIOUS_SUFFIX) for key, path in paths.items()}
    return {key: path for key, path in previous.items() if path.is_file()}


def _from_previous_files(rig: Rig) -> JointCalibration:
    """As one file, so that the cards stay as they are for other rigs."""
    files = _previous_files(rig)
    joint = read_yaml(files[None], JointCalibration) if None in files else None
    experts, hashes = {}, dict(joint.weights_sha256) if joint else {}
    for name, path in files.items():
        if name is not None:
            experts[name] = made = read_yaml(path, Card).calibration
            digest = made.weights_sha256 if made else rig.mapped_card_of(name).digest
            if hashes.setdefault(name, digest) != digest:
                del experts[name]  # It was made for another rig that shares the model.
    made = next(filter(None, experts.values()), None)
    joint = joint or JointCalibration(
        version=2,
        source=made.source if made else "",
        frames=made.frames if made else 1,
        classes=rig.class_names(),
        weights_sha256={},
        subsets=(),
    )
    return joint.model_copy(update={"weights_sha256": hashes, "experts": experts})
