"""What an expert makes of single pictures, taken out of their stream."""

from collections.abc import Sequence
from dataclasses import dataclass

from seg_fusion_ros.devices import spare_threads
from seg_fusion_ros.experts.card import Card
from seg_fusion_ros.experts.lookout import Lookout, Verdict
from seg_fusion_ros.experts.pipeline import Expert
from seg_fusion_ros.experts.placing import open_expert
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.labelling.footage import Snapshot
from seg_fusion_ros.rig import Rig
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.health import Blindness


@dataclass(frozen=True)
class Witness:
    expert: Expert
    cameras: Sequence[Camera]
    tolerate: Sequence[Blindness] = ()

    @property
    def card(self) -> Card:
        return self.expert.card

    def judge(self, seen: Snapshot) -> Verdict:
        pictures = [seen.pictures[camera] for camera in self.cameras]
        return Lookout(self.card, self.tolerate).judge(pictures, seen.stamp_ns)

    def answer(self, seen: Snapshot, verdict: Verdict) -> Tensor:
        pictures = [seen.pictures[camera] for camera in self.cameras]
        return self.expert.infer(pictures, verdict.weight).tensor


def witness_of(rig: Rig, name: str) -> Witness:
    """It has the machine to itself, so it takes several threads."""
    placement = rig.placement_of(name)._replace(threads=spare_threads())
    expert = open_expert(rig.folder_of(name), rig.card_of(name), placement)
    return Witness(expert, rig.cameras_of(name), rig.file.experts[name].tolerate)
