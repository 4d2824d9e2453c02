"""One expert node per camera of a rig, and the fusion node. Another launch file may include it."""

import inspect
import tempfile
from collections.abc import Sequence

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    EmitEvent,
    GroupAction,
    IncludeLaunchDescription,
    OpaqueFunction,
    RegisterEventHandler,
    SetEnvironmentVariable,
    UnsetEnvironmentVariable,
)
from launch.event_handlers import OnProcessExit
from launch.events.process import ProcessExited, ShutdownProcess
from launch.logging import get_logger
from launch.utilities import normalize_to_list_of_substitutions, perform_substitutions
from launch_ros.actions import Node

from seg_fusion_ros.errors import EXIT_BAD_INPUT, SegFusionError, SetupError, explaining_imports
from seg_fusion_ros.files.folders import temporary_folder

with explaining_imports():
    from seg_fusion_ros.launching.arguments import (
        ARGUMENTS,
        EnclosingLaunch,
        LaunchPlan,
        plan_launch,
    )
    from seg_fusion_ros.launching.plan import RESPAWN_DELAY_S

_log = get_logger("seg_fusion_ros")


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    # The group keeps our defaults and our environment from whatever is launched after us.
    return LaunchDescription([GroupAction([*declarations, OpaqueFunction(function=_start)])])


def _start(context: LaunchContext) -> list[Action]:
    given, alone = _inclusion(context)
    configurations = context.launch_configurations
    parent = EnclosingLaunch(
        {name: configurations[name] for name in ARGUMENTS.keys() - given},
        configurations.get("ros_namespace") or "/",
        configurations.get("global_params", ()),
    )
    try:
        launch = plan_launch({name: configurations[name] for name in given}, parent)
        tempfile.tempdir = str(temporary_folder())  # launch_ros writes the parameters there.
    except SegFusionError as error:
        if alone:
            raise
        _log.error(f"not started: {error}")
        return []
    for note in launch.notes:
        _log.info(note)
    environment = [
        UnsetEnvironmentVariable(name) if value is None else SetEnvironmentVariable(name, value)
        for name, value in launch.environment.items()
    ]
    return [*environment, *_nodes(launch, alone)]


def _inclusion(context: LaunchContext) -> tuple[set[str], bool]:
    """The arguments that were given to this file, and whether nothing else is being launched.

    launch keeps the arguments of all files in one dictionary, where a parent's `device` looks like
    ours. Only the action that includes us knows better, and only the call stack leads to it.
    `ros2 launch` uses that same action for the file that it is given.
    """
    kinds = (IncludeLaunchDescription, LaunchDescription)
    ancestors = [
        entity
        for frame in inspect.stack(0)
        if isinstance(entity := frame.frame.f_locals.get("entity"), kinds)
    ]
    include = next((one for one in ancestors if isinstance(one, IncludeLaunchDescription)), None)
    if include is None:  # A program has put this description into its own.
        return set(ARGUMENTS), False
    names = (normalize_to_list_of_substitutions(name) for name, _ in include.launch_arguments)
    outer = ancestors[ancestors.index(include) + 1 :]
    alone = all(isinstance(one, LaunchDescription) and len(one.entities) == 1 for one in outer)
    return ARGUMENTS.keys() & {perform_substitutions(context, name) for name in names}, alone


def _nodes(launch: LaunchPlan, alone: bool) -> list[Action]:
    nodes = {
        Node(
            executable=process.program[0],
            arguments=list(process.program[1:]),
            exec_name=process.name,
            name=process.name,
            namespace=process.namespace,
            parameters=[*launch.parameter_files, dict(process.parameters)],
            output="screen",
            respawn=process.respawn,
            respawn_delay=RESPAWN_DELAY_S,
        ): process
        for process in launch.processes
    }

    def on_exit(event: ProcessExited, _: LaunchContext) -> Action | None:
        """A node that has refused its settings would refuse them again."""
        process = nodes.get(event.action)
        if process is None or event.returncode != EXIT_BAD_INPUT:
            return None
        if process.essential and alone:
            raise SetupError(f"{process.name} stopped for the cause above")
        rest = f"the other nodes of {process.namespace} {'stop' if process.essential else 'go on'}"
        _log.error(f"{process.name} stopped for the cause above, and is not restarted; {rest}")
        return _stop(list(nodes) if process.essential else [event.action])

    return [RegisterEventHandler(OnProcessExit(on_exit=on_exit)), *nodes]


def _stop(nodes: Sequence[Action]) -> Action:
    """It also calls off a restart that is pending."""
    return EmitEvent(event=ShutdownProcess(process_matcher=lambda action: action in nodes))
