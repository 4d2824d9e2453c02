"""From a bag to the frames that a person should label, each with the rig's answer to start from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.scope import Scope
from seg_fusion_ros.experts.tensor import Tensor, has_evidence
from seg_fusion_ros.fusion.guesses import fuse_without_guesses
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import LabelsAndConfidence, open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.rulebook import Rulebook, Voter
from seg_fusion_ros.labelling.footage import Footage, Shots, Snapshot, evenly
from seg_fusion_ros.labelling.opinions import Witness
from seg_fusion_ros.labelling.picking import Candidate, looks_of, pick
from seg_fusion_ros.metrics import UNKNOWN
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.drawing import Rgb, displayable
from seg_fusion_ros.sensors.fingerprints import recognised
from seg_fusion_ros.sensors.picture import resize_nearest, size_of, width_of
from seg_fusion_ros.sensors.warping import DEPTH_WIDTH, warp_picture

_CANDIDATES_PER_FRAME, _MIN_CANDIDATES = 10, 300
_NEW_AFTER_S = 1.0


@dataclass(frozen=True)
class Extract:
    name: str
    """The stamp by which its labels find their way back."""
    views: Mapping[str, Rgb]
    """By camera, all in the reference's view. The first is the one to draw on."""
    labels: NDArray[np.uint8]
    candidate: Candidate


class Extraction:
    def __init__(
        self, footage: Footage, experts: Mapping[str, Witness], joint: JointCalibration | None
    ) -> None:
        self._footage, self._experts, self._classes = footage, experts, footage.rig.class_names()
        self._cameras = footage.rig.cameras_for(footage.survey.feeds)
        self._view = footage.view_of(self._cameras[0])
        self._rulebook, self._kernel = Rulebook(self._classes, joint), open_kernel("cpu")
        self._scopes, self._voters = {}, {}
        learned: set[str] = set()
        for name, witness in experts.items():
            footage.require_one_view(witness.cameras)
            scope = self._scopes[name] = Scope.of(witness.card.class_names, self._classes)
            topics = tuple(camera.topic for camera in witness.cameras)
            self._voters[name] = Voter.of(name, witness.card, scope, topics)
            learned.update(witness.card.provenance.fingerprints or ())
        shots = [shot for c in self._cameras for shot in footage.survey.every_camera[c].shots]
        learned = recognised((shot.fingerprint for shot in shots), learned)
        self._learned_ns = np.array([s.stamp_ns for s in shots if s.fingerprint in learned])
        others = [camera for camera in footage.survey.every_camera if camera not in self._cameras]
        self._others = [camera for camera in others if footage.can_register(camera, self._view)]
        self.learned = 0
        """How many of the picked frames an expert was trained on."""
        self.unregistered = [camera.name for camera in others if camera not in self._others]

    def frames(self, count: int) -> Iterator[Extract]:
        footage, found = self._footage, []
        most = max(_CANDIDATES_PER_FRAME * count, _MIN_CANDIDATES)
        for seen in footage.snapshots(evenly(footage.together(self._cameras), most), "comparing"):
            if outcome := self._examine(seen):
                found.append((seen.shots, *outcome))
        if not found:
            raise FileError(
                f"{footage.recording.name}: every expert is blind in every frame; "
                "seg-fusion doctor --source tells why"
            )
        picked = [found[i] for i in pick([candidate for _, candidate, _ in found], count)]
        self.learned = sum(not candidate.novelty for _, candidate, _ in picked)
        by_stamp = {entry[0][self._cameras[0]].stamp_ns: entry for entry in picked}
        moments: list[Shots] = [
            {**shots, **footage.shots_at(stamp_ns, self._others)}
            for stamp_ns, (shots, _, _) in by_stamp.items()
        ]
        for seen in footage.snapshots(moments, "extracting"):
            _, candidate, canvas = by_stamp[seen.stamp_ns]
            views = {
                c.name: self._registered(seen, c) for c in dict.fromkeys([canvas, *seen.shots])
            }
            labels = footage.shelf.get(("answer", seen.stamp_ns))
            yield Extract(self._name(seen), views, labels, candidate)

    def _examine(self, seen: Snapshot) -> tuple[Candidate, Camera] | None:
        """With the first camera that is not blind."""
        verdicts = {name: witness.judge(seen) for name, witness in self._experts.items()}
        if not (live := {n: self._experts[n] for n, verdict in verdicts.items() if verdict.votes}):
            return None
        sources = [self._footage.view_of(witness.cameras[0]) for witness in live.values()]
        own = [self._scopes[n].spread(w.answer(seen, verdicts[n])) for n, w in live.items()]
        tensors = self._footage.registration(seen, sources, self._view).tensors(own)
        labels, confidence = self._fused([self._voters[name] for name in live], tensors)
        labels[confidence < 255 * 1.1 / len(self._classes)] = UNKNOWN  # It favours no class.
        self._footage.shelf.put(("answer", seen.stamp_ns), labels)
        if len(self._experts) > 1:
            disagreement = _disagreement(labels, tensors, [self._scopes[name] for name in live])
        else:
            disagreement = 1 - float(confidence.mean()) / 255
        canvas = next(iter(live.values())).cameras[0]
        looks = looks_of(seen.pictures[canvas], labels, len(self._classes))
        return Candidate(looks, disagreement, self._novelty(seen.shots)), canvas

    def _fused(self, voters: Sequence[Voter], tensors: Sequence[Tensor]) -> LabelsAndConfidence:
        """As the fusion node would, so without those that it leaves out."""
        trusted = self._footage.rig.file.fusion.trust_uncalibrated
        kept = [i for i, voter in enumerate(voters) if not voter.yields(voters, trusted)]
        recipe = self._rulebook.recipe(AUTO, tuple(voters[i] for i in kept))
        tensors = [tensors[i] for i in kept]
        return fuse_without_guesses(self._kernel, tensors, recipe, self._view.size)

    def _novelty(self, shots: Shots) -> float:
        if not self._learned_ns.size:
            return 1.0
        gap_ns = min(np.abs(self._learned_ns - shot.stamp_ns).min() for shot in shots.values())
        return min(float(gap_ns) / 1e9 / _NEW_AFTER_S, 1.0)

    def _registered(self, seen: Snapshot, camera: Camera) -> Rgb:
        picture, size = seen.pictures[camera], self._view.size
        registration = self._footage.registration(seen, [self._footage.view_of(camera)], self._view)
        if (places := registration.places(0, width_of(size, DEPTH_WIDTH))) is None:
            return displayable(picture, size)
        return warp_picture(displayable(picture, picture.size), places, size)

    def _name(self, seen: Snapshot) -> str:
        """Without the rig's time offset, so that changing that leaves the labels in place."""
        camera = self._cameras[0]
        shot = seen.shots[camera]
        stamped = camera.stamps == "header" and shot.header_ns > 0
        return f"{shot.header_ns if stamped else shot.time_ns:019d}"


def _disagreement(
    labels: NDArray[np.uint8], tensors: Sequence[Tensor], scopes: Sequence[Scope]
) -> float:
    """The share of the cells in which some expert would not give the fused label."""
    fused = resize_nearest(labels, size_of(tensors[0]))
    disputed = np.zeros(fused.shape, bool)
    for tensor, scope in zip(tensors, scopes, strict=True):
        wanted = scope.own_labels(fused)
        differs = scope.gathered(tensor).argmin(axis=2) != wanted
        disputed |= differs & has_evidence(tensor) & (wanted != UNKNOWN)
    return float(disputed.mean())
