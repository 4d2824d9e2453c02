"""Drives the experts' pipelines and the fusion engine from a recording, on its clock.

It does what the nodes do, less DDS: each tensor and heartbeat reaches the engines in the same
form and order. A tensor arrives a declared latency after its image, so a run is repeatable.
"""

import math
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from seg_fusion_ros.calibration.calibrator import Calibrated
from seg_fusion_ros.evaluation.viewing import Look, Viewing
from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.heartbeat import HEARTBEAT_PERIOD_S, heartbeat_values
from seg_fusion_ros.experts.status import ExpertStatus
from seg_fusion_ros.fusion.engine import Engine
from seg_fusion_ros.fusion.job import Job
from seg_fusion_ros.fusion.kernels import Kernel
from seg_fusion_ros.recording.faults import LONGEST_DELAY_S, Fault
from seg_fusion_ros.recording.index import Moment
from seg_fusion_ros.recording.run import Run

_LONG_SILENCE_S = 10.0
_LONGEST_SPREAD_S = 2.0


class Setup(NamedTuple):
    """One fusion node: its method, and the experts that it hears."""

    method: str
    experts: tuple[str, ...]


@dataclass(frozen=True)
class Output:
    stamp_ns: int
    time_s: float
    job: Job


@dataclass(frozen=True)
class Scene:
    """A moment, once nothing more can arrive for it."""

    moment: Moment
    looks: dict[str, Look | None]
    outputs: dict[Setup, Output | None]


Stamped = TypeVar("Stamped", Look, Output)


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
        self._run, self._latency_s = run, latency_s
        settings = run.rig.file.fusion
        self.engines = {
            setup: Engine(
                run.rig.class_names(),
                setup.experts,
                settings.model_copy(update={"method": setup.method}),
                kernel,
                joint=calibrated.joint,
                geometry=run.survey.geometry,
                view=run.survey.view,
            )
            for setup in setups
        }
        self._feeds = run.survey.feeds
        self._vitals = {}
        for name in run.networks:
            card_json = card_to_json(calibrated.cards[name])
            self._vitals[name] = ExpertStatus(name, card_json, run.survey.cameras_of(name))
            self._vitals[name].loaded("replay")
            for engine in self._hearers(name):
                engine.on_card(name, card_json, 0.0)
        sampled = {n for n in run.networks if any(e.wants_variance(n) for e in self._hearers(n))}
        self._viewing = Viewing(run, faults, latency_s, sampled)

        delay_s = LONGEST_DELAY_S * sum(fault.severity for fault in faults if fault.kind == "delay")
        self._in_time_s = settings.overdue_s + latency_s
        """Labels that come later than this after their moment count as missing."""
        self._settle_s = self._in_time_s + delay_s + min(run.survey.spread_s, _LONGEST_SPREAD_S)
        self._moments = deque(run.survey.moments)
        self._in_flight: deque[Look] = deque()
        self._looks: dict[str, deque[Look]] = {name: deque() for name in self._feeds}
        self._outputs: dict[Setup, deque[Output]] = {setup: deque() for setup in self.engines}
        self._tick_s = 0.0
        # Fusion starts as if it had long been running, so that the first frame waits for the rest.
        last_ns = max(feed.first_time_ns for feed in self._feeds.values()) - run.survey.origin_ns
        periods_s = [0.9 * feed.period_s for feed in self._feeds.values() if feed.period_s]
        self._wake_s = self._start_s = (
            min(last_ns / 1e9, settings.max_skew_s, *periods_s) + latency_s
        )

    def scenes(self) -> Generator[Scene, None, None]:
        now_s = 0.0
        for step in self._viewing.steps():
            yield from self._pass_time(now_s, step.time_s)
            now_s = step.time_s
            if step.depth:
                for engine in self.engines.values():
                    engine.view_selector.depths.add(step.depth)
            for name, camera, look in step.arrivals:
                self._vitals[name].frame_arrived(now_s, camera, look is not None)
                if look is not None:
                    self._in_flight.append(look.result())
        yield from self._pass_time(now_s, now_s + self._settle_s)
        yield from map(self._scene, self._moments)

    def _pass_time(self, since_s: float, until_s: float) -> Iterator[Scene]:
        """All that is due before `until_s`, in order. The last message came at `since_s`."""
        while True:
            if since_s + self._settle_s + _LONG_SILENCE_S < self._tick_s < until_s - 1:
                self._tick_s = until_s - 1  # Nothing changes any more, and it may be years.
            arrival_s = self._in_flight[0].time_s if self._in_flight else math.inf
            if (now_s := min(arrival_s, self._tick_s, self._wake_s)) >= until_s:
                return
            while self._in_flight and self._in_flight[0].time_s <= now_s:
                self._deliver(self._in_flight.popleft())
            if self._tick_s <= now_s:
                self._tick_s += HEARTBEAT_PERIOD_S
                for name in self._vitals:
                    self._beat(name, now_s, tick=True)
            if now_s >= self._start_s:
                self._wake_s = min(self._poll(setup, now_s) for setup in self.engines)
            while self._moments and self._moments[0].time_s + self._settle_s < now_s:
                yield self._scene(self._moments.popleft())

    def _deliver(self, look: Look) -> None:
        vitals, now_s = self._vitals[look.expert], look.time_s
        vitals.work_started(now_s - self._latency_s)
        if look.health is None:
            vitals.frame_dropped(now_s, look.problem)
        else:
            vitals.frame_judged(now_s, look.stamp_ns, look.size, look.health)
        self._beat(look.expert, now_s, tick=False)
        if look.variance is not None:
            for engine in self._hearers(look.expert):
                engine.on_variance(look.expert, look.variance, look.stamp_ns, now_s)
        if look.tensor is not None:
            times = (now_s, self._run.survey.origin_ns + round(now_s * 1e9))
            for engine in self._hearers(look.expert):
                engine.on_tensor(look.expert, look.tensor, look.stamp_ns, look.frame_id, *times)
        self._remember(self._looks[look.expert], look)

    def _beat(self, name: str, now_s: float, tick: bool) -> None:
        if beat := self._vitals[name].news(now_s, tick):
            values = heartbeat_values(beat)
            for engine in self._hearers(name):
                engine.on_heartbeat(name, values, now_s)

    def _poll(self, setup: Setup, now_s: float) -> float:
        while isinstance(outcome := self.engines[setup].poll(now_s), Job):
            self._remember(self._outputs[setup], Output(outcome.stamp_ns, now_s, outcome))
        return outcome

    def _remember(self, recent: deque[Stamped], entry: Stamped) -> None:
        recent.append(entry)
        while recent[0].time_s < entry.time_s - 2 * self._settle_s - HEARTBEAT_PERIOD_S:
            recent.popleft()

    def _scene(self, moment: Moment) -> Scene:
        looks = {
            name: _nearest(recent, moment.stamp_ns, self._feeds[name].reach_s)
            for name, recent in self._looks.items()
        }
        outputs = {}
        for setup, recent in self._outputs.items():
            prompt = (
                output for output in recent if output.time_s <= moment.time_s + self._in_time_s
            )
            outputs[setup] = _nearest(
                prompt, moment.stamp_ns, max(self._feeds[name].reach_s for name in setup.experts)
            )
        return Scene(moment, looks, outputs)

    def _hearers(self, name: str) -> list[Engine]:
        return [engine for setup, engine in self.engines.items() if name in setup.experts]


def _nearest(recent: Iterable[Stamped], stamp_ns: int, reach_s: float) -> Stamped | None:
    entry = min(recent, key=lambda entry: abs(entry.stamp_ns - stamp_ns), default=None)
    return entry if entry and abs(entry.stamp_ns - stamp_ns) <= reach_s * 1e9 else None
