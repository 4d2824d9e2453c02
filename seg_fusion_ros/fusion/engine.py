"""The fusion state machine: events and the time go in, fused frames come out.

Times are monotonic seconds. The engine starts no thread and reads no clock. Only `fuse` may run
beside the other methods.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.errors import MessageError
from seg_fusion_ros.experts.heartbeat import read_heartbeat
from seg_fusion_ros.experts.tensor import Tensor, read_tensor, read_variance
from seg_fusion_ros.fusion.coupling import Coupler
from seg_fusion_ros.fusion.joint import JointCalibration
from seg_fusion_ros.fusion.kernels import Kernel
from seg_fusion_ros.fusion.methods import AVERAGE, SUPPLY_VARIANCE, VARIANCE, known_method
from seg_fusion_ros.fusion.methods.variance import certainties
from seg_fusion_ros.fusion.record import Record
from seg_fusion_ros.fusion.relief import Relief
from seg_fusion_ros.fusion.roster import Member, Roster, Standing
from seg_fusion_ros.fusion.rule import Factors
from seg_fusion_ros.fusion.rulebook import Recipe, Rulebook
from seg_fusion_ros.fusion.sampling import on_one_grid
from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import Answer
from seg_fusion_ros.fusion.synchroniser import DeadlineSynchroniser, Match, Synchroniser
from seg_fusion_ros.sensors.decoding import ImageFields
from seg_fusion_ros.sensors.picture import Modality, Size, size_of


@dataclass(frozen=True)
class View:
    """One expert's camera."""

    expert: str
    topic: str | None
    modality: Modality
    size: Size
    frame_id: str


@dataclass(frozen=True)
class Job:
    """All that one frame needs, fixed when it was matched."""

    stamp_ns: int
    view: View
    """Gives the labels their size and frame."""
    lead_view: View
    """Gives the stamp, and is sure to be live."""
    answers: tuple[Answer, ...]
    recipe: Recipe
    """Its voters are the answers' experts, in the same order."""

    def cells(self) -> tuple[list[Tensor], Factors | None]:
        """The tensors on one grid, and under `variance` their certainties."""
        tensors = on_one_grid([answer.tensor for answer in self.answers])
        variances = [answer.variance for answer in self.answers if answer.variance is not None]
        if self.recipe.method != VARIANCE or len(variances) < len(tensors):
            return tensors, None
        return tensors, certainties(variances, size_of(tensors[0]))


@dataclass(frozen=True)
class FusedFrame:
    job: Job
    labels: NDArray[np.uint8]
    confidence: NDArray[np.uint8]

    @property
    def experts(self) -> list[str]:
        return [answer.expert for answer in self.job.answers]


class Engine:
    def __init__(
        self,
        classes: Sequence[str],
        expected: Sequence[str],
        settings: FusionSettings,
        kernel: Kernel,
        synchroniser: Synchroniser | None = None,
        joint: JointCalibration | None = None,
    ) -> None:
        """`expected` names the rig's experts, the reference first."""
        self.method = settings.method
        self.roster = Roster(classes, expected, settings)
        self.records: defaultdict[str, Record] = defaultdict(Record)
        self.output = Record()
        """Counts the fused frames, and the bad heartbeats that belong to no known expert."""
        self.kernel = kernel
        self.rulebook = Rulebook(classes, joint)
        self.recipe: Recipe | None = None
        """Of the newest frame."""
        self._classes = len(classes)
        self._reference = expected[0] if expected else None
        self._synchroniser = synchroniser or DeadlineSynchroniser(settings)
        self._coupler = Coupler(settings.max_wait_s)
        self._max_age_s = settings.max_age_s
        self._view: View | None = None

    def set_method(self, name: str, now_s: float) -> None:
        """Raises ValueError with the reason, and then changes nothing."""
        method = known_method(name)
        live = (n for n, s in self.standings(now_s).items() if s.state in ("ok", "left out"))
        if method == VARIANCE and not any(self.roster.members[n].samples_dropout for n in live):
            raise ValueError(f"no live expert {SUPPLY_VARIANCE}")
        self.method = method

    def wants_variance(self, name: str) -> bool:
        return self.method == VARIANCE and self.roster.members[name].samples_dropout

    def on_heartbeat(self, name: str, values: Mapping[str, str], now_s: float) -> None:
        try:
            if self.roster.hear(read_heartbeat(name, values), now_s):
                self._forget(name)
        except MessageError as error:
            if name in self.roster.members:
                self.records[name].drop(str(error), now_s)
            else:
                self.output.drop(f"expert {name!r:.80}: {error}", now_s)

    def on_card(self, name: str, text: str, now_s: float) -> None:
        try:
            if name in self.roster.members and self.roster.read_card(name, text):
                self._forget(name)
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
        member = self.roster.members.get(name) or Member()
        profile, heartbeat = member.profile, member.heartbeat
        if not (profile and heartbeat and profile.card_hash == heartbeat.card_hash):
            return  # Without its card, the tensor's channels have no names.
        record = self.records[name]
        try:
            tensor = read_tensor(image, self._classes).take(profile.order, axis=2)
        except MessageError as error:
            record.drop(f"malformed tensor: {error}", now_s)
            return
        record.arrivals_s.append(now_s)
        record.stamp_ns, record.frame_id = stamp_ns, frame_id
        age_s = 0.0 if clock_ns is None else (clock_ns - stamp_ns) / 1e9
        answer = Answer(name, stamp_ns, frame_id, now_s, tensor, age_s, member.work_s)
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

    def standings(self, now_s: float) -> dict[str, Standing]:
        return self._standings(self._relief(now_s), now_s)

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
        answers, self.recipe = self._recipe_for(match)
        view = self._output_view(match, standings)
        self._keep_records(Match(match.lead, answers), live, now_s)
        self.output.stamp_ns, self.output.frame_id = match.lead.stamp_ns, view.frame_id
        lead_view = self._view_of(match.lead.expert, match.lead.frame_id)
        return Job(match.lead.stamp_ns, view, lead_view, answers, self.recipe)

    def fuse(self, job: Job) -> FusedFrame:
        tensors, factors = job.cells()
        return FusedFrame(job, *self.kernel.fuse(tensors, job.recipe.rules, job.view.size, factors))

    def _relief(self, now_s: float) -> Relief:
        work_s = {name: member.work_s for name, member in self.roster.members.items()}
        return Relief(self.records, work_s, self._max_age_s, now_s)

    def _standings(self, relief: Relief, now_s: float) -> dict[str, Standing]:
        return self.roster.standings(self.method, self.rulebook.is_fitted, relief.rhythms, now_s)

    def _pass_on(self, answers: Sequence[Answer]) -> None:
        for answer in answers:
            if not self._synchroniser.add(answer):
                cause = "a tensor's stamp did not advance; check the camera's clock"
                self.records[answer.expert].drop(cause, answer.arrival_s)

    def _forget(self, name: str) -> None:
        self._synchroniser.forget(name)
        self._coupler.forget(name)

    def _recipe_for(self, match: Match) -> tuple[tuple[Answer, ...], Recipe]:
        """`variance` takes the answers that came with one. If none did, it averages them."""
        answers = tuple(sorted(match.answers, key=lambda answer: answer.expert))
        weighted = tuple(answer for answer in answers if answer.variance is not None)
        answers = weighted if self.method == VARIANCE and weighted else answers
        profiles = [self.roster.members[answer.expert].profile for answer in answers]
        recipe = self.rulebook.recipe(self.method, tuple(p.voter for p in profiles if p))
        if self.method == VARIANCE and not weighted:
            recipe = replace(recipe, title=AVERAGE)
        return answers, recipe

    def _output_view(self, match: Match, standings: Mapping[str, Standing]) -> View:
        """The reference's view once it has been seen, and until then that of the first leader."""
        holder = self._view.expert if self._view else match.lead.expert
        reference = self._reference or holder
        frame_ids = {answer.expert: answer.frame_id for answer in match.answers}
        standing = standings.get(reference)
        if standing and standing.stands_by and self.records[reference].arrivals_s:
            frame_ids[reference] = self.records[reference].frame_id
        if name := next((name for name in (reference, holder) if name in frame_ids), None):
            self._view = self._view_of(name, frame_ids[name])
        assert self._view is not None
        return self._view

    def _view_of(self, name: str, frame_id: str) -> View:
        member = self.roster.members[name]
        assert member.profile and member.heartbeat and member.heartbeat.source_size
        topic = next(iter(member.heartbeat.cameras), None)
        modality = member.profile.card.inputs[0].modality
        return View(name, topic, modality, member.heartbeat.source_size, frame_id)

    def _keep_records(self, match: Match, live: list[str], now_s: float) -> None:
        self.output.arrivals_s.append(now_s)
        fused = {answer.expert: answer for answer in match.answers}
        for name in self.roster.members:
            record = self.records[name]
            if name in fused:
                record.skew_s = (fused[name].stamp_ns - match.lead.stamp_ns) / 1e9
            if name in live and name not in fused:
                record.missed_frames += 1
                record.missed_since_s = min(record.missed_since_s, now_s)
            else:
                record.missed_since_s = math.inf
