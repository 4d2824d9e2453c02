"""Runs the experts on a recording's labelled frames, for calibrating."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from seg_fusion_ros.calibration.select import LabelledTensors
from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.health_check import HealthCheck
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.registration import DepthBuffer, DepthImage, Registration
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser, Match
from seg_fusion_ros.recording.index import CameraIndex, FrameRef, Moment
from seg_fusion_ros.recording.progress import tracked
from seg_fusion_ros.recording.run import Run
from seg_fusion_ros.sensors.geometry import View
from seg_fusion_ros.sensors.health import LOOSEST, Measures


class CalibrationSet:
    """The experts' tensors for the labelled frames, through the encoding that fusion will see.

    A card is fitted on the expert's frame nearest to each label. The joint fit takes the frames
    that would really be fused, where a slow camera's is older and so worth less. Images that
    are blind under any limits are left out.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.measures: dict[tuple[str, int], tuple[Measures, ...]] = {}
        """By expert and stamp, of the images whose tensors are on the cache."""
        self.nearest: dict[tuple[str, int], FrameRef] = {}
        self.fused: dict[tuple[str, int], FrameRef] = {}
        """Both by expert and the moment's stamp."""
        self._depths: dict[tuple[str, int], View] = {}
        """By topic and stamp, of the depth images on the cache."""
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
        self, moments: Sequence[Moment], shots: dict[tuple[str, int], FrameRef], what: str
    ) -> Iterator[LabelledTensors]:
        run = self._run
        for moment in tracked(moments, run.progress, what, len(moments)):
            assert moment.labels is not None
            tensors = {
                name: run.cache.get((name, shot.stamp_ns))
                for name in run.networks
                if (shot := shots.get((name, moment.stamp_ns)))
                and (name, shot.stamp_ns) in self.measures
            }
            yield self._registered(tensors, moment), run.survey.truth.read(moment.labels)

    def _registered(self, tensors: dict[str, Tensor], moment: Moment) -> dict[str, Tensor]:
        survey, settings = self._run.survey, self._run.rig.file.fusion
        if not any(pairs := tuple(survey.pairs[name] for name in tensors)):
            return tensors
        depths = DepthBuffer(survey.geometry, settings.max_age_s)
        for key in self._depth_keys(moment) & self._depths.keys():
            metres = self._run.cache.get(key).view(np.float32)
            depths.add(DepthImage(self._depths[key], key[1], key[1], metres))
        depth = depths.at(moment.stamp_ns, survey.view)
        registration = Registration(pairs, depth, settings.plane_distance_m)
        return dict(zip(tensors, registration.tensors(list(tensors.values())), strict=True))

    def _depth_keys(self, moment: Moment) -> set[tuple[str, int]]:
        shots = ((feed, feed.nearest(moment.stamp_ns)) for feed in self._run.survey.depths)
        return {(feed.camera.topic, shot.stamp_ns) for feed, shot in shots if shot}

    def seen(self, name: str, moments: Sequence[Moment]) -> list[FrameRef]:
        shots = (self.nearest.get((name, moment.stamp_ns)) for moment in moments)
        return [shot for shot in shots if shot and (name, shot.stamp_ns) in self.measures]

    def _infer(self, wanted: set[tuple[str, int]]) -> None:
        """Every image is judged, as in a node. Only the wanted ones meet the network."""
        run = self._run
        readers = {name: run.reader(name) for name in run.networks}
        health_checks = {name: self._new_health_check(name) for name in run.networks}
        depth_keys = {key for moment in run.survey.labelled for key in self._depth_keys(moment)}
        for recorded in run.camera_messages("running the experts"):
            if (shot := run.depth_in(recorded)) and (recorded.topic, shot.stamp_ns) in depth_keys:
                run.cache.put((recorded.topic, shot.stamp_ns), shot.metres.view(np.uint8))
                self._depths[recorded.topic, shot.stamp_ns] = shot.view
            for name, network in run.networks.items():
                if not (frames := readers[name].hear(recorded)[1]):
                    continue
                try:
                    images, key = readers[name].images(frames), (name, frames[0].stamp_ns)
                    if run.has_unrelated_frames:
                        health_checks[name] = self._new_health_check(name)
                    health = health_checks[name].judge(images, frames[0].stamp_ns)
                    if health.votes and key in wanted and key not in self.measures:
                        tensor = network.infer(images, health.weight).tensor
                        run.cache.put(key, network.mapping.spread(tensor))
                        self.measures[key] = health.measures
                except MessageError:
                    continue  # The survey has counted it.

    def _new_health_check(self, name: str) -> HealthCheck:
        tolerate = self._run.rig.file.experts[name].tolerate
        return HealthCheck(self._run.networks[name].card, tolerate, LOOSEST)


_NO_TENSOR = np.zeros((0, 0, 0), np.uint8)


def pairings(
    feeds: Mapping[str, CameraIndex], settings: FusionSettings
) -> dict[int, dict[str, int]]:
    """By the fused frame's stamp, each expert's stamp. A slower camera's is often an old one."""
    origin_ns = min(feed.first_time_ns for feed in feeds.values())
    answers = [
        StampedTensor(
            name,
            s.stamp_ns,
            (s.time_ns - origin_ns) / 1e9,
            _NO_TENSOR,
            s.age_s,
            delay_s=feed.camera.delay_s,
        )
        for name, feed in feeds.items()
        for s in feed.shots
    ]
    arrivals = deque(sorted(answers, key=lambda answer: answer.arrival_s))
    synchroniser, frames, wake_s = DeadlineSynchroniser(settings), {}, math.inf
    while (now_s := min(wake_s, arrivals[0].arrival_s if arrivals else math.inf)) < math.inf:
        while arrivals and arrivals[0].arrival_s <= now_s:
            synchroniser.add(arrivals.popleft())
        while isinstance(outcome := synchroniser.poll(list(feeds), now_s), Match):
            frames[outcome.lead.stamp_ns] = {a.expert: a.stamp_ns for a in outcome.answers}
        wake_s = outcome
    return frames
