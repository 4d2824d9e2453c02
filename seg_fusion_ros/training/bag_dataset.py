"""What `train` learns from when it is given a bag: which cameras, and whose labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from seg_fusion_ros.datasets.split import Split
from seg_fusion_ros.datasets.stamped_labels import open_labels
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.backends import open_alone
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.experts.classes import SemanticClass, with_colors
from seg_fusion_ros.experts.pipeline import ExpertConfig
from seg_fusion_ros.names import GROUND_TRUTH
from seg_fusion_ros.recording.progress import Progress
from seg_fusion_ros.recording.reader import open_cameras
from seg_fusion_ros.rig import ExpertEntry, Rig, find_model
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Rgb
from seg_fusion_ros.sensors.image import Modality, Size
from seg_fusion_ros.training.bag_samples import from_ground_truth
from seg_fusion_ros.training.distillation import TeacherThresholds, from_teacher


@dataclass(frozen=True)
class BagDataset:
    source: str
    rig: Rig
    cameras: Sequence[Camera]
    """The student's."""
    largest: Size
    hold_back: float
    say: Callable[[str], None]
    progress: Progress

    @contextmanager
    def taught(self, teacher: str, thresholds: TeacherThresholds) -> Iterator[tuple[Split, Rgb]]:
        """`teacher` is an expert of the rig, a folder or a shipped model. With a sheet to check."""
        config = _teacher_config(self.rig, teacher)
        model = open_alone(config)
        # The teacher's first, so that advice on registration names the student's camera.
        cameras, classes = [*config.cameras, *self.cameras], config.card.classes
        with open_cameras(self.rig, self.source, cameras, classes, None, self.progress) as reader:
            student = [reader.rig.cameras[camera.name] for camera in self.cameras]
            config = replace(
                config, cameras=tuple(reader.rig.cameras[c.name] for c in config.cameras)
            )
            samples = from_teacher(
                reader,
                reader.pipeline(config, model),
                student,
                self.largest,
                self.hold_back,
                thresholds,
            )
            for line in reader.notes:
                self.say(line)
            self.say(f"The teacher labelled {len(samples)} frames{samples.left_out()}.")
            yield samples, samples.sheet()

    @contextmanager
    def labelled(self, origin: Path | str | None) -> Iterator[list[Split]]:
        """The frames to learn from, then any that are held back."""
        classes, origin = self._classes(origin), origin or GROUND_TRUTH
        with open_cameras(
            self.rig, self.source, self.cameras, classes, origin, self.progress
        ) as reader:
            for line in reader.notes:
                self.say(line)
            splits = from_ground_truth(reader, self.cameras, self.largest, self.hold_back)
            yield [split for split in splits if len(split)]

    def _classes(self, origin: Path | str | None) -> Sequence[SemanticClass]:
        """Label files may name other classes than the rig's."""
        if not isinstance(origin, Path):
            return self.rig.classes()
        with open_labels(origin, self.rig.classes()) as files:
            same = files.classes == self.rig.class_names()
            return self.rig.classes() if same else with_colors(files.classes)


def cameras_giving(rig: Rig, modalities: Sequence[Modality], named: Sequence[str]) -> list[Camera]:
    """One for each modality, among the `named` ones if any are."""
    for name in named:
        if name not in rig.cameras:
            raise SetupError(f"--camera: the rig has no '{name}'; it has {', '.join(rig.cameras)}")
    cameras = []
    for modality in modalities:
        found = [c for c in rig.cameras.values() if c.modality == modality]
        found = [camera for camera in found if camera.name in named] or found
        if len(found) != 1:
            fix = "choose one with --camera" if found else "add it, or give another --rig"
            raise SetupError(f"{rig.path}: has {len(found)} {modality} cameras to read; {fix}")
        cameras += found
    if unused := set(named) - {camera.name for camera in cameras}:
        raise SetupError(f"--camera: '{min(unused)}' gives no {' or '.join(modalities)}")
    return cameras


def _teacher_config(rig: Rig, teacher: str) -> ExpertConfig:
    if teacher in rig.file.experts:
        return rig.config_of(teacher)
    try:
        folder = find_model(teacher, Path.cwd()).resolve()
    except FileError as error:
        experts = ", ".join(rig.file.experts)
        raise FileError(f"--teacher: {error}, or an expert of the rig: {experts}") from error
    for name, entry in rig.file.experts.items():
        if (rig.path.parent / entry.model).resolve() == folder or entry.model == teacher:
            return rig.config_of(name)
    modalities = [spec.modality for spec in read_card(folder).inputs]
    own = [rig.reference_camera.name] if modalities == [rig.reference_camera.modality] else []
    cameras = tuple(camera.name for camera in cameras_giving(rig, modalities, own))
    entry = ExpertEntry(model=str(folder), cameras=cameras)
    return rig.with_experts({"teacher": entry}).config_of("teacher")
