"""The life of a frame in fusion: heartbeats, cards and tensors go in, and labels come out.

`on_tensor` checks a tensor and adds it to its expert's stream. `poll` chooses the experts and their
tensors for the next frame, and `fuse` turns those into labels. The engine knows nothing of ROS. It
starts no thread and reads no clock: times are arguments, in monotonic seconds. Only `fuse` may run
beside the other methods.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.heartbeat import Heartbeat, read_heartbeat
from seg_fusion_ros.experts.tensor import Tensor
from seg_fusion_ros.fusion import variance
from seg_fusion_ros.fusion.job import FusedFrame, Job, fuse_tensors
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import Kernel
from seg_fusion_ros.fusion.methods import AVERAGE, METHODS, known_method
from seg_fusion_ros.fusion.methods.rule import RuleSet
from seg_fusion_ros.fusion.reception import read_tensor, read_variance
from seg_fusion_ros.fusion.registration import (
    DepthBuffer,
    DepthValidity,
    Registration,
    ViewSelector,
)
from seg_fusion_ros.fusion.roster import Drops, Failover, Roster
from seg_fusion_ros.fusion.rules import RuleCache
from seg_fusion_ros.fusion.selection import ExpertState, select_experts
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor, Streams
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser, Match, Synchroniser
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding import ImageFields
from seg_fusion_ros.sensors.geometry import Geometry, View
from seg_fusion_ros.sensors.timing import Arrivals


class Engine:
    def __init__(
        self,
        classes: Sequence[str],
        expected: Sequence[str],
        settings: FusionSettings,
        kernel: Kernel,
        synchroniser: Synchroniser | None = None,
        joint: JointCalibration | None = None,
        geometry: Geometry | None = None,
        view: View | None = None,
    ) -> None:
        """`expected` names the rig's experts, the reference first.

        With a `view`, the labels stay in that camera's view whichever cameras work.
        """
        self.settings, self.method, self._classes = settings, settings.method, classes
        self.kernel, self.geometry = kernel, geometry or Geometry()
        self.roster = Roster(classes, expected, settings)
        self.streams = Streams(settings)
        self.views = ViewSelector(expected[0], self.geometry, view)
        self.depths = DepthBuffer(self.geometry, settings.max_age_s)
        self.wake_s = math.inf
        """After a poll without a job: when to poll again if no message comes first."""
        self.job: Job | None = None
        """The newest that `poll` has returned."""
        self.job_age_s = 0.0
        """How old that job's stamp was when `poll` returned it."""
        self.job_times = Arrivals()
        self.drops = Drops()
        """The bad heartbeats that belong to no known expert."""
        self._synchroniser = synchroniser or DeadlineSynchroniser(settings)
        self._failover = Failover(self.roster.experts, settings.max_age_s)
        self._variances = variance.VarianceMatcher(settings.max_wait_s)
        self.recalibrate(joint)

    def on_tensor(
        self,
        name: str,
        message: ImageFields,
        stamp_ns: int,
        frame_id: str,
        now_s: float,
        clock_ns: int | None = None,
    ) -> None:
        """`clock_ns` is now on the stamps' clock."""
        tensor = self._checked_tensor(name, message, now_s)
        if tensor is None or not self._learn_view(name, frame_id):
            return
        stamped = self._stamped(name, tensor, stamp_ns, now_s, clock_ns)
        self.roster.experts[name].on_tensor(stamped)
        ready = self._variances.add_tensor(stamped) if self.wants_variance(name) else [stamped]
        self._add_to_streams(ready)

    def poll(self, now_s: float) -> Job | None:
        """The next frame to fuse, if one is ready."""
        self._add_to_streams(self._variances.take_overdue(now_s))
        view, states = self._select(now_s)
        live = [name for name, own in states.items() if own.state == "ok"]
        match = self._synchroniser.poll(self.streams.of(live), now_s)
        if match is None or view is None:
            self._wait(states, now_s)
            return None
        self.job = self._job_for(match, view, live)
        self._record(match.lead, self.job, live, now_s)
        return self.job

    def fuse(self, job: Job) -> FusedFrame:
        """Warps the tensors onto one grid, and runs the kernel with the job's rules."""
        tensors, cell_weights = job.cells()
        labels, confidence = fuse_tensors(
            self.kernel, tensors, job.rule_set, job.view.size, cell_weights
        )
        return FusedFrame(job, labels, confidence)

    def on_heartbeat(self, name: str, values: Mapping[str, str], now_s: float) -> None:
        try:
            heartbeat = _parsed_heartbeat(name, tuple(values.items()))
            restarted = self.roster.on_heartbeat(heartbeat, now_s)
        except MessageError as error:
            if name in self.roster.experts:
                self.roster.experts[name].counters.drops.add(str(error), now_s)
            else:
                self.drops.add(f"expert {name!r:.80}: {error}", now_s)
            return
        if restarted:
            self._restart(name)
        if (expert := self.roster.experts[name]).heartbeat is heartbeat:  # Not a duplicate's.
            expert.counters.count_losses(heartbeat.sent_tensors)
            self._learn_camera(name, restarted)

    def on_card(self, name: str, text: str, now_s: float) -> None:
        try:
            if name in self.roster.experts and self.roster.on_card(name, text):
                self._restart(name)
                self._learn_camera(name, restarted=False)
        except MessageError as error:
            self.roster.experts[name].counters.drops.add(str(error), now_s)

    def on_variance(self, name: str, message: ImageFields, stamp_ns: int, now_s: float) -> None:
        if self.wants_variance(name):
            try:
                values = read_variance(message)
                self._add_to_streams(self._variances.add_variance(name, stamp_ns, values))
            except MessageError as error:
                self.roster.experts[name].counters.drops.add(f"malformed variance: {error}", now_s)

    def recalibrate(self, joint: JointCalibration | None) -> None:
        self.rule_cache = RuleCache(self._classes, joint)
        self.roster.recalibrate(joint)

    def prune(self, now_s: float) -> None:
        for name in self.roster.prune(now_s):
            self._drop_tensors(name)
            self.views.by_expert.pop(name, None)

    def states(self, now_s: float) -> dict[str, ExpertState]:
        """Every expert, in the order in which they may lead. Those in state ok are fused."""
        return self._select(now_s)[1]

    def usable_method(self, name: str, now_s: float) -> str:
        """The method's name in the registry. Raises ValueError if it cannot be used now."""
        method, params = known_method(name), self.roster.params()
        working = (name for name, own in self.roster.states(now_s).items() if own.state == "ok")
        if problem := variance.supply_problem(method, (params[name].card for name in working)):
            raise ValueError(f"no live expert {problem}")
        return method

    def wants_variance(self, name: str) -> bool:
        params = METHODS[self.method].needs_variance and self.roster.params().get(name)
        return bool(params and params.card.dropout)

    def may_have_work(self, now_s: float) -> bool:
        """False when no tensor is recent enough to be fused, so that polling can wait."""
        last_s = max(expert.arrivals.last_s for expert in self.roster.experts.values())
        return now_s <= last_s + self.settings.overdue_s

    def camera_of(self, name: str) -> Camera | None:
        expert = self.roster.experts.get(name)
        return self.geometry.cameras.get(expert.topic) if expert else None

    def _checked_tensor(self, name: str, message: ImageFields, now_s: float) -> Tensor | None:
        """In the rig's classes. None if it is malformed, or no card has named its channels yet."""
        expert = self.roster.experts.get(name)
        if not (expert and expert.params and expert.has_its_card):
            return None
        expert.counters.received_tensors += 1
        mapping = expert.params.mapping
        try:
            return mapping.to_rig_classes(read_tensor(message, mapping.own_classes))
        except MessageError as error:
            expert.counters.drops.add(f"malformed tensor: {error}", now_s)
            return None

    def _learn_view(self, name: str, frame_id: str) -> bool:
        """False if a first tensor has overtaken the heartbeat that gives its camera's size."""
        expert = self.roster.experts[name]
        if expert.heartbeat and (size := expert.heartbeat.source_size):
            self.views.on_view(name, View(expert.topic, size, frame_id))
        return name in self.views.by_expert

    def _stamped(
        self, name: str, tensor: Tensor, stamp_ns: int, now_s: float, clock_ns: int | None
    ) -> StampedTensor:
        stamp_ns = stamp_ns or clock_ns or 0
        age_s = 0.0 if clock_ns is None else (clock_ns - stamp_ns) / 1e9
        delay_s = camera.delay_s if (camera := self.camera_of(name)) else 0.0
        work_s = self.roster.experts[name].work_s
        return StampedTensor(name, stamp_ns, now_s, tensor, age_s, work_s, delay_s=delay_s)

    def _select(self, now_s: float) -> tuple[View | None, dict[str, ExpertState]]:
        """The view that the labels are to be in, and every expert's state."""
        states, params = self.roster.states(now_s), self.roster.params()
        healthy = [name for name, own in states.items() if own.state == "ok"]
        view = self.views.target_for(healthy)
        for name in healthy:
            if problem := self.views.problem(name, view):
                states[name] = ExpertState("left out", f"cannot be registered: {problem}")
        working = [params[name] for name in healthy if states[name].state == "ok"]
        steadiness = {name: self._failover.steadiness(name, now_s) for name in healthy}
        trusted = self.settings.trust_uncalibrated
        states |= select_experts(working, self.method, self.rule_cache, trusted, steadiness)
        return view, states

    def _wait(self, states: Mapping[str, ExpertState], now_s: float) -> None:
        self.wake_s = min(self._synchroniser.wake_s, self._variances.wake_s)
        if standing_by := [name for name, own in states.items() if own.stands_by_for]:
            self._failover.on_passed_over(standing_by, now_s)
            self.wake_s = min(self.wake_s, self._failover.next_late_s(now_s))

    def _job_for(self, match: Match, view: View, live: Sequence[str]) -> Job:
        inputs, rule_set = self._rules_for(sorted(match.inputs, key=lambda one: one.expert))
        stamp_ns, validity = match.lead.stamp_ns, self._depth_validity(live)
        sources = [self.views.by_expert[one.expert] for one in inputs]
        plane_m = self.settings.plane_distance_m
        registration = Registration.of(sources, view, stamp_ns, self.depths, plane_m, validity)
        lead = inputs.index(match.lead) if match.lead in inputs else 0
        lens, camera = self.geometry.known_lens(view), self.camera_of(inputs[lead].expert)
        return Job(stamp_ns, view, lens, inputs, rule_set, registration, lead, camera, validity)

    def _rules_for(
        self, inputs: Sequence[StampedTensor]
    ) -> tuple[tuple[StampedTensor, ...], RuleSet]:
        """A method that needs variances takes the tensors that have one, or else averages."""
        params = self.roster.params()
        usable = (
            variance.with_variance(inputs, params)
            if METHODS[self.method].needs_variance
            else inputs
        )
        fused = tuple(usable or inputs)
        rule_set = self.rule_cache.rule_set(self.method, tuple(params[one.expert] for one in fused))
        return fused, rule_set if usable else replace(rule_set, title=AVERAGE)

    def _depth_validity(self, live: Sequence[str]) -> DepthValidity:
        """Tells registration whether a depth image that never changes still shows the scene.

        It does until that camera's next tensor is due, since an expert sends none for a frozen
        camera. It also does while no camera has seen the scene move.
        """
        until_ns: dict[str, int] = {}
        for name, stream in self.streams.of(live).items():
            expert = self.roster.experts[name]
            ahead_s = (expert.arrivals.period_s or 0) + expert.work_s
            next_ns = (stream.held or stream.tensors)[-1].stamp_ns + round(1e9 * ahead_s)
            until_ns |= {
                topic: max(next_ns, until_ns.get(topic, next_ns)) for topic in expert.cameras
            }
        beats = (self.roster.experts[name].heartbeat for name in live)
        moved_ns = max(math.inf if not b or b.moved_ns is None else b.moved_ns for b in beats)
        return DepthValidity(until_ns, moved_ns - 1e9 * self.settings.max_age_s)

    def _record(self, lead: StampedTensor, job: Job, live: Sequence[str], now_s: float) -> None:
        self.views.on_used(job.view)
        self._failover.on_passed_over(self.roster.experts, now_s)
        self.job_times.add(now_s)
        self.job_age_s = lead.age_s + now_s - lead.arrival_s
        fused = {one.expert: one for one in job.inputs}
        for name, expert in self.roster.experts.items():
            expert.counters.count_frame(lead, fused.get(name), name in live, now_s)

    def _add_to_streams(self, tensors: Iterable[StampedTensor]) -> None:
        for one in tensors:
            if not self.streams.add(one):
                cause = "a frame's stamp was out of order; check the camera's clock"
                self.roster.experts[one.expert].counters.drops.add(cause, one.arrival_s)

    def _restart(self, name: str) -> None:
        self._drop_tensors(name)
        self.roster.experts[name].counters.restart()

    def _drop_tensors(self, name: str) -> None:
        self.streams.pop(name, None)
        self._variances.forget(name)

    def _learn_camera(self, name: str, restarted: bool) -> None:
        """Takes from a heartbeat the camera that our rig lacks, and a blind expert's view."""
        expert, known = self.roster.experts[name], self.camera_of(name)
        if (heartbeat := expert.heartbeat) is None:
            return
        if heartbeat.camera and heartbeat.camera.topic == expert.topic:
            self.geometry.introduce(heartbeat.camera)
        elif known and restarted:  # Forget any mount that its previous process described.
            plain = Camera(name=known.name, topic=known.topic, modality=known.modality)
            self.geometry.introduce(plain)
        elif expert.card and expert.topic and not known:
            modality = expert.card.inputs[0].modality
            self.geometry.introduce(Camera(name=name, topic=expert.topic, modality=modality))
        if heartbeat.state == "blind" and heartbeat.frame_id:
            self._learn_view(name, heartbeat.frame_id)


@lru_cache(16)
def _parsed_heartbeat(name: str, pairs: tuple[tuple[str, str], ...]) -> Heartbeat:
    """An idle expert repeats its heartbeat, and in a replay many engines get the same one."""
    return read_heartbeat(name, dict(pairs))
