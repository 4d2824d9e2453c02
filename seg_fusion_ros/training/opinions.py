"""What an expert makes of single images, taken out of their stream."""

from collections.abc import Sequence
from dataclasses import dataclass

from seg_fusion_ros.experts.backends import open_model
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.health_check import HealthCheck, ImageHealth
from seg_fusion_ros.experts.model import Model
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.host import spare_threads
from seg_fusion_ros.recording.frames import Snapshot
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.health import Blindness


@dataclass(frozen=True)
class Witness:
    expert: Model
    cameras: Sequence[Camera]
    tolerate: Sequence[Blindness] = ()

    @property
    def card(self) -> Card:
        return self.expert.card

    def judge(self, seen: Snapshot) -> ImageHealth:
        images = [seen.images[camera] for camera in self.cameras]
        return HealthCheck(self.card, self.tolerate).judge(images, seen.stamp_ns)

    def answer(self, seen: Snapshot, health: ImageHealth) -> Tensor:
        images = [seen.images[camera] for camera in self.cameras]
        return self.expert.infer(images, health.weight).tensor


def witness_of(rig: Rig, name: str) -> Witness:
    """It has the machine to itself, so it takes several threads."""
    placement = rig.placement_of(name)._replace(threads=spare_threads())
    expert = open_model(rig.folder_of(name), rig.card_of(name), placement)
    return Witness(expert, rig.cameras_of(name), rig.file.experts[name].tolerate)
