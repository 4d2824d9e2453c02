"""A rig: its file's format, and the loaded rig with its cameras, cards and calibration."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError, model_validator

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.experts.card import CARD_FILE, MAX_INPUTS, Card, read_card
from seg_fusion_ros.experts.class_mapping import ClassMap, ClassMapping, mapped
from seg_fusion_ros.experts.classes import ClassNames, SemanticClass, with_colors
from seg_fusion_ros.experts.pipeline import ExpertConfig
from seg_fusion_ros.files.folders import models_folder, rigs_folder
from seg_fusion_ros.files.yaml import read_yaml, typed_path
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.methods import METHODS
from seg_fusion_ros.fusion.methods.params import ExpertParams
from seg_fusion_ros.fusion.methods.rule import MAX_EXPERTS
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.variance import supply_problem
from seg_fusion_ros.host import Device, Placement, Precision
from seg_fusion_ros.names import Name, camera_info_beside, rooted
from seg_fusion_ros.schema import AnyCase, Schema, Version, explain
from seg_fusion_ros.sensors.camera import Camera, CameraEntry
from seg_fusion_ros.sensors.geometry import Geometry
from seg_fusion_ros.sensors.health import Blindness
from seg_fusion_ros.sensors.image import MODALITIES

DEFAULT_RIG = "indoor"
JOINT_SUFFIX = ".calibration.yaml"


class ExpertEntry(Schema):
    model: Annotated[str, Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")]
    """A folder, relative to the rig file, or the name of a shipped model."""
    cameras: Annotated[tuple[Name, ...], Field(min_length=1, max_length=MAX_INPUTS)] | None = None
    """Needed unless the expert is named after its camera. One per input of its card."""
    classes: ClassMap | None = None
    device: Annotated[Device, AnyCase] | None = None
    precision: Annotated[Precision, AnyCase] = "half"
    """On a GPU."""
    threads: Annotated[int, Field(ge=1, le=64)] = 1
    tolerate: tuple[Annotated[Blindness, AnyCase], ...] = ()
    """Kinds of blindness that are normal here, as frozen is for a still image."""


class RigFile(Schema):
    version: Version = 1
    classes: ClassNames | None = None
    cameras: Annotated[dict[Name, CameraEntry], Field(min_length=1, max_length=MAX_EXPERTS)]
    experts: Annotated[dict[Name, ExpertEntry], Field(min_length=1, max_length=MAX_EXPERTS)]
    fusion: FusionSettings = FusionSettings()

    @model_validator(mode="after")
    def _names_refer_to_something(self) -> "RigFile":
        for name, camera in self.cameras.items():
            if camera.modality is None and name.lower() not in MODALITIES:
                raise ValueError(f"cameras.{name}.modality: set it to {' or '.join(MODALITIES)}")
            self._check_parents(name)
            if rooted(camera.topic) in (rooted(one.info_topic) for one in self.cameras.values()):
                raise ValueError(
                    f"cameras.{name}.topic: {camera.topic} is also where a camera_info is looked "
                    "for; set topic to the images, and camera_info to the CameraInfo"
                )
        for name, expert in self.experts.items():
            if expert.classes is not None and not self.classes:
                raise ValueError(f"experts.{name}.classes: maps onto the rig's; list those too")
            if expert.cameras and len(set(expert.cameras)) < len(expert.cameras):
                raise ValueError(f"experts.{name}.cameras: lists a camera twice")
            for wanted in expert.cameras or (name,):
                if wanted not in self.cameras:
                    raise ValueError(
                        f"experts.{name}.cameras: there is no camera '{wanted}'; "
                        f"set it to one of [{', '.join(self.cameras)}]"
                    )
        if self.fusion.reference not in (None, *self.experts):
            raise ValueError(f"fusion.reference: set it to one of {', '.join(self.experts)}")
        return self

    def _check_parents(self, name: str) -> None:
        chain = [name]
        while parent := self.cameras[chain[-1]].parent:
            key = "mount.parent" if self.cameras[chain[-1]].mount else "aligned_with"
            if parent not in self.cameras:
                raise ValueError(
                    f"cameras.{chain[-1]}.{key}: there is no camera {parent!r:.80}; "
                    f"set it to one of {', '.join(self.cameras)}"
                )
            if parent in chain:
                circle = " to ".join([*chain, parent])
                raise ValueError(f"cameras.{chain[-1]}.{key}: leads from {circle}; remove one step")
            chain.append(parent)


class Overrides(Schema):
    """What a launch argument or a node parameter changes in a rig. Empty text changes nothing."""

    method: str = Field(default="", description=f"How to fuse: {', '.join(METHODS)}.")
    device: str = Field(default="", description="Where to compute: auto, cpu or cuda.")
    rgb_topic: str = Field(default="", description="The RGB camera's topic.")
    depth_topic: str = Field(default="", description="The depth camera's topic.")
    thermal_topic: str = Field(default="", description="The thermal camera's topic.")


NO_OVERRIDES = Overrides()


@dataclass(frozen=True)
class Rig:
    path: Path
    file: RigFile
    fixed_classes: tuple[SemanticClass, ...] = ()
    """In place of those that the file implies."""
    reads_joint: bool = True
    """False to work without the calibration file, which may be unreadable."""

    @property
    def expert_names(self) -> list[str]:
        """The reference first, then as the file lists them."""
        return sorted(self.file.experts, key=lambda name: name != self.file.fusion.reference)

    def in_order(self, experts: Collection[str]) -> list[str]:
        """These of the rig's experts, or for none all, in the order of `expert_names`."""
        for name in experts:
            self._entry(name)
        return [name for name in self.expert_names if name in experts or not experts]

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        """In these, a mount's parent and aligned_with are topics."""
        entries, cameras = self.file.cameras, {}
        for name, entry in entries.items():
            fields = entry.model_dump(exclude_unset=True)
            fields.update(name=name, modality=entry.modality or name)
            if entry.mount:
                fields["mount"]["parent"] = rooted(entries[entry.mount.parent].topic)
            if entry.aligned_with:
                fields["aligned_with"] = rooted(entries[entry.aligned_with].topic)
            cameras[name] = Camera.model_validate(fields)
        return cameras

    @property
    def reference_camera(self) -> Camera:
        return self.cameras_of(self.expert_names[0])[0]

    def geometry(self) -> Geometry:
        return Geometry(self.cameras.values())

    def with_cameras(self, entries: Mapping[str, CameraEntry]) -> "Rig":
        cameras = self.file.cameras | dict(entries)
        return replace(self, file=self.file.model_copy(update={"cameras": cameras}))

    def with_resolved_topics(self, resolve: Callable[[str, bool], str]) -> "Rig":
        """`resolve` makes a topic absolute, and if asked to, applies the remapping rules."""
        entries = {}
        for name, entry in self.file.cameras.items():
            changes = {"topic": resolve(entry.topic, True)}
            info = resolve(entry.info_topic, True)
            # As in image_transport, CameraInfo follows a remapped image unless it is named itself.
            named = entry.camera_info or info != resolve(entry.info_topic, False)
            if entry.camera_info or (named and info != camera_info_beside(changes["topic"])):
                changes["camera_info"] = info
            entries[name] = entry.model_copy(update=changes)
        return self.with_cameras(entries)

    def without_models(self, cameras: Iterable[str], classes: Sequence[SemanticClass]) -> "Rig":
        """For work on images alone: an expert in name only for each, and for the reference."""
        names = dict.fromkeys([self.reference_camera.name, *cameras])
        return self.with_experts({name: ExpertEntry(model=".") for name in names}, classes)

    def with_experts(
        self, experts: Mapping[str, ExpertEntry], classes: Sequence[SemanticClass] = ()
    ) -> "Rig":
        """In place of its own. The first is the reference."""
        fusion = self.file.fusion.model_copy(update={"reference": None})
        changes = {"classes": None, "experts": dict(experts), "fusion": fusion}
        return Rig(self.path, self.file.model_copy(update=changes), tuple(classes))

    def cameras_of(self, expert: str) -> list[Camera]:
        """In the order of the card's inputs, however the rig lists them."""
        cameras = [self.cameras[name] for name in self._entry(expert).cameras or (expert,)]
        if len(cameras) > 1:
            with suppress(FileError, ValueError):  # A fusion host may lack the card.
                reads = [spec.modality for spec in read_card(self.folder_of(expert)).inputs]
                return sorted(cameras, key=lambda camera: reads.index(camera.modality))
        return cameras

    def cameras_for(self, experts: Iterable[str]) -> list[Camera]:
        return list(dict.fromkeys(c for expert in experts for c in self.cameras_of(expert)))

    def config_of(self, expert: str) -> ExpertConfig:
        cameras, tolerate = tuple(self.cameras_of(expert)), self._entry(expert).tolerate
        folder, card = self.folder_of(expert), self.card_of(expert)
        return ExpertConfig(expert, folder, card, cameras, self.placement_of(expert), tolerate)

    def params_of(self, expert: str, card: Card | None = None) -> ExpertParams:
        """`card` takes the place of the expert's own."""
        topics = (camera.topic for camera in self.cameras_of(expert))
        return ExpertParams.of(expert, card or self.card_of(expert), self.class_names(), topics)

    def placement_of(self, expert: str) -> Placement:
        entry = self._entry(expert)
        return Placement(entry.device or self.file.fusion.device, entry.precision, entry.threads)

    def folder_of(self, expert: str) -> Path:
        model = self._entry(expert).model
        try:
            return find_model(model, self.path.parent)
        except FileError as error:
            raise FileError(f"{self.path}: experts.{expert}.model: {error}") from error

    def card_of(self, expert: str) -> Card:
        """As the expert publishes it: mapped onto the rig's classes, with the rig's calibration."""
        card, joint = self.mapped_card_of(expert), self.own_joint()
        try:
            return joint.applied_to(expert, card) if joint else card
        except ValueError as error:
            raise FileError(f"{self.joint_path}: {error}") from error

    def mapped_card_of(self, expert: str) -> Card:
        card = self.stored_card_of(expert)
        try:
            classes = self.classes()
        except FileError:  # An expert's host may lack the reference's card.
            return card
        try:
            card = mapped(card, classes, self._entry(expert).classes)
            ClassMapping.of(card.class_names, self.class_names())
        except ValueError as error:
            raise FileError(f"{self.path}: experts.{expert}.classes: {error}") from error
        return card

    def mapping_of(self, expert: str) -> ClassMapping:
        return ClassMapping.of(self.mapped_card_of(expert).class_names, self.class_names())

    def stored_card_of(self, expert: str) -> Card:
        card, cameras = read_card(self.folder_of(expert)), self.cameras_of(expert)
        if (reads := [spec.modality for spec in card.inputs]) != [c.modality for c in cameras]:
            given = " and ".join(f"the camera '{c.name}' gives {c.modality}" for c in cameras)
            raise FileError(
                f"{self.path}: experts.{expert}.model: reads {' and '.join(reads)}, but {given}; "
                f"change the model, or experts.{expert}.cameras"
            )
        return card

    def classes(self) -> tuple[SemanticClass, ...]:
        """The meaning of the label ids: the rig's own list, or else the reference's."""
        return self.fixed_classes or self._classes

    @cached_property
    def _classes(self) -> tuple[SemanticClass, ...]:
        if self.file.classes:
            return with_colors(self.file.classes)
        return self.stored_card_of(self.expert_names[0]).classes

    def class_names(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.classes())

    def check_method(self) -> None:
        """Refuses a method that needs more than the experts give. Cards on other hosts may do."""
        with suppress(FileError):
            if problem := supply_problem(
                self.file.fusion.method, map(self.card_of, self.expert_names)
            ):
                raise SetupError(f"{self.path}: no expert of this rig {problem}")

    @property
    def joint_path(self) -> Path:
        return self.path.with_suffix(JOINT_SUFFIX)

    def joint_calibration(self) -> JointCalibration | None:
        """The file beside the rig. Without one, shipped models bring their built-in rig's."""
        joint = self.own_joint() or self._shipped_joint()
        try:
            return joint and joint.in_order(self.class_names())
        except ValueError as error:
            raise FileError(
                f"{self.joint_path}: is for other classes than the rig: it {error}; "
                "run seg-fusion calibrate"
            ) from error

    def own_joint(self) -> JointCalibration | None:
        """The file beside the rig, as it is."""
        present = self.reads_joint and self.joint_path.exists()
        return read_yaml(self.joint_path, JointCalibration) if present else None

    def _shipped_joint(self) -> JointCalibration | None:
        ours = {
            entry.model: name
            for name, entry in reversed(self.file.experts.items())  # Of equals, the first.
            if not (self.path.parent / entry.model / CARD_FILE).exists() and not entry.classes
        }
        if not ours:
            return None
        for rig in map(load_rig, _built_in_rigs().values()):
            models = {name: entry.model for name, entry in rig.file.experts.items()}
            if names := {name: ours[model] for name, model in models.items() if model in ours}:
                joint = rig.own_joint()
                folded = {name.casefold() for name in self.class_names()}
                if joint and folded >= {name.casefold() for name in joint.classes}:
                    return joint.renamed(names)
        return None

    def _entry(self, expert: str) -> ExpertEntry:
        if expert not in self.file.experts:
            choices = ", ".join(self.file.experts)
            raise FileError(f"{self.path}: experts: has no '{expert}'; choose from {choices}")
        return self.file.experts[expert]


def find_model(model: str, beside: Path) -> Path:
    """An expert folder, or else the shipped model of that name."""
    own = beside / typed_path(model)
    for folder in (own, models_folder() / model):
        if (folder / CARD_FILE).is_file():
            return folder
    shipped = ", ".join(sorted(p.parent.name for p in models_folder().glob(f"*/{CARD_FILE}")))
    raise FileError(f"there is no {own / CARD_FILE}; give an expert folder, or one of {shipped}")


def load_rig(name_or_file: str | Path, overrides: Overrides = NO_OVERRIDES) -> Rig:
    built_in = _built_in_rigs()
    path = typed_path(name_or_file)
    if not path.is_file():
        if (name := str(name_or_file).lower()) not in built_in:
            raise FileError(
                f"{path}: no such rig file; give a file or one of {', '.join(built_in)}"
            )
        path = built_in[name]
    return _overridden(Rig(path.absolute(), read_yaml(path, RigFile)), overrides)


def _built_in_rigs() -> dict[str, Path]:
    paths = sorted(rigs_folder().glob("*.yaml"))
    return {path.stem: path for path in paths if not path.name.endswith(JOINT_SUFFIX)}


def _overridden(rig: Rig, overrides: Overrides) -> Rig:
    content = {"fusion": {}, **rig.file.model_dump(exclude_unset=True)}
    for key, value in overrides.model_dump(exclude_defaults=True).items():
        if not key.endswith("_topic"):
            content["fusion"][key] = value
            continue
        modality = key.removesuffix("_topic")
        names = [camera.name for camera in rig.cameras.values() if camera.modality == modality]
        if len(names) != 1:
            raise SetupError(
                f"{key}: the rig {rig.path} has {len(names)} {modality} cameras, not one; "
                "choose another rig, or set the topic in the rig file"
            )
        content["cameras"][names[0]]["topic"] = value
    try:
        return Rig(rig.path, RigFile.model_validate(content))
    except ValidationError as error:
        raise SetupError(f"bad argument for {explain(error)}") from error
