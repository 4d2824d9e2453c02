"""Where a calibration is stored."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.evaluation.calibration import Calibrated
from seg_fusion_ros.experts.card import CARD_FILE
from seg_fusion_ros.files import write_yaml
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.resources import models_folder, rigs_folder
from seg_fusion_ros.rig import JOINT_SUFFIX, Rig
from seg_fusion_ros.writing import replacing

RIG_FILE = "rig.yaml"
_JOINT_FILE = f"rig{JOINT_SUFFIX}"
PREVIOUS_SUFFIX = ".previous.yaml"


def is_shipped(path: Path) -> bool:
    """Whether a rig or a model belongs to the installation, which calibration never changes."""
    return any(
        spelling.is_relative_to(folder)
        for spelling in (path, path.resolve())
        for folder in (rigs_folder(), models_folder())
    )


@dataclass(frozen=True)
class Destination:
    """The rig's own files, or with `copy` a folder for a whole new rig."""

    rig: Rig
    copy: Path | None

    def new_files(self) -> list[Path]:
        if self.copy is None:
            return []
        names = [RIG_FILE, _JOINT_FILE, *self.rig.expert_names]
        return [self.copy / name for name in names]

    def store(self, calibrated: Calibrated) -> None:
        assert calibrated.joint is not None
        joint = self._with_older_fits(calibrated.joint)
        cards = {
            name: self.rig.stored_card_of(name).model_copy(update={"calibration": card.calibration})
            for name, card in calibrated.cards.items()
        }
        if self.copy is None:
            files = {self.rig.folder_of(name) / CARD_FILE: card for name, card in cards.items()}
            for path, content in (*files.items(), (self.rig.joint_path, joint)):
                if path.exists():
                    _copy(path, path.with_suffix(PREVIOUS_SUFFIX))
                write_yaml(path, content)
            return
        experts = {}
        for name, entry in self.rig.file.experts.items():
            card = cards.get(name) or self.rig.stored_card_of(name)
            _copy(
                self.rig.folder_of(name) / card.weights.file, self.copy / name / card.weights.file
            )
            write_yaml(self.copy / name / CARD_FILE, card)
            experts[name] = entry.model_copy(update={"model": name})
        rig_file = self.rig.file.model_copy(update={"version": 1, "experts": experts})
        write_yaml(self.copy / _JOINT_FILE, joint)
        write_yaml(self.copy / RIG_FILE, rig_file, with_defaults=False)

    def _with_older_fits(self, joint: JointCalibration) -> JointCalibration:
        """Experts that were not calibrated now keep what was fitted among them."""
        with suppress(FileError):  # A file that cannot be used is what calibrating cures.
            if older := self.rig.joint_calibration():
                return joint.added_to(older.renamed({name: name for name in self.rig.expert_names}))
        return joint


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as draft:
        shutil.copyfile(source, draft)
