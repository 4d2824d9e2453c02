"""The rig file's format: cameras, the experts that read them, and the fusion settings."""

from typing import Annotated

from pydantic import Field, model_validator

from seg_fusion_ros.devices import Device, Precision
from seg_fusion_ros.experts.card import MAX_INPUTS
from seg_fusion_ros.experts.classes import ClassNames
from seg_fusion_ros.experts.mapping import ClassMap
from seg_fusion_ros.fusion.rule import MAX_EXPERTS
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.names import Name, rooted
from seg_fusion_ros.schema import AnyCase, Schema, Version
from seg_fusion_ros.sensors.camera import CameraEntry
from seg_fusion_ros.sensors.health import Blindness
from seg_fusion_ros.sensors.picture import MODALITIES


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
                    "for; set topic to the pictures, and camera_info to the CameraInfo"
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
