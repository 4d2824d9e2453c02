"""The experts' side of a replay. Each works on its own thread, some messages ahead."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.camera_input import CameraMessage
from seg_fusion_ros.experts.health_check import HealthCheck, ImageHealth
from seg_fusion_ros.experts.tensor import VARIANCE_ENCODING, tensor_encoding
from seg_fusion_ros.fusion.registration import DepthImage
from seg_fusion_ros.recording.faults import Fault, Injector
from seg_fusion_ros.recording.messages import image_message
from seg_fusion_ros.recording.run import Run
from seg_fusion_ros.sensors.decoding import ImageFields
from seg_fusion_ros.sensors.image import CameraImage, Size, shrunk, width_of

THUMBNAIL_WIDTH = 240
_AHEAD = 24


@dataclass(frozen=True)
class Look:
    """What an expert made of one camera frame."""

    expert: str
    stamp_ns: int
    time_s: float
    """When its tensor and heartbeat arrive."""
    frame_id: str
    size: Size = (0, 0)
    health: ImageHealth | None = None
    """None for a frame that was dropped."""
    problem: str = ""
    tensor: ImageFields | None = None
    variance: ImageFields | None = None
    image: CameraImage | None = None
    """Small, and of labelled frames only."""


class Step(NamedTuple):
    """One message of the recording."""

    time_s: float
    depth: DepthImage | None
    arrivals: list[tuple[str, int, Future[Look] | None]]
    """An expert, which of its cameras this is, and its look if that completes a set."""


class Viewing:
    def __init__(
        self, run: Run, faults: Sequence[Fault], latency_s: float, sampled: Collection[str]
    ) -> None:
        """The `sampled` experts give their variance."""
        self._run, self._faults, self._latency_s, self._sampled = run, faults, latency_s, sampled
        self._readers = {name: run.reader(name) for name in run.networks}
        self._health_checks = {name: self._new_health_check(name) for name in run.networks}
        self._after_fault = dict.fromkeys(run.networks, False)
        self._shown = {
            (name, shot.stamp_ns)
            for moment in run.survey.labelled
            for name, feed in run.survey.feeds.items()
            if (shot := feed.nearest(moment.stamp_ns))
        }

    def steps(self) -> Iterator[Step]:
        with ExitStack() as stack:
            threads = {name: ThreadPoolExecutor(1) for name in self._readers}
            for thread in threads.values():
                stack.callback(thread.shutdown, cancel_futures=True)
            started: deque[Step] = deque()
            for step in self._start(threads):
                started.append(step)
                if len(started) > _AHEAD:
                    yield started.popleft()
            yield from started

    def _start(self, threads: Mapping[str, Executor]) -> Iterator[Step]:
        time_s = 0.0
        for recorded in Injector(self._faults).apply(self._run.camera_messages("replaying")):
            time_s = max((recorded.time_ns - self._run.survey.origin_ns) / 1e9, time_s)
            step = Step(time_s, self._run.depth_in(recorded), [])
            for name, reader in self._readers.items():
                camera, frames = reader.hear(recorded)
                if camera is not None:
                    look = self._start_look(threads[name], name, frames, time_s) if frames else None
                    step.arrivals.append((name, camera, look))
            yield step

    def _start_look(
        self, thread: Executor, name: str, frames: Sequence[CameraMessage], time_s: float
    ) -> Future[Look]:
        bare = Look(name, frames[0].stamp_ns, time_s + self._latency_s, frames[0].frame_id)
        try:  # Here, since it reads the CameraInfo of this moment.
            images = self._readers[name].images(frames)
        except MessageError as error:
            return thread.submit(replace, bare, problem=str(error))
        return thread.submit(self._look, bare, images)

    def _new_health_check(self, name: str) -> HealthCheck:
        card, tolerate = self._run.networks[name].card, self._run.rig.file.experts[name].tolerate
        return HealthCheck(card, tolerate, clock=None if self._run.has_unrelated_frames else "real")

    def _is_struck(self, name: str, time_s: float) -> bool:
        cameras = self._run.survey.cameras_of(name)
        return any(one.strikes(cameras) and one.is_on(round(time_s, 6)) for one in self._faults)

    def _look(self, bare: Look, images: Sequence[CameraImage]) -> Look:
        name = bare.expert
        infer = partial(self._run.networks[name].infer, sample=name in self._sampled)
        # An injected fault lasts in time. Otherwise a split's frames have nothing in common.
        struck = self._after_fault[name] or self._is_struck(name, bare.time_s - self._latency_s)
        if self._run.has_unrelated_frames and not struck:
            self._health_checks[name] = self._new_health_check(name)
        try:
            health, inference = self._health_checks[name].answer(images, bare.stamp_ns, infer)
        except MessageError as error:
            return replace(bare, problem=str(error))
        self._after_fault[name] = struck and not health.votes
        look = replace(bare, size=images[0].size, health=health)
        if (name, bare.stamp_ns) in self._shown:
            look = replace(look, image=shrunk(images[0], width_of(look.size, THUMBNAIL_WIDTH)))
        if inference is None:
            return look
        tensor, variance = inference
        look = replace(look, tensor=image_message(tensor, tensor_encoding(tensor), None))
        if variance is None:
            return look
        return replace(look, variance=image_message(variance, VARIANCE_ENCODING, None))
