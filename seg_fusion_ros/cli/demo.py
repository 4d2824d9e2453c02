"""seg-fusion demo"""

import time
from pathlib import Path
from typing import Annotated

import cv2
import typer
from rich.live import Live

from seg_fusion_ros.cli.options import RIG_HELP, Faults, Force
from seg_fusion_ros.cli.terminal import console
from seg_fusion_ros.files.folders import folder_with_room
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.launching.supervisor import require_ros
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.recording.sources import SIMULATOR, is_simulated
from seg_fusion_ros.rig import load_rig

_OUTPUT = Path("demo-output")


def demo(
    rig: Annotated[str, typer.Option(help=RIG_HELP)] = "sim",
    data: Annotated[str, typer.Option(help="A data set split folder to play.")] = SIMULATOR,
    seconds: Annotated[
        float | None,
        typer.Option(min=1, max=3600, help="Scored time. Default: 30, or a lap of data per phase."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(help="Default: a new folder under demo-output.")
    ] = None,
    fault: Faults = None,
    force: Force = False,
) -> None:
    """Start the real nodes and play a story: night falls, an expert dies and returns.

    With --fault, the story is that of the faults instead.
    """
    loaded = load_rig(rig)
    faults = parse_faults(fault or [], loaded)
    out = out or (folder_with_room(_OUTPUT) or _OUTPUT) / time.strftime("%Y-%m-%d_%H-%M-%S")
    video, summary, log = out / "demo.mp4", out / "summary.json", out / "nodes.log"
    claim_outputs([video, summary, log], force)
    require_ros()
    from seg_fusion_ros.demo import report, show  # Imports rclpy.
    from seg_fusion_ros.demo.scoring import Score

    cv2.setNumThreads(1)
    experts = loaded.expert_names
    console.print(f"Playing {data} through {', '.join(experts)} and the fusion node.")
    announced: list[str] = []
    with Live(console=console, transient=True, refresh_per_second=4) as live:

        def on_update(scores: list[Score], diagnosis: str) -> None:
            if console.is_terminal:
                live.update(report.table(scores, experts, diagnosis))
            elif scores[-1].title not in announced:
                announced.append(scores[-1].title)
                console.print(f"phase: {scores[-1].title}")

        outcome = show.show(loaded, data, seconds, faults, show.Files(video, log), on_update)

    report.write_summary(summary, data, outcome.scores, experts)
    console.print(report.table(outcome.scores, experts), soft_wrap=False)
    console.print(report.headline(outcome.scores[0], experts, synthetic=is_simulated(data)))
    console.print(f"Video: {video}")
    if outcome.interrupted:
        raise KeyboardInterrupt
