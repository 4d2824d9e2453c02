"""Calibrates an expert folder that is in no rig yet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from seg_fusion_ros.devices import spare_threads
from seg_fusion_ros.evaluation.calibration import Calibrator
from seg_fusion_ros.evaluation.run import open_run
from seg_fusion_ros.experts.card import Card, read_card
from seg_fusion_ros.progress import Progress
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.rig_file import ExpertEntry, RigFile
from seg_fusion_ros.sensors.camera import CameraEntry

_NAME = "new_expert"


def calibrate_alone(
    folder: Path,
    source: str,
    progress: Progress,
    rig: Rig | None = None,
    cameras: Sequence[str] = (),
    labels: Path | str | None = None,
) -> Card:
    """Its card with a calibration. A bag needs the rig and its cameras. Nothing is written."""
    card = read_card(folder)
    cameras = tuple(cameras or (spec.modality for spec in card.inputs))
    expert = {_NAME: ExpertEntry(model=str(folder), cameras=cameras, threads=spare_threads())}
    if rig is None:
        entries = {name: CameraEntry(topic=f"/{name}/image") for name in cameras}
        rig = Rig(folder / "rig.yaml", RigFile(cameras=entries, experts=expert))
    else:
        reference = rig.without_models([], card.classes).file.experts
        rig = replace(rig.with_experts({**reference, **expert}, card.classes), reads_joint=False)
    with open_run(rig, source, [_NAME], labels, progress, labelled_only=True) as run:
        run.require_fresh_labels()
        return Calibrator(run).fit(run.survey.labelled).cards[_NAME]
