"""Calibrates a rig's experts, each alone and all together, from a recording's labelled frames."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from seg_fusion_ros.data.recording import IMAGE
from seg_fusion_ros.errors import FileError, MessageError
from seg_fusion_ros.evaluation.progress import tracked
from seg_fusion_ros.evaluation.run import Run
from seg_fusion_ros.evaluation.survey import Moment, Shot
from seg_fusion_ros.experts.card import CARD_FILE, Calibration, Card, fingerprint_sample
from seg_fusion_ros.experts.lookout import Lookout
from seg_fusion_ros.fusion.fitting.card import Tally, search_dirichlet
from seg_fusion_ros.fusion.fitting.cells import CellSample
from seg_fusion_ros.fusion.fitting.subsets import fit_subsets
from seg_fusion_ros.fusion.joint import JointCalibration, subsets_of
from seg_fusion_ros.sensors.decoding import decode, intrinsics_from_info
from seg_fusion_ros.sensors.health import LOOSEST, loosened
from seg_fusion_ros.sensors.measures import Measures


@dataclass(frozen=True)
class Calibrated:
    cards: dict[str, Card]
    joint: JointCalibration | None


@dataclass(frozen=True)
class _Sighting:
    shot: Shot
    measures: Measures


class Evidence:
    """The experts' tensors for the labelled frames, through the encoding that fusion will see.

    Pictures that are blind under any limits are left out.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._sightings: dict[tuple[str, int], _Sighting] = {}
        feeds, skew_s = run.survey.feeds, run.rig.file.fusion.max_skew_s
        wanted: dict[tuple[str, int], list[tuple[int, Shot]]] = {}
        for moment in run.survey.labelled:
            for name, feed in feeds.items():
                if shot := feed.nearest(moment.stamp_ns, skew_s):
                    wanted.setdefault((name, shot.stamp_ns), []).append((moment.stamp_ns, shot))
                    run.networks[name].needed_again.add(shot.fingerprint)
        self._infer(wanted)

    def fit(self, moments: Sequence[Moment], what: str = "fitting") -> Calibrated:
        run, names = self._run, list(self._run.networks)
        classes = run.rig.class_names()
        sample, tallies = (
            CellSample(len(names), len(classes)),
            [Tally.empty(len(classes))] * len(names),
        )
        for frame, moment in enumerate(tracked(moments, run.progress, "counting", len(moments))):
            assert moment.labels is not None
            truth = run.survey.truth.read(moment.labels)
            keys = [(name, moment.stamp_ns) for name in names]
            tensors = [run.shelf.get(key) if key in self._sightings else None for key in keys]
            sample.add(frame, tensors, truth)
            tallies = [
                tally if tensor is None else tally + Tally.of_frame(tensor, truth)
                for tally, tensor in zip(tallies, tensors, strict=True)
            ]
        cells = sample.cells()
        for index, name in enumerate(names):
            if not cells.seen_by([index]).any():
                raise FileError(
                    f"{run.recording.name}: no labelled pixel has evidence from '{name}'; check "
                    "ignore_label, that its camera is not blind, and that depth is in millimetres"
                )
        with run.progress(what, len(names) + len(subsets_of(len(names)))) as advance:
            dirichlets = []
            for index, tally in enumerate(tallies):
                dirichlets.append(search_dirichlet(tally, cells.of([index])))
                advance()
            subsets = fit_subsets(names, cells, dirichlets, advance)

        cards = {}
        for name, tally, dirichlet, alone in zip(names, tallies, dirichlets, subsets, strict=False):
            network, seen = run.networks[name], list(self._seen(name, moments))
            calibration = Calibration(
                weights_sha256=network.card.weights.sha256,
                source=run.recording.name,
                frames=len(seen),
                confusion=tuple(map(tuple, tally.counts.astype(np.int64).tolist())),
                dirichlet=dirichlet,
                pool=alone.pool,
                confidence=alone.confidence,
                picture_limits=loosened([sighting.measures for sighting in seen]),
                fingerprints=fingerprint_sample(sighting.shot.fingerprint for sighting in seen),
            ).in_order(np.argsort(network.order).tolist())
            cards[name] = network.card.model_copy(update={"calibration": calibration})
        joint = JointCalibration(
            version=1,
            source=run.recording.name,
            frames=len(moments),
            classes=classes,
            weights_sha256={name: card.weights.sha256 for name, card in cards.items()},
            subsets=tuple(subsets),
            fingerprints=fingerprint_sample(
                s.shot.fingerprint for s in self._seen(names[0], moments)
            ),
        )
        return Calibrated(cards, joint)

    def _seen(self, name: str, moments: Sequence[Moment]) -> Iterable[_Sighting]:
        return filter(None, (self._sightings.get((name, m.stamp_ns)) for m in moments))

    def _infer(self, wanted: dict[tuple[str, int], list[tuple[int, Shot]]]) -> None:
        """`wanted` gives, by expert and picture stamp, the moments that the picture serves."""
        run, feeds = self._run, self._run.survey.feeds
        intrinsics = {name: feed.intrinsics for name, feed in feeds.items()}
        lookouts = {
            name: Lookout(network.card, run.rig.file.experts[name].tolerate, LOOSEST)
            for name, network in run.networks.items()
        }
        for recorded in run.camera_messages("running the experts"):
            for name, network in run.networks.items():
                camera = feeds[name].camera
                if recorded.topic == camera.info_topic:
                    intrinsics[name] = intrinsics_from_info(recorded.message)
                if recorded.topic != camera.topic or recorded.kind != IMAGE:
                    continue
                try:
                    picture = decode(recorded.message, camera.modality, intrinsics[name])
                    verdict = lookouts[name].judge(picture, recorded.stamp_ns)
                    served = wanted.pop((name, recorded.stamp_ns), [])
                    if not (served and verdict.votes):
                        continue
                    tensor = network.infer([picture], verdict.weight).take(network.order, axis=2)
                except MessageError:
                    continue  # The survey has counted it.
                for stamp_ns, shot in served:
                    run.shelf.put((name, stamp_ns), tensor)
                    self._sightings[name, stamp_ns] = _Sighting(shot, verdict.measures)


def stored_calibration(run: Run) -> Calibrated:
    """What the rig holds. A calibration of other weights is refused."""
    cards = {name: network.card for name, network in run.networks.items()}
    joint = run.rig.joint_calibration()
    for name, card in cards.items():
        digest, place = card.weights.sha256, None
        if card.calibration and not card.valid_calibration:
            place = run.rig.folder_of(name) / CARD_FILE
        elif joint and joint.weights_sha256.get(name, digest) != digest:
            place = run.rig.joint_path
        if place:
            raise FileError(
                f"{place}: its calibration is stale: it was made for other weights than those of "
                f"the expert '{name}'; run seg-fusion calibrate, or evaluate with --folds"
            )
    return Calibrated(cards, joint)
