"""Where a calibration is stored."""

import filecmp
import shutil
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.evaluation.calibration import Calibrated
from seg_fusion_ros.experts.card import CARD_FILE, Card, read_card
from seg_fusion_ros.files import write_yaml
from seg_fusion_ros.fusion.history import History
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.resources import models_folder, rigs_folder
from seg_fusion_ros.rig import JOINT_SUFFIX, Rig
from seg_fusion_ros.writing import new_folder, replacing

RIG_FILE = "rig.yaml"
_JOINT_FILE = f"rig{JOINT_SUFFIX}"


def is_shipped(path: Path) -> bool:
    """Whether a rig or a model belongs to the installation, which calibration never changes."""
    return any(
        spelling.is_relative_to(folder)
        for spelling in (path, path.resolve())
        for folder in (rigs_folder(), models_folder())
    )


@dataclass(frozen=True)
class Destination:
    """The file beside the rig, or with `copy` a folder for a whole new rig."""

    rig: Rig
    copy: Path | None

    @property
    def rig_path(self) -> Path:
        return self.copy / RIG_FILE if self.copy else self.rig.path

    @property
    def history(self) -> History:
        return History(self.rig_path.with_suffix(JOINT_SUFFIX))

    def new_files(self) -> list[Path]:
        if self.copy is None:
            return []
        names = [RIG_FILE, _JOINT_FILE, *self.rig.expert_names]
        return [self.copy / name for name in names]

    def store(self, calibrated: Calibrated) -> None:
        """No model folder is ever changed, since other rigs may use it."""
        assert calibrated.joint is not None
        joint = self._with_older_fits(calibrated.joint)
        if self.copy is None:
            self.history.install(joint)
        elif self.copy.exists():
            self._store_copy(self.copy, joint)
        else:
            with new_folder(self.copy) as draft:
                self._store_copy(draft, joint)

    def _store_copy(self, folder: Path, joint: JointCalibration) -> None:
        """The rig file comes last, and nothing uses a new model folder before it does."""
        with ExitStack() as undo:
            experts = {}
            for name, entry in self.rig.file.experts.items():
                card = self.rig.stored_card_of(name)
                if own := joint.calibrates(name, self.rig.mapped_card_of(name)):
                    card = card.model_copy(update={"calibration": joint.experts[name]})
                weights = self.rig.folder_of(name) / card.weights.file
                model = _folder_for(folder / name, card, weights, own)
                if not model.exists():
                    with new_folder(model) as draft:
                        shutil.copyfile(weights, draft / card.weights.file)
                        write_yaml(draft / CARD_FILE, card)
                    undo.callback(shutil.rmtree, model)
                experts[name] = entry.model_copy(update={"model": model.name})
            rig_file = self.rig.file.model_copy(update={"version": 1, "experts": experts})
            with replacing(folder / RIG_FILE) as draft:
                write_yaml(draft, rig_file, with_defaults=False)
                History(folder / _JOINT_FILE).install(joint)
                undo.pop_all()

    def _with_older_fits(self, joint: JointCalibration) -> JointCalibration:
        """Experts that were not calibrated now keep their own fits, and those among them."""
        try:
            older = self.rig.joint_calibration()
        except FileError:  # Its fits of subsets are for other classes.
            older = self.rig.own_joint()
            older = older and older.model_copy(update={"subsets": ()})
        names = {name: name for name in self.rig.expert_names}
        return joint.added_to(older.renamed(names)) if older else joint


def _folder_for(wanted: Path, card: Card, weights: Path, any_calibration: bool) -> Path:
    """The first of NAME, NAME-2 and so on that is free, or holds this model already."""

    def serves(folder: Path) -> bool:
        with suppress(FileError, OSError):
            theirs = read_card(folder)
            alike = theirs.recalibrates(card) if any_calibration else theirs == card
            return alike and filecmp.cmp(weights, folder / card.weights.file, shallow=False)
        return not folder.exists()

    numbered = (wanted.with_name(f"{wanted.name}-{number}") for number in count(2))
    return wanted if serves(wanted) else next(filter(serves, numbered))
