"""Calibrates a rig's experts from labelled frames, and stores the result."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from seg_fusion_ros.data.split import Split, label_table
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import CARD_FILE, Card
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.files import replacing, write_yaml
from seg_fusion_ros.fusion.fitting import CalibrationFit
from seg_fusion_ros.resources import models_folder, rigs_folder
from seg_fusion_ros.rig import Rig

RIG_FILE = "rig.yaml"
PREVIOUS_CARD_FILE = "card.previous.yaml"


def calibrated_card(rig: Rig, name: str, split: Split, advance: Callable[[], None]) -> Card:
    """Runs the expert's live pipeline, so that the fit sees the encoding that fusion will see."""
    card = rig.card_of(name)
    truth_ids = label_table(split.name, split.classes, card.classes, f"the expert '{name}'")
    expert = Expert(rig.folder_of(name), card, rig.device_of(name), rig.file.experts[name].threads)
    fit = CalibrationFit(len(card.classes))
    for index in range(len(split)):
        sample = split.read(index)
        assert sample.labels is not None, "the split was opened for its labelled frames"
        tensor = expert.infer([sample.pictures[spec.modality] for spec in card.inputs])
        fit.add(tensor, truth_ids.take(sample.labels))
        advance()
    if not fit.counts.any():
        raise FileError(
            f"{split.name}: no labelled pixel has evidence from '{name}'; "
            "check ignore_label, and that depth is in millimetres"
        )
    return card.model_copy(update={"calibration": fit.calibration(card.weights.sha256, split.name)})


def is_shipped(path: Path) -> bool:
    """Whether a rig or a model belongs to the installation, which calibration never changes."""
    return any(
        spelling.is_relative_to(folder)
        for spelling in (path, path.resolve())
        for folder in (rigs_folder(), models_folder())
    )


@dataclass(frozen=True)
class Destination:
    """The experts' own cards, or with `copy` a folder for a whole new rig."""

    rig: Rig
    copy: Path | None

    def new_files(self) -> list[Path]:
        if self.copy is None:
            return []
        return [self.copy / RIG_FILE, *(self.copy / name for name in self.rig.expert_names)]

    def store(self, cards: dict[str, Card]) -> None:
        if self.copy is None:
            for name, card in cards.items():
                folder = self.rig.folder_of(name)
                _copy(folder / CARD_FILE, folder / PREVIOUS_CARD_FILE)
                write_yaml(folder / CARD_FILE, card)
            return
        experts = {}
        for name, entry in self.rig.file.experts.items():
            card = cards.get(name) or self.rig.card_of(name)
            _copy(
                self.rig.folder_of(name) / card.weights.file, self.copy / name / card.weights.file
            )
            write_yaml(self.copy / name / CARD_FILE, card)
            experts[name] = entry.model_copy(update={"model": name})
        rig_file = self.rig.file.model_copy(update={"version": 1, "experts": experts})
        write_yaml(self.copy / RIG_FILE, rig_file, with_defaults=False)


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
