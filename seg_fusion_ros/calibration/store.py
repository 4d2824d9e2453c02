"""Stores a calibration in one step, and keeps every earlier one."""

import fcntl
import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import CARD_FILE, Card, read_card
from seg_fusion_ros.files.folders import models_folder, rigs_folder
from seg_fusion_ros.files.writing import new_folder, replacing
from seg_fusion_ros.files.yaml import read_yaml, typed_path, write_yaml
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.rig import JOINT_SUFFIX, Rig

RIG_FILE = "rig.yaml"
_JOINT_FILE = f"rig{JOINT_SUFFIX}"


@dataclass(frozen=True)
class History:
    """Numbered copies in a folder beside the file. An empty copy stands for having no file."""

    path: Path

    @property
    def folder(self) -> Path:
        return self.path.with_suffix(".history")

    def entries(self) -> dict[int, Path]:
        """The oldest first."""
        paths = (path for path in self.folder.glob("*.yaml") if path.stem.isdecimal())
        return dict(sorted((int(path.stem), path) for path in paths))

    def present(self) -> bytes:
        return self.path.read_bytes() if self.path.exists() else b""

    def install(self, joint: JointCalibration | None, going_back: bool = False) -> None:
        """None removes the file. After a FileError, it is as it was.

        When `going_back`, a file that is in the history already is not kept a second time.
        """
        if joint is None and not self.path.exists():
            return
        with self._locked():
            if joint is None:
                self._keep_present(going_back)
                self.path.unlink()
                return
            with replacing(self.path) as draft:
                write_yaml(draft, joint)
                read_yaml(draft, JointCalibration)  # It may be past the limits of what is read.
                self._keep_present(going_back)

    def _keep_present(self, going_back: bool) -> None:
        entries, content = self.entries(), self.present()
        last = max(entries, default=0)
        compared = list(entries.values())[0 if going_back else -1 :]
        if all(path.read_bytes() != content for path in compared):
            with replacing(self.folder / f"{last + 1}.yaml") as draft:
                draft.write_bytes(content)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Two commands at once must not give two calibrations one number."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        folder = os.open(self.path.parent, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        except OSError as error:
            raise FileError(
                f"{self.path}: cannot be written: {error.strerror}; it is as it was"
            ) from error
        finally:
            os.close(folder)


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

    def store(self, joint: JointCalibration) -> None:
        """No model folder is ever changed, since other rigs may use it."""
        joint = self._with_older_fits(joint)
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


def save_rig(rig: Rig, path: Path) -> None:
    """With its joint calibration. Its models stay where they are."""
    experts = dict(rig.file.experts)
    for name, entry in experts.items():
        if (own := rig.path.parent / typed_path(entry.model)).is_dir():
            model = os.path.relpath(own.resolve(), path.parent.resolve())
            experts[name] = entry.model_copy(update={"model": model})
    History(path.with_suffix(JOINT_SUFFIX)).install(rig.own_joint())
    file = rig.file.model_copy(update={"version": 1, "experts": experts})
    write_yaml(path, file, with_defaults=False)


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
