"""seg-fusion run"""

from typing import Annotated

import typer

from seg_fusion_ros.cli.options import RIG_HELP, RobotNamespace, names_in
from seg_fusion_ros.cli.terminal import console
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import supervise
from seg_fusion_ros.names import RELATIVE_NAMESPACE
from seg_fusion_ros.rig import Overrides, load_rig


def run(
    rig: Annotated[str, typer.Argument(help=RIG_HELP)],
    experts: Annotated[
        str | None, typer.Option(help="Start only these, separated by commas; '' for none.")
    ] = None,
    fusion: Annotated[bool, typer.Option(help="Start the fusion node.")] = True,
    method: Annotated[str, typer.Option(help="Replaces the rig's method.")] = "",
    device: Annotated[str, typer.Option(help="Replaces the rig's device: auto, cpu or cuda.")] = "",
    namespace: Annotated[
        str, typer.Option(help="Of the nodes and their topics.")
    ] = RELATIVE_NAMESPACE,
    robot_namespace: RobotNamespace = "/",
    use_sim_time: Annotated[bool, typer.Option(help="Follow /clock.")] = False,
    respawn: Annotated[bool, typer.Option(help="Start a node again when it dies.")] = True,
) -> None:
    """Run the launch file's graph, without `ros2 launch`."""
    overrides = Overrides(method=method, device=device)
    plan = Plan(
        load_rig(rig, overrides), overrides, namespace, use_sim_time, respawn, robot_namespace
    )
    names = None if experts is None else names_in(experts)
    if not (processes := plan.graph(names, fusion)):
        raise SetupError("nothing to start; name an expert, or leave out --no-fusion")
    supervise(processes, console.print)
