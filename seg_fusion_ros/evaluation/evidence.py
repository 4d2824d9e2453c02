"""Runs the experts on a recording's labelled frames, for calibrating."""

from collections.abc import Iterator, Sequence

import numpy as np

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.evaluation.feed import Shot
from seg_fusion_ros.evaluation.pairing import pairings
from seg_fusion_ros.evaluation.run import Run
from seg_fusion_ros.evaluation.survey import Moment
from seg_fusion_ros.experts.lookout import Lookout
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.depths import Depths, DepthShot
from seg_fusion_ros.fusion.fitting.verification import Frame
from seg_fusion_ros.fusion.registration import Registration
from seg_fusion_ros.progress import tracked
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.health import LOOSEST
from seg_fusion_ros.sensors.measures import Measures


class Evidence:
    """The experts' tensors for the labelled frames, through the encoding that fusion will see.

    A card is fitted on the expert's frame nearest to each label. The joint fit takes the frames
    that would really be fused, where a slow camera's is older and so worth less. Pictures that
    are blind under any limits are left out.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.measures: dict[tuple[str, int], tuple[Measures, ...]] = {}
        """By expert and stamp, of the pictures whose tensors are on the shelf."""
        self.nearest: dict[tuple[str, int], Shot] = {}
        self.fused: dict[tuple[str, int], Shot] = {}
        """Both by expert and the moment's stamp."""
        self._depths: dict[tuple[str, int], View] = {}
        """By topic and stamp, of the depth pictures on the shelf."""
        frames = pairings(run.survey.feeds, run.rig.file.fusion)
        for name, feed in run.survey.feeds.items():
            for stamp_ns in (moment.stamp_ns for moment in run.survey.labelled):
                fused_ns = frames.get(stamp_ns, {}).get(name, stamp_ns)
                for shots, wanted_ns in ((self.nearest, stamp_ns), (self.fused, fused_ns)):
                    if shot := feed.nearest(wanted_ns):
                        shots[name, stamp_ns] = shot
                        run.networks[name].needed_again.add(shot.fingerprint)
        pairs = (*self.nearest.items(), *self.fused.items())
        self._infer({(name, shot.stamp_ns) for (name, _), shot in pairs})

    def frames(
        self, moments: Sequence[Moment], shots: dict[tuple[str, int], Shot], what: str
    ) -> Iterator[Frame]:
        run = self._run
        for moment in tracked(moments, run.progress, what, len(moments)):
            assert moment.labels is not None
            tensors = {
                name: run.shelf.get((name, shot.stamp_ns))
                for name in run.networks
                if (shot := shots.get((name, moment.stamp_ns)))
                and (name, shot.stamp_ns) in self.measures
            }
            yield self._registered(tensors, moment), run.survey.truth.read(moment.labels)

    def _registered(self, tensors: dict[str, Tensor], moment: Moment) -> dict[str, Tensor]:
        survey, settings = self._run.survey, self._run.rig.file.fusion
        if not any(sights := tuple(survey.sights[name] for name in tensors)):
            return tensors
        depths = Depths(survey.geometry, settings.max_age_s)
        for key in self._depth_keys(moment) & self._depths.keys():
            metres = self._run.shelf.get(key).view(np.float32)
            depths.add(DepthShot(self._depths[key], key[1], key[1], metres))
        depth = depths.at(moment.stamp_ns, survey.view)
        registration = Registration(sights, depth, settings.plane_distance_m)
        return dict(zip(tensors, registration.tensors(list(tensors.values())), strict=True))

    def _depth_keys(self, moment: Moment) -> set[tuple[str, int]]:
        shots = ((feed, feed.nearest(moment.stamp_ns)) for feed in self._run.survey.depths)
        return {(feed.camera.topic, shot.stamp_ns) for feed, shot in shots if shot}

    def seen(self, name: str, moments: Sequence[Moment]) -> list[Shot]:
        shots = (self.nearest.get((name, moment.stamp_ns)) for moment in moments)
        return [shot for shot in shots if shot and (name, shot.stamp_ns) in self.measures]

    def _infer(self, wanted: set[tuple[str, int]]) -> None:
        """Every picture is judged, as in a node. Only the wanted ones meet the network."""
        run = self._run
        readers = {name: run.reader(name) for name in run.networks}
        lookouts = {name: self._new_lookout(name) for name in run.networks}
        depth_keys = {key for moment in run.survey.labelled for key in self._depth_keys(moment)}
        for recorded in run.camera_messages("running the experts"):
            if (shot := run.depth_in(recorded)) and (recorded.topic, shot.stamp_ns) in depth_keys:
                run.shelf.put((recorded.topic, shot.stamp_ns), shot.metres.view(np.uint8))
                self._depths[recorded.topic, shot.stamp_ns] = shot.view
            for name, network in run.networks.items():
                if not (frames := readers[name].hear(recorded)[1]):
                    continue
                try:
                    pictures, key = readers[name].pictures(frames), (name, frames[0].stamp_ns)
                    if run.has_unrelated_frames:
                        lookouts[name] = self._new_lookout(name)
                    verdict = lookouts[name].judge(pictures, frames[0].stamp_ns)
                    if verdict.votes and key in wanted and key not in self.measures:
                        tensor = network.infer(pictures, verdict.weight).tensor
                        run.shelf.put(key, network.scope.spread(tensor))
                        self.measures[key] = verdict.measures
                except MessageError:
                    continue  # The survey has counted it.

    def _new_lookout(self, name: str) -> Lookout:
        tolerate = self._run.rig.file.experts[name].tolerate
        return Lookout(self._run.networks[name].card, tolerate, LOOSEST)
