"""seg-fusion play"""

from typing import Annotated

import typer

from seg_fusion_ros.cli.options import RIG_HELP, Faults, RobotNamespace
from seg_fusion_ros.cli.terminal import console
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import supervise
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.rig import load_rig


def play(
    source: Annotated[str, typer.Argument(help="A data set split folder, a bag, or sim.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    rate: Annotated[
        float | None,
        typer.Option(min=0.01, max=1000, help="Hz; 10 for a split, 15 for sim. Not for bags."),
    ] = None,
    fault: Faults = None,
    robot_namespace: RobotNamespace = "/",
) -> None:
    """Publish a source on the rig's camera topics, over and over."""
    loaded = load_rig(rig)
    faults = " ".join(map(str, parse_faults(fault or [], loaded)))
    plan = Plan(loaded, robot_namespace=robot_namespace)
    player = plan.player(source, rate_hz=rate or 0.0, faults=faults)
    supervise([player], console.print)
