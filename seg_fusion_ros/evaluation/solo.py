"""Calibrates an expert folder that is in no rig yet."""

import os
from pathlib import Path

from seg_fusion_ros.evaluation.calibration import Evidence
from seg_fusion_ros.evaluation.run import open_run
from seg_fusion_ros.experts.card import Card, read_card
from seg_fusion_ros.progress import Progress
from seg_fusion_ros.rig import ExpertEntry, Rig, RigFile
from seg_fusion_ros.sensors.camera import CameraEntry

_NAME = "expert"


def calibrate_alone(folder: Path, split: str, progress: Progress) -> Card:
    """Its card with a calibration. Nothing is written."""
    modalities = tuple(spec.modality for spec in read_card(folder).inputs)
    threads = min(len(os.sched_getaffinity(0)), 8)
    file = RigFile(
        cameras={name: CameraEntry(topic=f"/{name}/image") for name in modalities},
        experts={_NAME: ExpertEntry(model=".", cameras=modalities, threads=threads)},
    )
    with open_run(
        Rig(folder / "rig.yaml", file), split, progress=progress, labelled_only=True
    ) as run:
        return Evidence(run).fit(run.survey.labelled).cards[_NAME]
