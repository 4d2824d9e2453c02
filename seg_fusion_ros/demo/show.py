"""Runs the story over real processes, and scores and films what comes out."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from seg_fusion_ros.datasets.split import label_table
from seg_fusion_ros.demo.scoring import Score, Scorer
from seg_fusion_ros.demo.story import Phase, story, story_of_faults
from seg_fusion_ros.demo.video import Video, recording
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.dds import private_domain, transport_environment
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.names import expert_topic
from seg_fusion_ros.nodes.monitor import Monitor, monitoring
from seg_fusion_ros.recording.faults import Fault
from seg_fusion_ros.recording.sources import SIMULATOR, Playlist, open_playlist
from seg_fusion_ros.rig import Rig

_SIMULATED_PHASE_S = 6.0
_LONGEST_LAP_S = 30.0
_PATIENCE_S = 90.0  # The very first start compiles the kernel and the simulator.
_GLANCE_S = 0.02

OnUpdate = Callable[[list[Score], str], None]
"""(the scores so far, what the diagnostics say)"""


@dataclass(frozen=True)
class Files:
    video: Path
    log: Path


@dataclass(frozen=True)
class Outcome:
    scores: list[Score]
    interrupted: bool
    """By Ctrl-C. What was played until then is kept."""


def show(
    rig: Rig,
    source: str,
    seconds: float | None,
    faults: Sequence[Fault],
    files: Files,
    on: OnUpdate,
) -> Outcome:
    playlist = open_playlist(source, rig)
    label_table(source, playlist.classes, rig.classes(), f"the rig {rig.path.stem}")
    plan = Plan(rig)
    scorer = Scorer(rig, playlist.sample(0, playlist.rate_hz, "day"))
    topics = [*scorer.topics, "overlay", *(camera.topic for camera in rig.cameras.values())]

    with ExitStack() as stack:
        stack.enter_context(private_domain())
        os.environ.update(transport_environment())  # For the monitor too.
        # A wrong card or device fails here, before any file is written.
        processes = [*plan.graph(), plan.player(source, light="day")]
        video = stack.enter_context(recording(files.video, rig, playlist.rate_hz))
        supervisor = stack.enter_context(Supervisor(stack.enter_context(files.log.open("wb"))))
        for process in processes:
            supervisor.start(process)
        monitor = stack.enter_context(monitoring(topics))
        if faults:
            phases = story_of_faults(plan, monitor, faults)
        else:
            phases = story(plan, supervisor, monitor, has_night=source == SIMULATOR)
        stage = _Stage(supervisor, monitor, scorer, video, files.log, on, _slow_topics(rig))
        try:
            for phase in phases:
                stage.play(phase, _frames_of(phase, phases, playlist, seconds))
        except KeyboardInterrupt:
            if not any(score.played for score in stage.scores):
                raise
            return Outcome(stage.scores, interrupted=True)
    return Outcome(stage.scores, interrupted=False)


def _slow_topics(rig: Rig) -> set[str]:
    """The images and tensors of the cameras that the simulator runs at a rate of their own."""
    slow = {c.topic for c in rig.cameras.values() if c.simulate and c.simulate.rate_hz}
    names = (name for name in rig.expert_names if rig.cameras_of(name)[0].topic in slow)
    return slow | {expert_topic(name, "probabilities") for name in names}


def _frames_of(phase: Phase, phases: list[Phase], playlist: Playlist, seconds: float | None) -> int:
    """By default each phase of a data set is one lap, so that all score the same frames."""
    if phase.seconds is not None:
        return max(round(phase.seconds * playlist.rate_hz), 1)
    if seconds is not None:
        left_s = seconds - sum(other.seconds or 0 for other in phases)
        return max(round(left_s * playlist.rate_hz / sum(not p.seconds for p in phases)), 1)
    if playlist.lap is None:
        return round(_SIMULATED_PHASE_S * playlist.rate_hz)
    return min(playlist.lap, round(_LONGEST_LAP_S * playlist.rate_hz))


class _Stage:
    def __init__(
        self,
        supervisor: Supervisor,
        monitor: Monitor,
        scorer: Scorer,
        video: Video,
        log: Path,
        on_update: OnUpdate,
        slow_topics: set[str],
    ) -> None:
        self._between_frames = slow_topics | {"overlay"}
        """Topics with stamps of their own. The overlay has such while there are no labels."""
        self.scores: list[Score] = []
        self._newest_ns = 0
        self._supervisor, self._monitor, self._scorer = supervisor, monitor, scorer
        self._video, self._log, self._on_update = video, log, on_update

    def play(self, phase: Phase, frames: int) -> None:
        previous = self.scores[-1].title if self.scores else None
        score = Score(phase.title)
        self.scores.append(score)
        phase.begin()
        start_ns: int | None = None
        progress_s = time.monotonic()
        while score.played < frames:
            if start_ns is None and phase.ready():
                start_ns = time.time_ns()
            for seen in self._monitor.observe(_GLANCE_S):
                if seen.labels_at_ns is None and seen.images.keys() <= self._between_frames:
                    self._video.draw(seen)
                    continue
                if seen.stamp_ns <= self._newest_ns:
                    continue  # A delayed camera's image of a frame that is done.
                self._newest_ns = seen.stamp_ns
                if start_ns is not None and seen.stamp_ns >= start_ns and score.played < frames:
                    self._scorer.add(score, seen)
                    progress_s = time.monotonic()
                if title := phase.title if score.played else previous:
                    self._video.add(seen, title)
            self._check(phase, progress_s)
            self._on_update(self.scores, self._monitor.diagnosis)

    def _check(self, phase: Phase, progress_s: float) -> None:
        for name, child in self._supervisor.children.items():
            if child.poll() is not None:
                lines = self._log.read_text(errors="replace").splitlines()
                causes = [line for line in lines if line.startswith("error: ")] or lines[-1:]
                cause = "; ".join(line.removeprefix("error: ") for line in causes)
                raise SetupError(f"{name} ended early: {cause} (see {self._log})")
        if time.monotonic() - progress_s > _PATIENCE_S:
            raise SetupError(
                f"the phase '{phase.title}' is stalled: {self._monitor.diagnosis} (see {self._log})"
            )
