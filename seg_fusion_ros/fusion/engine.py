"""The fusion state machine: events and the time go in, fused frames come out.

Times are monotonic seconds. The engine starts no thread and reads no clock. Only `fuse` may run
beside the other methods.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.heartbeat import Heartbeat, read_heartbeat
from seg_fusion_ros.fusion.coupling import VarianceMatcher
from seg_fusion_ros.fusion.guesses import fuse_without_guesses
from seg_fusion_ros.fusion.job import FusedFrame, Job
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import Kernel
from seg_fusion_ros.fusion.methods import AVERAGE, SUPPLY_VARIANCE, VARIANCE, known_method
from seg_fusion_ros.fusion.reception import read_tensor, read_variance
from seg_fusion_ros.fusion.record import Record
from seg_fusion_ros.fusion.registration import DepthValidity, ViewSelector
from seg_fusion_ros.fusion.relief import Relief
from seg_fusion_ros.fusion.roster import ExpertState, Roster, TrackedExpert
from seg_fusion_ros.fusion.rules import RuleCache, RuleSet
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser, Match, Synchroniser
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.clocks import ClockWatch
from seg_fusion_ros.sensors.decoding import ImageFields
from seg_fusion_ros.sensors.geometry import Geometry, View


@lru_cache(16)
def _parsed_heartbeat(name: str, pairs: tuple[tuple[str, str], ...]) -> Heartbeat:
    """An idle expert repeats its heartbeat, and in a replay many engines hear the same one."""
    return read_heartbeat(name, dict(pairs))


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
        """`expected` names the rig's experts, the reference first. `view` fixes the labels'."""
        self.settings, self.method, self._classes = settings, settings.method, classes
        self.roster = Roster(classes, expected, settings)
        self.records: defaultdict[str, Record] = defaultdict(Record)
        self.output = Record()
        """Counts the fused frames, and the bad heartbeats that belong to no known expert."""
        self.kernel = kernel
        self.recalibrate(joint)
        self.view_selector = ViewSelector(expected[0], geometry or Geometry(), settings, view)
        self.job: Job | None = None
        """The newest."""
        self.age_s = 0.0
        """Of that job's stamp, when it was made."""
        self._synchroniser = synchroniser or DeadlineSynchroniser(settings)
        self._coupler = VarianceMatcher(settings.max_wait_s)
        self._fresh_until_s = -math.inf

    def usable_method(self, name: str, now_s: float) -> str:
        """As `method` takes it. Raises ValueError with the reason."""
        method = known_method(name)
        live = (n for n, s in self.standings(now_s).items() if s.state in ("ok", "left out"))
        if method == VARIANCE and not any(self.roster.members[n].samples_dropout for n in live):
            raise ValueError(f"no live expert {SUPPLY_VARIANCE}")
        return method

    def recalibrate(self, joint: JointCalibration | None) -> None:
        self.rule_cache = RuleCache(self._classes, joint)
        self.roster.recalibrate(joint)

    def wants_variance(self, name: str) -> bool:
        return self.method == VARIANCE and self.roster.members[name].samples_dropout

    def on_heartbeat(self, name: str, values: Mapping[str, str], now_s: float) -> None:
        try:
            heartbeat = _parsed_heartbeat(name, tuple(values.items()))
            if anew := self.roster.hear(heartbeat, now_s):
                self._forget(name)
            if self.roster.members[name].heartbeat is heartbeat:
                self.records[name].count_losses(heartbeat.sent_tensors)
                self._introduce(name, anew)
        except MessageError as error:
            if name in self.roster.members:
                self.records[name].drop(str(error), now_s)
            else:
                self.output.drop(f"expert {name!r:.80}: {error}", now_s)

    def on_card(self, name: str, text: str, now_s: float) -> None:
        try:
            if name in self.roster.members and self.roster.read_card(name, text):
                self._forget(name)
                self._introduce(name, anew=False)
        except MessageError as error:
            self.records[name].drop(str(error), now_s)

    def on_tensor(
        self,
        name: str,
        image: ImageFields,
        stamp_ns: int,
        frame_id: str,
        now_s: float,
        clock_ns: int | None = None,
    ) -> None:
        """`clock_ns` is now on the stamps' clock."""
        member = self.roster.members.get(name) or TrackedExpert()
        profile, heartbeat = member.profile, member.heartbeat
        if not (profile and heartbeat and heartbeat.card_hash in profile.card_hashes):
            return  # Without its card, the tensor's channels have no names.
        record = self.records[name]
        record.received_tensors += 1
        try:
            tensor = profile.mapping.spread(read_tensor(image, profile.mapping.own_classes))
        except MessageError as error:
            record.drop(f"malformed tensor: {error}", now_s)
            return
        if heartbeat.source_size:
            self.view_selector.see(name, View(member.topic, heartbeat.source_size, frame_id))
        elif name not in self.view_selector.views:
            return  # It overtook the heartbeat that gives its camera's size.
        stamp_ns = stamp_ns or clock_ns or 0
        age_s = 0.0 if clock_ns is None else (clock_ns - stamp_ns) / 1e9
        delay_s = camera.delay_s if (camera := self.camera_of(name)) else 0.0
        answer = StampedTensor(name, stamp_ns, now_s, tensor, age_s, member.work_s, delay_s=delay_s)
        record.arrivals_s.append(now_s)
        self._fresh_until_s = now_s + self.settings.overdue_s
        record.stamp_ns, record.untimed = stamp_ns, answer
        self._pass_on(self._coupler.add_tensor(answer) if self.wants_variance(name) else [answer])

    def on_variance(self, name: str, image: ImageFields, stamp_ns: int, now_s: float) -> None:
        if name not in self.roster.members or not self.wants_variance(name):
            return
        try:
            self._pass_on(self._coupler.add_variance(name, stamp_ns, read_variance(image)))
        except MessageError as error:
            self.records[name].drop(f"malformed variance: {error}", now_s)

    def prune(self, now_s: float) -> None:
        for name in self.roster.prune(now_s):
            self._forget(name)
            self.records.pop(name, None)
            self.view_selector.views.pop(name, None)

    def camera_of(self, name: str) -> Camera | None:
        return self.view_selector.geometry.cameras.get(
            self.roster.members.get(name, TrackedExpert()).topic
        )

    def standings(self, now_s: float) -> dict[str, ExpertState]:
        return self._standings(self._relief(now_s), now_s)

    def may_have_work(self, now_s: float) -> bool:
        """False when no tensor is recent enough to be fused, so that polling can wait."""
        return now_s <= self._fresh_until_s

    def poll(self, now_s: float) -> Job | float:
        """The next frame to fuse, or the time at which to ask again if no event comes first."""
        self._pass_on(self._coupler.overdue(now_s))
        relief = self._relief(now_s)
        standings = self._standings(relief, now_s)
        live = [name for name, standing in standings.items() if standing.state == "ok"]
        match = self._synchroniser.poll(live, now_s)
        standing_by = [name for name, standing in standings.items() if standing.stands_by]
        relief.remember(standings if isinstance(match, Match) else standing_by)
        if not isinstance(match, Match):
            return min(match, self._coupler.wake_s, relief.wake_s if standing_by else math.inf)
        self.job = self._job_for(match, live)
        self._keep_records(match.lead, self.job.answers, live, now_s)
        return self.job

    def fuse(self, job: Job) -> FusedFrame:
        tensors, factors = job.cells()
        images = fuse_without_guesses(self.kernel, tensors, job.recipe, job.view.size, factors)
        return FusedFrame(job, *images)

    def _relief(self, now_s: float) -> Relief:
        work_s = {name: member.work_s for name, member in self.roster.members.items()}
        return Relief(self.records, work_s, self.settings.max_age_s, now_s)

    def _standings(self, relief: Relief, now_s: float) -> dict[str, ExpertState]:
        return self.roster.standings(
            self.method,
            self.rule_cache.is_fitted,
            relief.rhythms,
            self.view_selector.obstacles,
            now_s,
        )

    def _pass_on(self, answers: Sequence[StampedTensor]) -> None:
        for answer in answers:
            if not self._synchroniser.add(answer):
                cause = "a frame's stamp was out of order; check the camera's clock"
                self.records[answer.expert].drop(cause, answer.arrival_s)

    def _forget(self, name: str) -> None:
        self._synchroniser.forget(name)
        self._coupler.forget(name)
        self.records[name].restart()

    def _introduce(self, name: str, anew: bool) -> None:
        """Makes known the camera of an expert from another rig, and the view of a blind one."""
        member, geometry = self.roster.members[name], self.view_selector.geometry
        if (heartbeat := member.heartbeat) is None:
            return
        known = self.camera_of(name)
        if heartbeat.camera and heartbeat.camera.topic == member.topic:
            geometry.introduce(heartbeat.camera)
        elif known and anew:  # Its rig may have lost the mount that its last process told of.
            geometry.introduce(Camera(name=known.name, topic=known.topic, modality=known.modality))
        elif member.profile and member.topic and not known:
            modality = member.profile.card.inputs[0].modality
            geometry.introduce(Camera(name=name, topic=member.topic, modality=modality))
        if heartbeat.state == "blind" and heartbeat.frame_id and heartbeat.source_size:
            self.view_selector.see(
                name, View(member.topic, heartbeat.source_size, heartbeat.frame_id)
            )

    def _recipe_for(self, match: Match) -> tuple[tuple[StampedTensor, ...], RuleSet]:
        """`variance` takes the answers that came with one. If none did, it averages them."""
        answers = tuple(sorted(match.answers, key=lambda answer: answer.expert))
        members = self.roster.members
        voters = {a.expert: p.voter for a in answers if (p := members[a.expert].profile)}
        full = {name for name, voter in voters.items() if not voter.limits}
        weighted = tuple(answer for answer in answers if answer.variance is not None)
        if full and full.isdisjoint(answer.expert for answer in weighted):
            weighted = ()
        answers = weighted if self.method == VARIANCE and weighted else answers
        recipe = self.rule_cache.recipe(self.method, tuple(voters[a.expert] for a in answers))
        if self.method == VARIANCE and not weighted:
            recipe = replace(recipe, title=AVERAGE)
        return answers, recipe

    def _job_for(self, match: Match, live: Sequence[str]) -> Job:
        answers, recipe = self._recipe_for(match)
        names, stamp_ns = [answer.expert for answer in answers], match.lead.stamp_ns
        view = self.view_selector.target
        assert view is not None
        vouched = DepthValidity(self._vouched_ns(live), self._still_since_ns(live))
        registration = self.view_selector.register(names, view, stamp_ns, vouched)
        lens = self.view_selector.geometry.known_lens(view)
        lead = names.index(match.lead.expert) if match.lead.expert in names else 0
        camera = self.camera_of(names[lead])
        return Job(stamp_ns, view, lens, answers, recipe, registration, lead, camera, vouched)

    def _vouched_ns(self, live: Sequence[str]) -> dict[str, int]:
        """Up to its next tensor. One whose camera freezes sends none, but stays ok for a while."""
        vouched_ns: dict[str, int] = {}
        for name in live:
            member, record = self.roster.members[name], self.records[name]
            next_ns = record.stamp_ns + round(1e9 * ((record.interval_s or 0) + member.work_s))
            vouched_ns |= {t: max(next_ns, vouched_ns.get(t, next_ns)) for t in member.cameras}
        return vouched_ns

    def _still_since_ns(self, live: Sequence[str]) -> float:
        """A camera whose image last changed after this stamp may be showing a still scene."""
        beats = (self.roster.members[name].heartbeat for name in live)
        moves_ns = (math.inf if not b or b.moved_ns is None else b.moved_ns for b in beats)
        return max(moves_ns) - 1e9 * self.settings.max_age_s

    def _keep_records(
        self, lead: StampedTensor, answers: Sequence[StampedTensor], live: list[str], now_s: float
    ) -> None:
        self.output.arrivals_s.append(now_s)
        self.age_s = lead.age_s + now_s - lead.arrival_s
        fused = {answer.expert: answer for answer in answers}
        for name in self.roster.members:
            record = self.records[name]
            if name in fused:
                record.skew_s = (fused[name].stamp_ns - lead.stamp_ns) / 1e9
            if name in live and name != lead.expert and (own := record.untimed):
                watch = record.clocks.get(lead.expert) or ClockWatch()
                record.clocks[lead.expert] = watch
                ages_s = (own.age_s - own.work_s, lead.age_s - lead.work_s)
                watch.add(own.camera_lag_s - lead.camera_lag_s, ages_s, (own.work_s, lead.work_s))
            record.untimed = None
            if name in live:
                record.frames.append((now_s, name in fused))
                record.missed_frames += name not in fused
            else:
                record.frames.clear()
