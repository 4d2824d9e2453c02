"""The script of the demo."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import Supervisor
from seg_fusion_ros.names import FUSION_NODE, PLAYER_NODE, expert_node
from seg_fusion_ros.nodes.monitor import Monitor
from seg_fusion_ros.recording.faults import Fault


@dataclass(frozen=True)
class Phase:
    title: str
    begin: Callable[[], None] = lambda: None
    ready: Callable[[], bool] = lambda: True
    """Scoring starts once this holds."""
    seconds: float | None = None
    """None for an even share of the time."""


def story(plan: Plan, supervisor: Supervisor, monitor: Monitor, has_night: bool) -> list[Phase]:
    experts = plan.rig.expert_names
    victim = max(reversed(experts), key=lambda name: len(plan.rig.cameras_of(name)))
    method = "average" if plan.rig.file.fusion.method == "bayes" else "bayes"
    phases = [_opening("day" if has_night else "all experts", plan, monitor)]
    if has_night:
        phases.append(
            Phase("night falls", partial(monitor.set_parameter_of, PLAYER_NODE, "light", "night"))
        )
    if len(experts) > 1:
        phases += [
            Phase(f"{victim} killed", partial(supervisor.kill, expert_node(victim))),
            Phase(
                f"{victim} returns",
                partial(supervisor.start, plan.expert(victim)),
                lambda: victim in monitor.working_experts,
            ),
        ]
    change = partial(monitor.set_parameter_of, FUSION_NODE, "method", method)
    return [*phases, Phase(f"method {method}", change)]


def story_of_faults(plan: Plan, monitor: Monitor, faults: Sequence[Fault]) -> list[Phase]:
    """A healthy opening, and a new phase wherever a fault starts or ends."""
    edges = sorted({math.inf, *(f.start_s for f in faults), *(f.end_s for f in faults)})
    phases = [replace(_opening("all experts", plan, monitor), seconds=edges[0] or None)]
    for start_s, end_s in pairwise(edges):
        active = (replace(f, start_s=0.0, end_s=math.inf) for f in faults if f.is_on(start_s))
        text = " ".join(map(str, active))
        inject = partial(monitor.set_parameter_of, PLAYER_NODE, "faults", text)
        seconds = end_s - start_s if end_s < math.inf else None
        phases.append(Phase(text or "recovered", inject, seconds=seconds))
    return phases


def _opening(title: str, plan: Plan, monitor: Monitor) -> Phase:
    return Phase(title, ready=lambda: monitor.working_experts == set(plan.rig.expert_names))
