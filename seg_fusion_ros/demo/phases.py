"""Plays the demo's phases through real node processes, and scores and records the labels."""

import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from seg_fusion_ros.datasets.split import label_table
from seg_fusion_ros.demo.scores import PhaseScore, PhaseScorer
from seg_fusion_ros.demo.video import open_video
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.dds import private_domain, transport_environment
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.names import FUSION_NODE, PLAYER_NODE, expert_node, expert_topic
from seg_fusion_ros.nodes.observers import monitoring
from seg_fusion_ros.recording.faults import Fault
from seg_fusion_ros.recording.sources import SIMULATOR, open_playlist
from seg_fusion_ros.rig import Rig

_SIMULATED_PHASE_S = 6.0
_LONGEST_LAP_S = 30.0
_STALL_TIMEOUT_S = 90.0  # The very first start compiles the kernel and the simulator.
_POLL_S = 0.02


@dataclass(frozen=True)
class Phase:
    title: str
    begin: Callable[[], None] = lambda: None
    is_ready: Callable[[], bool] = lambda: True
    """Scoring starts once this holds."""
    seconds: float | None = None
    """None for an even share of the time."""


class Demo:
    def __init__(self, rig: Rig, source: str, video: Path, log: Path) -> None:
        self.scores: list[PhaseScore] = []
        self.was_interrupted = False
        """By Ctrl-C. What was played until then is kept."""
        self._rig, self._source, self._video_path, self._log = rig, source, video, log
        self._plan, self._playlist = Plan(rig), open_playlist(source, rig)
        # This refuses a source with other classes than the rig.
        label_table(source, self._playlist.classes, rig.classes(), f"the rig {rig.path.stem}")
        self._scorer = PhaseScorer(rig, self._playlist.sample(0, self._playlist.rate_hz, "day"))
        self._topics_with_own_stamps = _topics_with_own_stamps(rig)
        self._newest_ns = 0

    def run(
        self, seconds: float | None, faults: Sequence[Fault], on_update: Callable[[str], None]
    ) -> None:
        """Calls `on_update` often, with what the fusion node's diagnostics say."""
        rig, plan, rate_hz = self._rig, self._plan, self._playlist.rate_hz
        with ExitStack() as stack:
            stack.enter_context(private_domain())
            os.environ.update(transport_environment())  # For the monitor too.
            # A wrong card or device fails here, before any file is written.
            processes = [*plan.graph(), plan.player(self._source, light="day")]
            self._video = stack.enter_context(open_video(self._video_path, rig, rate_hz))
            log = stack.enter_context(self._log.open("wb"))
            self._supervisor = stack.enter_context(Supervisor(log))
            for process in processes:
                self._supervisor.start(process)
            topics = [*self._scorer.topics, "overlay", *(c.topic for c in rig.cameras.values())]
            self._monitor = stack.enter_context(monitoring(topics))

            phases = self._fault_phases(faults) if faults else self._default_phases()
            try:
                for phase in phases:
                    self._play(phase, self._frame_count(phase, phases, seconds), on_update)
            except KeyboardInterrupt:
                if not any(score.played for score in self.scores):
                    raise
                self.was_interrupted = True

    def _default_phases(self) -> list[Phase]:
        """Night falls, an expert is killed and returns, and the method changes."""
        experts, set_parameter = self._rig.expert_names, self._monitor.set_parameter_of
        has_night = self._source == SIMULATOR
        phases = [Phase("day" if has_night else "all experts", is_ready=self._all_experts_work)]
        if has_night:
            nightfall = partial(set_parameter, PLAYER_NODE, "light", "night")
            phases.append(Phase("night falls", nightfall))
        if len(experts) > 1:
            name = max(reversed(experts), key=lambda name: len(self._rig.cameras_of(name)))
            kill = partial(self._supervisor.kill, expert_node(name))
            restart = partial(self._supervisor.start, self._plan.expert(name))
            phases += [
                Phase(f"{name} killed", kill),
                Phase(f"{name} returns", restart, lambda: name in self._monitor.working_experts),
            ]
        method = "average" if self._rig.file.fusion.method == "bayes" else "bayes"
        change_method = partial(set_parameter, FUSION_NODE, "method", method)
        return [*phases, Phase(f"method {method}", change_method)]

    def _fault_phases(self, faults: Sequence[Fault]) -> list[Phase]:
        """A healthy first phase, and a new one wherever a fault starts or ends."""
        edges = sorted({math.inf, *(f.start_s for f in faults), *(f.end_s for f in faults)})
        phases = [Phase("all experts", is_ready=self._all_experts_work, seconds=edges[0] or None)]
        for start_s, end_s in pairwise(edges):
            active = (replace(f, start_s=0.0, end_s=math.inf) for f in faults if f.is_on(start_s))
            text = " ".join(map(str, active))
            inject = partial(self._monitor.set_parameter_of, PLAYER_NODE, "faults", text)
            seconds = end_s - start_s if end_s < math.inf else None
            phases.append(Phase(text or "recovered", inject, seconds=seconds))
        return phases

    def _all_experts_work(self) -> bool:
        return self._monitor.working_experts == set(self._rig.expert_names)

    def _frame_count(self, phase: Phase, phases: list[Phase], seconds: float | None) -> int:
        """By default each phase of a data set is one lap, so that all score the same frames."""
        rate_hz, lap = self._playlist.rate_hz, self._playlist.lap
        if phase.seconds is not None:
            return max(round(phase.seconds * rate_hz), 1)
        if seconds is not None:
            left_s = seconds - sum(other.seconds or 0 for other in phases)
            return max(round(left_s * rate_hz / sum(not other.seconds for other in phases)), 1)
        if lap is None:
            return round(_SIMULATED_PHASE_S * rate_hz)
        return min(lap, round(_LONGEST_LAP_S * rate_hz))

    def _play(self, phase: Phase, frames: int, on_update: Callable[[str], None]) -> None:
        previous_title = self.scores[-1].title if self.scores else None
        score = PhaseScore(phase.title)
        self.scores.append(score)
        phase.begin()
        start_ns: int | None = None
        progress_s = time.monotonic()
        while score.played < frames:
            if start_ns is None and phase.is_ready():
                start_ns = time.time_ns()
            for seen in self._monitor.observe(_POLL_S):
                if seen.labels_at_ns is None and seen.images.keys() <= self._topics_with_own_stamps:
                    self._video.draw(seen)
                    continue
                if seen.stamp_ns <= self._newest_ns:
                    continue  # A delayed camera's image of a frame that is done.
                self._newest_ns = seen.stamp_ns
                if start_ns is not None and seen.stamp_ns >= start_ns and score.played < frames:
                    self._scorer.add(score, seen)
                    progress_s = time.monotonic()
                if title := phase.title if score.played else previous_title:
                    self._video.add(seen, title)
            self._require_running_nodes()
            diagnosis = self._monitor.diagnosis
            if time.monotonic() - progress_s > _STALL_TIMEOUT_S:
                raise SetupError(
                    f"the phase '{phase.title}' is stalled: {diagnosis} (see {self._log})"
                )
            on_update(diagnosis)

    def _require_running_nodes(self) -> None:
        for name, child in self._supervisor.children.items():
            if child.poll() is not None:
                lines = self._log.read_text(errors="replace").splitlines()
                causes = [line for line in lines if line.startswith("error: ")] or lines[-1:]
                cause = "; ".join(line.removeprefix("error: ") for line in causes)
                raise SetupError(f"{name} ended early: {cause} (see {self._log})")


def _topics_with_own_stamps(rig: Rig) -> set[str]:
    """Those of simulated cameras with their own rates, and the overlay while it has no labels."""
    slow = {c.topic for c in rig.cameras.values() if c.simulate and c.simulate.rate_hz}
    experts = (name for name in rig.expert_names if rig.cameras_of(name)[0].topic in slow)
    return {"overlay", *slow, *(expert_topic(name, "probabilities") for name in experts)}
