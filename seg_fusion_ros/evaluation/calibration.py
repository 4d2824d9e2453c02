"""Calibrates a rig's experts, each alone and all together, from a recording's labelled frames."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.evaluation.evidence import Evidence
from seg_fusion_ros.evaluation.feed import Shot
from seg_fusion_ros.evaluation.run import Run
from seg_fusion_ros.evaluation.survey import Moment
from seg_fusion_ros.experts.calibration import Calibration, Dirichlet, fingerprint_sample
from seg_fusion_ros.experts.card import CARD_FILE, Card
from seg_fusion_ros.experts.scope import Scope
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.fitting.card import Tally, search_dirichlet
from seg_fusion_ros.fusion.fitting.cells import Cells, CellSample
from seg_fusion_ros.fusion.fitting.subsets import fit_subsets
from seg_fusion_ros.fusion.fitting.verification import verified
from seg_fusion_ros.fusion.joint import JointCalibration, SubsetFit, subsets_of
from seg_fusion_ros.sensors.health import loosened

_VERIFYING_FRAMES = 30


@dataclass(frozen=True)
class Calibrated:
    cards: dict[str, Card]
    joint: JointCalibration | None

    @cached_property
    def fingerprints(self) -> set[str]:
        """Of the pictures that it is known to be made from."""
        holders = [self.joint, *(card.calibration for card in self.cards.values())]
        return {one for holder in holders if holder for one in holder.fingerprints}


class Calibrator:
    """It runs the experts once, and can then fit on any of the labelled moments."""

    def __init__(self, run: Run) -> None:
        self._run, self._evidence = run, Evidence(run)

    def fit(self, moments: Sequence[Moment], what: str = "fitting") -> Calibrated:
        run, names = self._run, list(self._run.networks)
        tallies, cells = self._count(moments, self._evidence.nearest)
        for index, name in enumerate(names):
            if not (cells.seen_by([index]).any() and tallies[index].counts.any()):
                raise FileError(
                    f"{run.recording.name}: {what}: no labelled pixel has evidence from '{name}'; "
                    "label frames in which its camera works, and check that depth is in millimetres"
                )
        with run.progress(what, len(names) + len(subsets_of(len(names)))) as advance:
            fits = [self._fit_alone(i, tallies[i], cells, advance) for i in range(len(names))]
            dirichlets = [
                None if network.scope.partial else dirichlet
                for network, (dirichlet, _) in zip(run.networks.values(), fits, strict=True)
            ]
            cameras = list(map(run.topics_of, names))
            if self._evidence.fused == self._evidence.nearest:
                subsets = fit_subsets(names, cells, dirichlets, advance, cameras)
            else:
                together = fit_subsets(
                    names,
                    self._count(moments, self._evidence.fused)[1],
                    dirichlets,
                    advance,
                    cameras,
                )
                subsets = [
                    fit_subsets([name], cells.of([index]), [dirichlets[index]], lambda: None)[0]
                    for index, name in enumerate(names)
                    if dirichlets[index]
                ] + [fit for fit in together if len(fit.experts) > 1]
        cards, by_experts = {}, {fit.experts: fit for fit in subsets}
        for name, tally, (dirichlet, apart) in zip(names, tallies, fits, strict=True):
            alone = apart or by_experts[name,]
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
            )
            if not network.scope.partial:
                calibration = calibration.in_order(np.argsort(network.scope.columns).tolist())
            cards[name] = network.card.model_copy(update={"calibration": calibration})
        joint = JointCalibration(
            version=1,
            source=run.recording.name,
            frames=len(moments),
            classes=run.rig.class_names(),
            weights_sha256={name: card.digest for name, card in cards.items()},
            subsets=tuple(subsets),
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

    def _fit_alone(
        self, index: int, tally: Tally, cells: Cells, advance: Callable[[], None]
    ) -> tuple[Dirichlet, SubsetFit | None]:
        """An expert that knows only some classes is fitted on those, apart from the joint fit."""
        (name, network), own = list(self._run.networks.items())[index], cells.of([index])
        if network.scope.partial:
            own = own.in_own_classes(network.scope)
        dirichlet = search_dirichlet(tally, own)
        advance()
        if not network.scope.partial:
            return dirichlet, None
        return dirichlet, fit_subsets([name], own, [dirichlet], lambda: None)[0]

    def _count(
        self, moments: Sequence[Moment], shots: dict[tuple[str, int], Shot]
    ) -> tuple[list[Tally], Cells]:
        run, classes = self._run, len(self._run.rig.classes())
        sample = CellSample(len(run.networks), classes)
        scopes = [network.scope for network in run.networks.values()]
        tallies = [Tally.empty(scope.own_classes) for scope in scopes]
        for frame, (by_name, truth) in enumerate(self._evidence.frames(moments, shots, "counting")):
            tensors = [by_name.get(name) for name in run.networks]
            sample.add(frame, tensors, truth)
            tallies = [
                tally if tensor is None else tally + _tally(tensor, truth, scope)
                for tally, tensor, scope in zip(tallies, tensors, scopes, strict=True)
            ]
        return tallies, sample.cells()


def _tally(tensor: Tensor, truth: NDArray[np.uint8], scope: Scope) -> Tally:
    if scope.partial:
        return Tally.of_frame(scope.gathered(tensor), scope.own_labels(truth))
    return Tally.of_frame(tensor, truth)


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
