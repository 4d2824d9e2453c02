"""Calibrates a rig's experts, each alone and all together, from a recording's labelled frames."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.calibration.cells import Cells, CellSample
from seg_fusion_ros.calibration.collect import CalibrationSet
from seg_fusion_ros.calibration.dirichlet import Tally, search_dirichlet
from seg_fusion_ros.calibration.plausibility import doubt_of
from seg_fusion_ros.calibration.select import Scorer, fit_subsets, verified
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import CARD_FILE, Calibration, Card, fingerprint_sample, read_card
from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.joint import Choice, JointCalibration, subsets_of
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.host import spare_threads
from seg_fusion_ros.metrics import mean_iou
from seg_fusion_ros.recording.index import FrameRef, Moment
from seg_fusion_ros.recording.progress import Progress
from seg_fusion_ros.recording.run import Run, open_run
from seg_fusion_ros.rig import ExpertEntry, Rig, RigFile
from seg_fusion_ros.sensors.camera import CameraEntry
from seg_fusion_ros.sensors.health import loosened

_VERIFYING_FRAMES = 30


@dataclass(frozen=True)
class Calibrated:
    cards: dict[str, Card]
    joint: JointCalibration | None

    @cached_property
    def fingerprints(self) -> set[str]:
        """Of the images that it is known to be made from."""
        holders = [self.joint, *(card.calibration for card in self.cards.values())]
        return {one for holder in holders if holder for one in holder.fingerprints}


class Figure(NamedTuple):
    """Of `auto` with some experts, on the calibration frames, as `evaluate` gives it."""

    title: str
    miou: float
    miou_before: float


class Calibrator:
    """It runs the experts once, and can then fit on any of the labelled moments."""

    def __init__(self, run: Run) -> None:
        self._run, self._evidence = run, CalibrationSet(run)

    def fit(self, moments: Sequence[Moment], what: str = "fitting") -> Calibrated:
        run, names = self._run, list(self._run.networks)
        tallies, cells = self._count(moments, self._evidence.nearest)
        for index, name in enumerate(names):
            covered = run.networks[name].mapping.seen[cells.truth]
            if not ((cells.seen_by([index]) & covered).any() and tallies[index].counts.any()):
                raise FileError(
                    f"{run.recording.name}: {what}: no labelled pixel has evidence from '{name}'; "
                    "label frames in which its camera works, and check that depth is in millimetres"
                )
        with run.progress(what, len(names) + len(subsets_of(len(names)))) as advance:
            mappings = [network.mapping for network in run.networks.values()]
            owns = [joined((mapping,)) for mapping in mappings]
            dirichlets = []
            for i, (tally, own, mapping) in enumerate(zip(tallies, owns, mappings, strict=True)):
                dirichlets.append(
                    search_dirichlet(tally, cells.of([i]).in_own_classes(own, [mapping]))
                )
                advance()
            cameras = list(map(run.topics_of, names))
            if self._evidence.fused == self._evidence.nearest:
                subsets = fit_subsets(names, cells, dirichlets, advance, cameras, mappings)
            else:
                fused = self._count(moments, self._evidence.fused)[1]
                together = fit_subsets(names, fused, dirichlets, advance, cameras, mappings)
                subsets = [
                    fit_subsets(
                        [n], cells.of([i]), [dirichlets[i]], lambda: None, (), [mappings[i]]
                    )[0]
                    for i, n in enumerate(names)
                ] + [fit for fit in together if len(fit.experts) > 1]
        cards, by_experts = {}, {fit.experts: fit for fit in subsets}
        for name, tally, dirichlet, own in zip(names, tallies, dirichlets, owns, strict=True):
            alone = by_experts[name,].in_order(own.places)
            network, seen = run.networks[name], self._evidence.seen(name, moments)
            by_camera = zip(
                *(self._evidence.measures[name, shot.stamp_ns] for shot in seen), strict=True
            )
            calibration = Calibration(
                weights_sha256=network.card.digest,
                source=run.recording.name,
                frames=len(seen),
                confusion=tuple(map(tuple, tally.counts.astype(np.int64).tolist())),
                dirichlet=dirichlet,
                pool=alone.pool,
                confidence=alone.confidence,
                picture_limits=tuple(map(loosened, by_camera)),
                fingerprints=fingerprint_sample(shot.fingerprint for shot in seen),
            ).in_order([own.columns[k] for k in network.mapping.places])
            cards[name] = network.card.model_copy(update={"calibration": calibration})
        joint = JointCalibration(
            version=2,
            source=run.recording.name,
            frames=len(moments),
            classes=run.rig.class_names(),
            weights_sha256={name: card.digest for name, card in cards.items()},
            subsets=tuple(subsets),
            experts={name: card.calibration for name, card in cards.items()},
            fingerprints=fingerprint_sample(
                s.fingerprint for s in self._evidence.seen(names[0], moments)
            ),
        )
        # At random, since every nth frame could fall in step with a slow camera.
        some = [
            moments[i]
            for i in np.random.default_rng(0).permutation(len(moments))[:_VERIFYING_FRAMES]
        ]
        return Calibrated(
            cards,
            verified(
                joint,
                run.voters(cards),
                self._evidence.frames(some, self._evidence.fused, "checking"),
            ),
        )

    def doubt(self, moments: Sequence[Moment]) -> str:
        """Why these labels should not be fitted. Empty if they may."""
        mappings = {name: network.mapping for name, network in self._run.networks.items()}
        frames = self._evidence.frames(moments, self._evidence.nearest, "checking the labels")
        return doubt_of(mappings, self._run.rig.class_names(), frames)

    def figures(
        self, moments: Sequence[Moment], before: Calibrated, new: Calibrated
    ) -> dict[tuple[str, ...], Figure]:
        """By subset of the experts, the smallest first."""
        run, names = self._run, list(self._run.networks)
        trusted = run.rig.file.fusion.trust_uncalibrated
        scorers = [
            Scorer(run.rig.class_names(), one.joint, run.voters(one.cards), trusted)
            for one in (new, before)
        ]
        subsets = [tuple(names[i] for i in subset) for subset in subsets_of(len(names))]
        choices = [Choice(method=AUTO, experts=subset) for subset in subsets]
        totals = sum(
            np.array([[scorer.counts(choice, frame) for scorer in scorers] for choice in choices])
            for frame in self._evidence.frames(moments, self._evidence.fused, "scoring")
        )
        return {
            subset: Figure(scorers[0].title(subset), *map(mean_iou, counts))
            for subset, counts in zip(subsets, np.asarray(totals), strict=True)
        }

    def _count(
        self, moments: Sequence[Moment], shots: dict[tuple[str, int], FrameRef]
    ) -> tuple[list[Tally], Cells]:
        run, classes = self._run, len(self._run.rig.classes())
        sample = CellSample(len(run.networks), classes)
        mappings = [network.mapping for network in run.networks.values()]
        tallies = [Tally.empty(mapping.own_classes) for mapping in mappings]
        for frame, (by_name, truth) in enumerate(self._evidence.frames(moments, shots, "counting")):
            tensors = [by_name.get(name) for name in run.networks]
            sample.add(frame, tensors, truth)
            tallies = [
                tally if tensor is None else tally + _tally(tensor, truth, mapping)
                for tally, tensor, mapping in zip(tallies, tensors, mappings, strict=True)
            ]
        return tallies, sample.cells()


def _tally(tensor: Tensor, truth: NDArray[np.uint8], mapping: ClassMapping) -> Tally:
    """In the expert's own classes, in the order in which the rig lists them."""
    own = joined((mapping,))
    return Tally.of_frame(own.gathered(tensor), own.own_labels(truth))


def stored_calibration(run: Run) -> Calibrated:
    """What the rig holds. A calibration of other weights is refused."""
    cards = {name: network.card for name, network in run.networks.items()}
    joint = run.rig.joint_calibration()
    for name, card in cards.items():
        digest, place = card.digest, None
        if card.calibration and not card.valid_calibration:
            place = run.rig.folder_of(name) / CARD_FILE
        elif joint and joint.weights_sha256.get(name, digest) != digest:
            place = run.rig.joint_path
        if place:
            raise FileError(
                f"{place}: its calibration is stale: it was made for other weights or classes than "
                f"those of the expert '{name}'; run seg-fusion calibrate, or evaluate with --folds"
            )
    return Calibrated(cards, joint)


_NAME = "new_expert"


def calibrate_alone(
    folder: Path,
    source: str,
    progress: Progress,
    rig: Rig | None = None,
    cameras: Sequence[str] = (),
    labels: Path | str | None = None,
) -> Card:
    """Its card with a calibration. A bag needs the rig and its cameras. Nothing is written."""
    card = read_card(folder)
    cameras = tuple(cameras or (spec.modality for spec in card.inputs))
    expert = {_NAME: ExpertEntry(model=str(folder), cameras=cameras, threads=spare_threads())}
    if rig is None:
        entries = {name: CameraEntry(topic=f"/{name}/image") for name in cameras}
        rig = Rig(folder / "rig.yaml", RigFile(cameras=entries, experts=expert))
    else:
        reference = rig.without_models([], card.classes).file.experts
        rig = replace(rig.with_experts({**reference, **expert}, card.classes), reads_joint=False)
    with open_run(rig, source, [_NAME], labels, progress, labelled_only=True) as run:
        run.require_fresh_labels()
        return Calibrator(run).fit(run.survey.labelled).cards[_NAME]
