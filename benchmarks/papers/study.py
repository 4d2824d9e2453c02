"""Trains, calibrates and scores the experts that a table needs, all in one folder."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.cli.calibrate import calibrate
from seg_fusion_ros.cli.models import train
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.evaluation.comparison import Comparison, EvaluationOptions
from seg_fusion_ros.evaluation.variants import variants
from seg_fusion_ros.experts.card import CARD_FILE, read_card
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.metrics import overlaps
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.recording.sources import open_split
from seg_fusion_ros.rig import ExpertEntry, Rig, RigFile, load_rig
from seg_fusion_ros.sensors.camera import CameraEntry
from seg_fusion_ros.sensors.health import Blindness
from seg_fusion_ros.training.output_dir import OutputDir
from seg_fusion_ros.training.recipe import load_recipe

Table = dict[str, dict[str, float]]
"""By row and column."""


@dataclass(frozen=True)
class Score:
    """As Blum et al. count: void is in no mean, yet a label on a void pixel is a false positive."""

    iou: dict[str, float]
    accuracy: dict[str, float]
    precision: dict[str, float]

    @staticmethod
    def of(counts: NDArray[np.int64], classes: Sequence[str]) -> "Score":
        hits, union, actual = overlaps(counts)
        kept = [k for k, name in enumerate(classes) if actual[k] and name != "void"]
        wholes = (union, actual, np.maximum(union - actual + hits, 1))
        return Score(*({classes[k]: 100 * hits[k] / whole[k] for k in kept} for whole in wholes))

    def means(self, *columns: str) -> dict[str, float]:
        by_class = {"mIoU": self.iou, "mAcc": self.accuracy, "AP": self.precision}
        return {column: float(np.mean(list(by_class[column].values()))) for column in columns}


@dataclass(frozen=True)
class Study:
    dataset: str
    out: Path
    changes: Sequence[str] = ()
    """To every recipe, as in `seg-fusion train --set`."""

    def expert(self, title: str, network: str, modality: str, changes: Sequence[str] = ()) -> Path:
        """One that was trained here before, in the same way, is kept. A killed run resumes."""
        folder = self.out / f"{Path(self.dataset).resolve().name}-{title}"
        changes, output = [*changes, *self.changes], OutputDir(folder)
        if not (folder / CARD_FILE).exists() or output.checkpoint.exists():
            train(self.dataset, folder, modality, network=network, changes=changes)
            return folder
        frames = len(open_split(f"{self.dataset}/train", [], labelled=True))
        found = (load_recipe(None, str(output.recipe)), read_card(folder).provenance.frames)
        if found != (load_recipe(network, None, changes), frames):
            raise FileError(f"{folder}: has another recipe or other data; choose another --out")
        console.print(f"Keeping {folder}.")
        return folder

    def rig(self, title: str, folders: Mapping[str, Path], calibrated: bool = True) -> Rig:
        """No image counts as blind in it, since the papers score every frame."""
        reads = {n: tuple(i.modality for i in read_card(f).inputs) for n, f in folders.items()}
        file = RigFile(
            cameras={
                m: CameraEntry(topic=f"/{m}/image_raw") for own in reads.values() for m in own
            },
            experts={
                name: ExpertEntry(
                    model=folder.name, cameras=reads[name], tolerate=get_args(Blindness)
                )
                for name, folder in folders.items()
            },
        )
        path = self.out / f"{Path(self.dataset).resolve().name}-{title}.yaml"
        write_yaml(path, file)
        if calibrated:
            calibrate(f"{self.dataset}/val", str(path), accept=True)  # Short runs are poor.
        return load_rig(path)

    def scores(
        self, rig: Rig, names: Sequence[str], faults: Sequence[str] = (), split: str = "test"
    ) -> dict[str, Score]:
        """Of these experts and methods, as `seg-fusion evaluate` replays them."""
        needed = {*names, *rig.expert_names, AUTO}
        chosen = [c for c in variants(rig, rig.expert_names) if c.name in needed]
        options = EvaluationOptions(chosen, parse_faults(faults, rig))
        with open_run(rig, f"{self.dataset}/{split}", progress=progress_bar) as run:
            cards = Comparison(run, options, io.StringIO()).cards
        return {name: Score.of(cards[name].counts, rig.class_names()) for name in names}

    def alone(self, folder: Path, faults: Sequence[str] = (), split: str = "test") -> Score:
        title = folder.name.removeprefix(f"{Path(self.dataset).resolve().name}-")
        rig = self.rig(title, {"alone": folder}, calibrated=False)
        return self.scores(rig, ["alone"], faults, split)["alone"]
