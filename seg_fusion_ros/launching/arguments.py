"""The launch file's arguments and what they start. It is here so that it is tested without ROS."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.files.yaml import typed_path
from seg_fusion_ros.launching.dds import isolation_variables
from seg_fusion_ros.launching.plan import Plan, Process, parameters_for
from seg_fusion_ros.launching.rviz import users_config
from seg_fusion_ros.names import FUSION_NODE, RELATIVE_NAMESPACE, absolute_namespace, in_namespace
from seg_fusion_ros.recording.sources import SIMULATOR, is_bag
from seg_fusion_ros.rig import DEFAULT_RIG, Overrides, load_rig
from seg_fusion_ros.schema import Schema, explain

ARGUMENTS = {
    "rig": (DEFAULT_RIG, "A rig file, or a built-in rig: indoor, street, sim or sim_unaligned."),
    **{
        name: ("", f"{field.description} Empty keeps the rig's setting.")
        for name, field in Overrides.model_fields.items()
    },
    "params_file": ("", "A ROS parameter file for the nodes. The other arguments override it."),
    "rviz": ("false", "Open RViz on the overlay and the cloud."),
    "demo": ("false", "Play the simulator, on this machine only. The default rig becomes sim."),
    "bag": ("", "Play this ROS 1 or ROS 2 bag on the rig's camera topics, in a loop."),
    "namespace": (RELATIVE_NAMESPACE, "The nodes' namespace, below any that was pushed."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "respawn": ("true", "Start a node again when it dies."),
}
"""Name: (default, description)"""
_INHERITED = ("rig", "use_sim_time")
"""A parent's arguments of these names mean what ours mean. Its `device` or `namespace` may not."""


@dataclass(frozen=True)
class EnclosingLaunch:
    """What the launch files around ours have set."""

    arguments: Mapping[str, str] = field(default_factory=dict)
    """Those that were not given to ours."""
    namespace: str = "/"
    """From PushRosNamespace."""
    parameters: Sequence[tuple[str, Any] | str] = ()
    """Pairs from SetParameter, and paths from SetParametersFromFile."""


@dataclass(frozen=True)
class LaunchPlan:
    processes: list[Process]
    parameter_files: list[Path]
    environment: dict[str, str | None]
    """None removes a variable."""
    notes: list[str]
    """For the log."""


class _Switches(Schema):
    rviz: bool = False
    demo: bool = False
    use_sim_time: bool | None = None
    respawn: bool = True


def plan_launch(arguments: Mapping[str, str], parent: EnclosingLaunch) -> LaunchPlan:
    """An argument overrides `params_file`, which overrides what the enclosing launch has set."""
    given = {name: value for name, value in arguments.items() if value}
    namespace = given.get("namespace", RELATIVE_NAMESPACE)
    namespace = absolute_namespace(in_namespace(namespace, parent.namespace))
    files = [typed_path(given["params_file"]).absolute()] if "params_file" in given else []
    fusion_node = in_namespace(FUSION_NODE, namespace)
    parameters = parameters_for(fusion_node, [*parent.parameters, *files])
    of_parent = {n: v for n, v in parent.arguments.items() if v not in ("", ARGUMENTS[n][0])}
    for name in _INHERITED:
        if name in of_parent and name not in parameters:
            given.setdefault(name, of_parent[name])

    switches, settings = _switches(given), parameters | given
    rig = settings.get("rig") or DEFAULT_RIG
    plan = Plan(
        load_rig("sim" if switches.demo and rig == DEFAULT_RIG else rig, _overrides(settings)),
        _overrides(given),
        namespace,
        switches.use_sim_time,
        switches.respawn,
        parameters.get("robot_namespace") or parent.namespace,
    )
    launch = LaunchPlan(plan.graph(), files, {}, [])
    if source := _source(switches.demo, given.get("bag", "")):
        launch.processes.append(plan.player(source))
    if switches.rviz:
        launch.processes.append(rviz := _rviz(plan))
        launch.notes.append(f"RViz opens and saves {rviz.program[-1]}")
    if switches.demo:  # Simulated frames must not reach a real robot's camera topics.
        launch.environment.update(isolation_variables())
        middleware = launch.environment["RMW_IMPLEMENTATION"]
        launch.notes.append(f"the demo stays on this machine, and uses {middleware}")
    if ignored := sorted(of_parent.keys() - set(_INHERITED)):
        launch.notes.append(
            f"not using the enclosing launch's {', '.join(ignored)}; "
            "give any that is meant for the fusion nodes to their IncludeLaunchDescription"
        )
    nodes = [in_namespace(one.name, one.namespace) for one in launch.processes]
    if files and not any(parameters_for(node, files) for node in nodes):
        launch.notes.append(f"{files[0]} sets nothing for {fusion_node} or its experts")
    return launch


def _switches(given: Mapping[str, str]) -> _Switches:
    try:
        return _Switches.model_validate({name: given.get(name) for name in _Switches.model_fields})
    except ValidationError as error:
        raise SetupError(f"bad argument for {explain(error)}; use true or false") from error


def _overrides(settings: Mapping[str, str]) -> Overrides:
    return Overrides(**{name: settings.get(name, "") for name in Overrides.model_fields})


def _source(demo: bool, bag: str) -> str:
    if demo and bag:
        raise SetupError("demo and bag would both publish on the camera topics; choose one")
    if bag and not is_bag(bag):
        raise SetupError(f"bag: {bag} is no bag folder, or .mcap, .db3 or .bag file")
    return SIMULATOR if demo else bag


def _rviz(plan: Plan) -> Process:
    """It runs in the robot's namespace, where a rule such as `/tf:=tf` finds the robot's TF."""
    if (program := shutil.which("rviz2")) is None:
        raise SetupError("rviz is true, but rviz2 is not on the PATH; install it, or omit rviz")
    config = users_config(plan.rig.path.stem, plan.rig.expert_names, plan.node_namespace)
    return Process(
        "seg_fusion_rviz",
        (program, "-d", str(config)),
        namespace=absolute_namespace(plan.robot_namespace),
        parameters=plan.clock_parameters,
    )
