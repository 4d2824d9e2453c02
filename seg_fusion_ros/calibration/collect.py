"""Runs the experts on a recording's labelled frames, and keeps their tensors for calibrating."""

import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion.registration import DepthImage
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor, Streams
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser
from seg_fusion_ros.recording.index import CameraIndex, FrameRef, Moment
from seg_fusion_ros.recording.progress import tracked
from seg_fusion_ros.recording.run import Run
from seg_fusion_ros.sensors.health import LOOSEST, Measures

LabelledTensors = tuple[Mapping[str, Tensor], NDArray[np.uint8]]
"""The tensors by expert, and the labels."""
Refs = dict[tuple[str, int], FrameRef]
"""By expert and the stamp of a labelled moment."""

_NOTHING = np.zeros((0, 0, 0), np.uint8)


class CalibrationSet:
    """The experts' tensors for the labelled frames, through the encoding that fusion will see.

    A card is fitted on the expert's frame `nearest` to each label. The joint fit takes the frames
    that would really be `fused`, where a slow camera's is older and so worth less. Images that
    are blind under any limits are left out.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self.nearest: Refs = {}
        self.fused: Refs = {}
        self.measures: dict[tuple[str, int], tuple[Measures, ...]] = {}
        """By expert and stamp, of the images whose tensors are in the cache."""
        self._depths: dict[tuple[str, int], DepthImage] = {}
        """By topic and stamp. Their pixels are in the cache."""
        matches = _matches(run.index.by_expert, run.rig.file.fusion)
        for name, own in run.index.by_expert.items():
            for stamp_ns in (moment.stamp_ns for moment in run.index.labelled):
                fused_ns = matches.get(stamp_ns, {}).get(name, stamp_ns)
                for refs, wanted_ns in ((self.nearest, stamp_ns), (self.fused, fused_ns)):
                    if ref := own.nearest(wanted_ns):
                        refs[name, stamp_ns] = ref
                        run.experts[name].needed_again.add(ref.fingerprint)
        self._collect()

    def frames(self, moments: Sequence[Moment], refs: Refs, what: str) -> Iterator[LabelledTensors]:
        run = self._run
        for moment in tracked(moments, run.progress, what, len(moments)):
            assert moment.labels is not None
            tensors = {
                name: run.cache.get((name, ref.stamp_ns))
                for name in run.experts
                if (ref := refs.get((name, moment.stamp_ns)))
                and (name, ref.stamp_ns) in self.measures
            }
            yield self._registered(tensors, moment), run.index.labels.read(moment.labels)

    def usable(self, name: str, moments: Sequence[Moment]) -> list[FrameRef]:
        refs = (self.nearest.get((name, moment.stamp_ns)) for moment in moments)
        return [ref for ref in refs if ref and (name, ref.stamp_ns) in self.measures]

    def _collect(self) -> None:
        """Every image is checked, as in a node. Only the wanted ones go through the network."""
        run = self._run
        pairs = (*self.nearest.items(), *self.fused.items())
        wanted = {(name, ref.stamp_ns) for (name, _), ref in pairs}
        depth_keys = {key for moment in run.index.labelled for key in self._depth_keys(moment)}
        for event in run.events("running the experts", limits=LOOSEST, wanted=wanted):
            if (depth := event.depth) and (key := (depth.view.topic, depth.stamp_ns)) in depth_keys:
                run.cache.put(key, depth.metres)
                self._depths[key] = replace(depth, metres=np.zeros((0, 0), np.float32))
            for name, _, result in event.received:
                output = result.result().output if result else None  # The index counts bad frames.
                if (
                    output
                    and output.tensor is not None
                    and (name, output.stamp_ns) not in self.measures
                ):
                    run.cache.put(
                        (name, output.stamp_ns),
                        run.experts[name].mapping.to_rig_classes(output.tensor),
                    )
                    self.measures[name, output.stamp_ns] = output.health.measures

    def _registered(self, tensors: dict[str, Tensor], moment: Moment) -> dict[str, Tensor]:
        run = self._run
        if tensors.keys().isdisjoint(run.index.warped):
            return tensors
        keys = self._depth_keys(moment) & self._depths.keys()
        depths = [replace(self._depths[key], metres=run.cache.get(key)) for key in keys]
        sources = [run.index.by_expert[name].view for name in tensors]
        registration = run.registration(sources, run.index.view, moment.stamp_ns, depths)
        return dict(zip(tensors, registration.tensors(list(tensors.values())), strict=True))

    def _depth_keys(self, moment: Moment) -> set[tuple[str, int]]:
        refs = self._run.depth_refs_at(moment.stamp_ns)
        return {(camera.topic, ref.stamp_ns) for camera, ref in refs.items()}


def _matches(
    experts: Mapping[str, CameraIndex], settings: FusionSettings
) -> dict[int, dict[str, int]]:
    """By the stamp of each frame that would be fused, each expert's stamp.

    The synchroniser needs only the times for this, so no network runs on unlabelled frames.
    """
    origin_ns = min(own.first_time_ns for own in experts.values())
    times = [
        StampedTensor(
            name,
            ref.stamp_ns,
            (ref.time_ns - origin_ns) / 1e9,
            _NOTHING,
            ref.age_s,
            delay_s=own.camera.delay_s,
        )
        for name, own in experts.items()
        for ref in own.refs
    ]
    waiting = deque(sorted(times, key=lambda one: one.arrival_s))
    streams, synchroniser, matches = Streams(settings), DeadlineSynchroniser(settings), {}
    while (
        now_s := min(synchroniser.wake_s, waiting[0].arrival_s if waiting else math.inf)
    ) < math.inf:
        while waiting and waiting[0].arrival_s <= now_s:
            streams.add(waiting.popleft())
        while match := synchroniser.poll(streams.of(experts), now_s):
            matches[match.lead.stamp_ns] = {one.expert: one.stamp_ns for one in match.inputs}
    return matches
