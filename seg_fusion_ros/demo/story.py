"""The script of the demo."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from seg_fusion_ros.names import FUSION_NODE, PLAYER_NODE, expert_node
from seg_fusion_ros.nodes.monitor import Monitor
from seg_fusion_ros.plan import Plan
from seg_fusion_ros.supervisor import Supervisor


@dataclass(frozen=True)
class Phase:
    title: str
    begin: Callable[[], None] = lambda: None
    ready: Callable[[], bool] = lambda: True
    """Scoring starts once this holds."""


def story(plan: Plan, supervisor: Supervisor, monitor: Monitor, has_night: bool) -> list[Phase]:
    experts = plan.rig.expert_names
    victim = experts[-1]
    method = "average" if plan.rig.file.fusion.method == "bayes" else "bayes"
    phases = [
        Phase(
            "day" if has_night else "all experts",
            ready=lambda: set(monitor.fused_experts) == set(experts),
        )
    ]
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
                lambda: victim in monitor.fused_experts,
            ),
        ]
    change = partial(monitor.set_parameter_of, FUSION_NODE, "method", method)
    return [*phases, Phase(f"method {method}", change)]
