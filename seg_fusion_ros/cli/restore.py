"""seg-fusion restore"""

from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.calibration.store import History
from seg_fusion_ros.cli.terminal import console, print_table
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import CARD_FILE, Card
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.rig import Rig, load_rig

_PREVIOUS = "previous"
_PREVIOUS_SUFFIX = ".previous.yaml"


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
        return "none of the rig's own"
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
