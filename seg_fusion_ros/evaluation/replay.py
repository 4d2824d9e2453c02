"""Drives fusion engines from a recording, on its clock.

It does what the nodes do, less DDS: each tensor and heartbeat reaches the engines in the same
form and order. A tensor arrives a declared latency after its image, so a run is repeatable.
"""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

from seg_fusion_ros.calibration.calibrator import Calibrated
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.heartbeat import HEARTBEAT_PERIOD_S, heartbeat_values
from seg_fusion_ros.experts.pipeline import ExpertOutput
from seg_fusion_ros.experts.status import ExpertStatus
from seg_fusion_ros.experts.tensor import VARIANCE_ENCODING, tensor_encoding
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.job import Job
from seg_fusion_ros.fusion.kernels import Kernel
from seg_fusion_ros.recording.faults import LONGEST_DELAY_S, Fault
from seg_fusion_ros.recording.index import Moment
from seg_fusion_ros.recording.messages import image_message
from seg_fusion_ros.recording.run import Processed, Run
from seg_fusion_ros.sensors.image import shrunk, width_of

THUMBNAIL_WIDTH = 240
_LONG_SILENCE_S = 10.0
_LONGEST_SPREAD_S = 2.0


class Setup(NamedTuple):
    """One fusion node: its method, and the experts that it subscribes to."""

    method: str
    experts: tuple[str, ...]


class TimedJob(NamedTuple):
    stamp_ns: int
    time_s: float
    job: Job


@dataclass(frozen=True)
class MomentResult:
    """What came of a moment, once nothing more can arrive for it."""

    moment: Moment
    experts: dict[str, Processed | None]
    """Their outputs have an image only if the moment is labelled, and then a small one."""
    jobs: dict[Setup, TimedJob | None]


Stamped = TypeVar("Stamped", Processed, TimedJob)


class Replay:
    def __init__(
        self,
        run: Run,
        calibrated: Calibrated,
        setups: Iterable[Setup],
        kernel: Kernel,
        latency_s: float,
        faults: Sequence[Fault] = (),
    ) -> None:
        self._run, self._latency_s, self._faults = run, latency_s, faults
        settings, index = run.rig.file.fusion, run.index
        self.engines = {
            setup: Engine(
                run.rig.class_names(),
                setup.experts,
                settings.model_copy(update={"method": setup.method}),
                kernel,
                joint=calibrated.joint,
                geometry=index.geometry,
                view=index.view,
            )
            for setup in setups
        }
        self._statuses = {}
        for name in run.experts:
            card_json = card_to_json(calibrated.cards[name])
            self._statuses[name] = ExpertStatus(name, card_json, run.cameras_of(name))
            self._statuses[name].loaded("replay")
            for engine in self._subscribers(name):
                engine.on_card(name, card_json, 0.0)

        delay_s = LONGEST_DELAY_S * sum(fault.severity for fault in faults if fault.kind == "delay")
        self._in_time_s = settings.overdue_s + latency_s
        """Labels that come later than this after their moment count as missing."""
        self._settle_s = self._in_time_s + delay_s + min(index.spread_s, _LONGEST_SPREAD_S)
        self._moments = deque(index.moments)
        self._labelled = {
            (name, ref.stamp_ns)
            for moment in index.labelled
            for name, own in index.by_expert.items()
            if (ref := own.nearest(moment.stamp_ns))
        }
        self._in_flight: deque[Processed] = deque()
        self._delivered = {name: deque[Processed]() for name in run.experts}
        self._jobs = {setup: deque[TimedJob]() for setup in self.engines}
        self._heartbeat_s = 0.0
        # Fusion starts as if it had long been running, so that the first frame waits for the rest.
        last_ns = max(own.first_time_ns for own in index.by_expert.values()) - index.origin_ns
        periods_s = [0.9 * own.period_s for own in index.by_expert.values() if own.period_s]
        self._start_s = min(last_ns / 1e9, settings.max_skew_s, *periods_s) + latency_s
        self._wake_s = self._start_s

    def results(self) -> Generator[MomentResult, None, None]:
        now_s, experts = 0.0, self._run.experts
        sampled = {n for n in experts if any(e.wants_variance(n) for e in self._subscribers(n))}
        for event in self._run.events("replaying", faults=self._faults, sampled=sampled):
            yield from self._pass_time(now_s, event.time_s)
            now_s = event.time_s
            if event.depth:
                for engine in self.engines.values():
                    engine.depths.add(event.depth)
            for name, camera, result in event.received:
                self._statuses[name].frame_arrived(now_s, camera, result is not None)
                if result is not None:
                    self._in_flight.append(result.result()._replace(time_s=now_s + self._latency_s))
        yield from self._pass_time(now_s, now_s + self._settle_s)
        yield from map(self._result, self._moments)

    def _pass_time(self, since_s: float, until_s: float) -> Iterator[MomentResult]:
        """All that is due before `until_s`, in order. The last message came at `since_s`."""
        while True:
            if since_s + self._settle_s + _LONG_SILENCE_S < self._heartbeat_s < until_s - 1:
                self._heartbeat_s = until_s - 1  # Nothing changes any more, and it may be years.
            arrival_s = self._in_flight[0].time_s if self._in_flight else math.inf
            if (now_s := min(arrival_s, self._heartbeat_s, self._wake_s)) >= until_s:
                return
            while self._in_flight and self._in_flight[0].time_s <= now_s:
                self._deliver(self._in_flight.popleft())
            if self._heartbeat_s <= now_s:
                self._heartbeat_s += HEARTBEAT_PERIOD_S
                for name in self._statuses:
                    self._send_heartbeat(name, now_s, periodic=True)
            if now_s >= self._start_s:
                self._poll(now_s)
            while self._moments and self._moments[0].time_s + self._settle_s < now_s:
                yield self._result(self._moments.popleft())

    def _deliver(self, processed: Processed) -> None:
        name, now_s, output = processed.expert, processed.time_s, processed.output
        status = self._statuses[name]
        status.work_started(now_s - self._latency_s)
        if output is None:
            status.frame_dropped(now_s, processed.problem)
        else:
            status.frame_processed(now_s, output)
        self._send_heartbeat(name, now_s, periodic=False)
        if output is not None:
            self._send_tensor(name, output, now_s)
            size, labelled = output.view.size, (name, output.stamp_ns) in self._labelled
            image = output.image if labelled else None
            small = image and shrunk(image, width_of(size, THUMBNAIL_WIDTH))
            processed = processed._replace(output=replace(output, image=small))
        self._remember(self._delivered[name], processed)

    def _send_heartbeat(self, name: str, now_s: float, periodic: bool) -> None:
        if beat := self._statuses[name].take_heartbeat(now_s, periodic):
            values = heartbeat_values(beat)
            for engine in self._subscribers(name):
                engine.on_heartbeat(name, values, now_s)

    def _send_tensor(self, name: str, output: ExpertOutput, now_s: float) -> None:
        if output.variance is not None:
            message = image_message(output.variance, VARIANCE_ENCODING, None)
            for engine in self._subscribers(name):
                engine.on_variance(name, message, output.stamp_ns, now_s)
        if output.tensor is not None:
            message = image_message(output.tensor, tensor_encoding(output.tensor), None)
            clock_ns = self._run.index.origin_ns + round(now_s * 1e9)
            for engine in self._subscribers(name):
                engine.on_tensor(
                    name, message, output.stamp_ns, output.view.frame_id, now_s, clock_ns
                )

    def _poll(self, now_s: float) -> None:
        for setup, engine in self.engines.items():
            while job := engine.poll(now_s):
                self._remember(self._jobs[setup], TimedJob(job.stamp_ns, now_s, job))
        self._wake_s = min(engine.wake_s for engine in self.engines.values())

    def _remember(self, recent: deque[Stamped], entry: Stamped) -> None:
        recent.append(entry)
        while recent[0].time_s < entry.time_s - 2 * self._settle_s - HEARTBEAT_PERIOD_S:
            recent.popleft()

    def _result(self, moment: Moment) -> MomentResult:
        reach_s = {name: own.reach_s for name, own in self._run.index.by_expert.items()}
        experts = {
            name: _nearest(recent, moment.stamp_ns, reach_s[name])
            for name, recent in self._delivered.items()
        }
        jobs = {}
        for setup, recent in self._jobs.items():
            in_time = (one for one in recent if one.time_s <= moment.time_s + self._in_time_s)
            jobs[setup] = _nearest(
                in_time, moment.stamp_ns, max(map(reach_s.__getitem__, setup.experts))
            )
        return MomentResult(moment, experts, jobs)

    def _subscribers(self, name: str) -> list[Engine]:
        return [engine for setup, engine in self.engines.items() if name in setup.experts]


def _nearest(recent: Iterable[Stamped], stamp_ns: int, reach_s: float) -> Stamped | None:
    entry = min(recent, key=lambda entry: abs(entry.stamp_ns - stamp_ns), default=None)
    return entry if entry and abs(entry.stamp_ns - stamp_ns) <= reach_s * 1e9 else None
