"""Calibrates a rig's experts, each alone and all together, from a recording's labelled frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.calibration.cells import Cells, CellSample
from seg_fusion_ros.calibration.collect import CalibrationSet, Refs
from seg_fusion_ros.calibration.dirichlet import Tally, search_dirichlet
from seg_fusion_ros.calibration.plausibility import doubt_of
from seg_fusion_ros.calibration.select import count_pixels, fit_subsets, verified
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.experts.card import (
    CARD_FILE,
    Calibration,
    Card,
    Dirichlet,
    fingerprint_sample,
    read_card,
)
from seg_fusion_ros.experts.class_mapping import ClassMapping, joined
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.job import OfflineFusion
from seg_fusion_ros.fusion.joint import JointCalibration, subsets_of
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.fusion.methods import AUTO
from seg_fusion_ros.fusion.methods.params import Choice, SubsetFit
from seg_fusion_ros.host import spare_threads
from seg_fusion_ros.metrics import mean_iou
from seg_fusion_ros.recording.index import Moment
from seg_fusion_ros.recording.progress import Progress
from seg_fusion_ros.recording.run import Run, open_run
from seg_fusion_ros.rig import ExpertEntry, Rig, RigFile
from seg_fusion_ros.sensors.camera import CameraEntry
from seg_fusion_ros.sensors.health import loosened

_VERIFYING_FRAMES = 30
_NAME = "new_expert"


@dataclass(frozen=True)
class Calibrated:
    cards: dict[str, Card]
    joint: JointCalibration | None

    @cached_property
    def fingerprints(self) -> set[str]:
        """Of the images that it is known to be made from."""
        holders = [self.joint, *(card.calibration for card in self.cards.values())]
        return {one for holder in holders if holder for one in holder.fingerprints}


@dataclass(frozen=True)
class Fitted(Calibrated):
    joint: JointCalibration


class Figure(NamedTuple):
    """Of `auto` with some experts, on the calibration frames, as `evaluate` gives it."""

    title: str
    miou: float
    miou_before: float


class Calibrator:
    """It runs the experts once, and can then fit on any of the labelled moments."""

    def __init__(self, run: Run) -> None:
        self._run, self._set = run, CalibrationSet(run)
        self._names = list(run.experts)
        self._mappings = [expert.mapping for expert in run.experts.values()]

    def fit(self, moments: Sequence[Moment], what: str = "fitting") -> Fitted:
        tallies, cells = self._count(moments, self._set.nearest)
        self._require_evidence(tallies, cells, what)
        with self._run.progress(
            what, len(self._names) + len(subsets_of(len(self._names)))
        ) as advance:
            dirichlets = []
            for i, mapping in enumerate(self._mappings):
                own = cells.of([i]).in_own_classes(joined((mapping,)), [mapping])
                dirichlets.append(search_dirichlet(tallies[i], own))
                advance()
            subsets = self._fit_subsets(moments, cells, dirichlets, advance)
        alone = {fit.experts[0]: fit for fit in subsets if len(fit.experts) == 1}
        cards = {
            name: self._card(name, tally, dirichlet, alone[name], moments)
            for name, tally, dirichlet in zip(self._names, tallies, dirichlets, strict=True)
        }
        return Fitted(cards, self._verified(self._joint(cards, subsets, moments), cards, moments))

    def doubt(self, moments: Sequence[Moment]) -> str:
        """Why these labels should not be fitted. Empty if they may."""
        mappings = dict(zip(self._names, self._mappings, strict=True))
        frames = self._set.frames(moments, self._set.nearest, "checking the labels")
        return doubt_of(mappings, self._run.rig.class_names(), frames)

    def figures(
        self, moments: Sequence[Moment], before: Calibrated, new: Calibrated
    ) -> dict[tuple[str, ...], Figure]:
        """By subset of the experts, the smallest first."""
        rig, kernel = self._run.rig, open_kernel("cpu")
        classes, trusted = rig.class_names(), rig.file.fusion.trust_uncalibrated
        fusions = [
            OfflineFusion(classes, self._run.params(one.cards).values(), one.joint, kernel, trusted)
            for one in (new, before)
        ]
        subsets = [tuple(self._names[i] for i in one) for one in subsets_of(len(self._names))]
        choices = [Choice(method=AUTO, experts=subset) for subset in subsets]
        totals = sum(
            np.array([[count_pixels(one, choice, frame) for one in fusions] for choice in choices])
            for frame in self._set.frames(moments, self._set.fused, "scoring")
        )
        return {
            subset: Figure(fusions[0].rule_set(AUTO, subset).title, *map(mean_iou, counts))
            for subset, counts in zip(subsets, np.asarray(totals), strict=True)
        }

    def _count(self, moments: Sequence[Moment], refs: Refs) -> tuple[list[Tally], Cells]:
        sample = CellSample(len(self._names), len(self._run.rig.classes()))
        tallies = [Tally.empty(mapping.own_classes) for mapping in self._mappings]
        for frame, (by_name, truth) in enumerate(self._set.frames(moments, refs, "counting")):
            tensors = [by_name.get(name) for name in self._names]
            sample.add(frame, tensors, truth)
            tallies = [
                tally if tensor is None else tally + _tally(tensor, truth, mapping)
                for tally, tensor, mapping in zip(tallies, tensors, self._mappings, strict=True)
            ]
        return tallies, sample.cells()

    def _require_evidence(self, tallies: Sequence[Tally], cells: Cells, what: str) -> None:
        for i, name in enumerate(self._names):
            covered = self._mappings[i].seen[cells.truth]
            if not ((cells.seen_by([i]) & covered).any() and tallies[i].counts.any()):
                raise FileError(
                    f"{self._run.recording.name}: {what}: no labelled pixel has evidence from "
                    f"'{name}'; label frames in which its camera works, and check that depth is in "
                    "millimetres"
                )

    def _fit_subsets(
        self,
        moments: Sequence[Moment],
        nearest: Cells,
        dirichlets: Sequence[Dirichlet],
        advance: Callable[[], None],
    ) -> list[SubsetFit]:
        """Each expert alone on its nearest frames, and several on those that would be fused."""
        names, mappings = self._names, self._mappings
        topics = [[camera.topic for camera in self._run.cameras_of(name)] for name in names]
        if self._set.fused == self._set.nearest:
            return fit_subsets(names, nearest, dirichlets, advance, topics, mappings)
        fused = self._count(moments, self._set.fused)[1]
        together = fit_subsets(names, fused, dirichlets, advance, topics, mappings)
        fits = []
        for i, name in enumerate(names):
            fits += fit_subsets(
                [name], nearest.of([i]), [dirichlets[i]], lambda: None, (), [mappings[i]]
            )
        return fits + [fit for fit in together if len(fit.experts) > 1]

    def _card(
        self,
        name: str,
        tally: Tally,
        dirichlet: Dirichlet,
        alone: SubsetFit,
        moments: Sequence[Moment],
    ) -> Card:
        expert, refs = self._run.experts[name], self._set.usable(name, moments)
        own = joined((expert.mapping,))
        alone = alone.in_order(own.rig_ids)
        by_camera = zip(*(self._set.measures[name, ref.stamp_ns] for ref in refs), strict=True)
        calibration = Calibration(
            weights_sha256=expert.card.digest,
            source=self._run.recording.name,
            frames=len(refs),
            confusion=tuple(map(tuple, tally.counts.astype(np.int64).tolist())),
            dirichlet=dirichlet,
            pool=alone.pool,
            confidence=alone.confidence,
            picture_limits=tuple(map(loosened, by_camera)),
            fingerprints=fingerprint_sample(ref.fingerprint for ref in refs),
        ).in_order([own.columns[k] for k in expert.mapping.rig_ids])
        return expert.card.model_copy(update={"calibration": calibration})

    def _joint(
        self, cards: dict[str, Card], subsets: Sequence[SubsetFit], moments: Sequence[Moment]
    ) -> JointCalibration:
        refs = self._set.usable(self._names[0], moments)
        return JointCalibration(
            version=2,
            source=self._run.recording.name,
            frames=len(moments),
            classes=self._run.rig.class_names(),
            weights_sha256={name: card.digest for name, card in cards.items()},
            subsets=tuple(subsets),
            experts={name: card.calibration for name, card in cards.items()},
            fingerprints=fingerprint_sample(ref.fingerprint for ref in refs),
        )

    def _verified(
        self, joint: JointCalibration, cards: dict[str, Card], moments: Sequence[Moment]
    ) -> JointCalibration:
        # At random, since every nth frame could fall in step with a slow camera.
        chosen = np.random.default_rng(0).permutation(len(moments))[:_VERIFYING_FRAMES]
        frames = self._set.frames([moments[i] for i in chosen], self._set.fused, "checking")
        return verified(joint, self._run.params(cards), frames)


def _tally(tensor: Tensor, truth: NDArray[np.uint8], mapping: ClassMapping) -> Tally:
    """In the expert's own classes, in the order in which the rig lists them."""
    own = joined((mapping,))
    return Tally.of_frame(own.to_own_classes(tensor), own.own_labels(truth))


def stored_calibration(run: Run) -> Calibrated:
    """What the rig holds. A calibration of other weights is refused."""
    cards = {name: expert.card for name, expert in run.experts.items()}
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
        return Calibrator(run).fit(run.index.labelled).cards[_NAME]
