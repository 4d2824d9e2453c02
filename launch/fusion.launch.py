"""One expert node per camera of a rig, and the fusion node."""

from launch import Action, LaunchContext, LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    OpaqueFunction,
    RegisterEventHandler,
)
from launch.event_handlers import OnProcessExit
from launch.events.process import ProcessExited

from seg_fusion_ros.errors import EXIT_BAD_INPUT, SetupError
from seg_fusion_ros.libraries import explaining_imports

with explaining_imports():
    from seg_fusion_ros.launching import ARGUMENTS, launch_processes
    from seg_fusion_ros.plan import RESPAWN_DELAY_S, Process


def generate_launch_description() -> LaunchDescription:
    declarations = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declarations, OpaqueFunction(function=_start)])


def _start(context: LaunchContext) -> list[Action]:
    processes = launch_processes({name: context.launch_configurations[name] for name in ARGUMENTS})
    return [action for process in processes for action in _actions(process)]


def _actions(process: Process) -> list[Action]:
    execute = ExecuteProcess(
        cmd=list(process.command),
        name=process.name,
        additional_env=process.environment,
        output="screen",
        respawn=process.respawn,
        respawn_delay=RESPAWN_DELAY_S,
    )

    def on_exit(event: ProcessExited, _: LaunchContext) -> None:
        if process.essential and event.returncode == EXIT_BAD_INPUT:
            raise SetupError(f"{process.name} stopped for the cause above")

    return [RegisterEventHandler(OnProcessExit(target_action=execute, on_exit=on_exit)), execute]
