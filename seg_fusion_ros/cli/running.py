"""The commands that run a rig or give it frames: demo, run, play and pack."""

import time
from pathlib import Path
from typing import Annotated

import cv2
import typer
from rich.live import Live

from seg_fusion_ros.cli.options import RIG_HELP, Faults, Force, RobotNamespace, names_in
from seg_fusion_ros.cli.terminal import console, progress_bar
from seg_fusion_ros.datasets.split import Sample, label_table
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.folders import folder_with_room
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.launching.supervisor import require_ros, supervise
from seg_fusion_ros.names import GROUND_TRUTH, IMAGE, RELATIVE_NAMESPACE
from seg_fusion_ros.recording.bags import STORAGES, write_bag
from seg_fusion_ros.recording.faults import parse_faults
from seg_fusion_ros.recording.messages import TRUTH_KINDS, SampleRecording, camera_kinds
from seg_fusion_ros.recording.sources import (
    SIMULATOR,
    is_bag,
    is_simulated,
    open_playlist,
    refuse_writing_into_a_bag,
)
from seg_fusion_ros.rig import Overrides, load_rig

_DEMO_OUTPUT = Path("demo-output")
_PACKED_SIM_S = 10.0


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
    """Run the real nodes while night falls, and while an expert is killed and returns.

    With --fault, those faults are injected instead.
    """
    loaded = load_rig(rig)
    faults = parse_faults(fault or [], loaded)
    out = out or (folder_with_room(_DEMO_OUTPUT) or _DEMO_OUTPUT) / time.strftime(
        "%Y-%m-%d_%H-%M-%S"
    )
    video, summary, log = out / "demo.mp4", out / "summary.json", out / "nodes.log"
    claim_outputs([video, summary, log], force)
    require_ros()
    from seg_fusion_ros.demo.phases import Demo
    from seg_fusion_ros.demo.scores import headline, score_table, write_summary

    cv2.setNumThreads(1)
    experts = loaded.expert_names
    console.print(f"Playing {data} through {', '.join(experts)} and the fusion node.")
    playing, announced = Demo(loaded, data, video, log), set()
    with Live(console=console, transient=True, refresh_per_second=4) as live:

        def on_update(diagnosis: str) -> None:
            title = playing.scores[-1].title
            if console.is_terminal:
                live.update(score_table(playing.scores, experts, diagnosis))
            elif title not in announced:
                announced.add(title)
                console.print(f"phase: {title}")

        playing.run(seconds, faults, on_update)

    write_summary(summary, data, playing.scores, experts)
    console.print(score_table(playing.scores, experts), soft_wrap=False)
    console.print(headline(playing.scores[0], experts, synthetic=is_simulated(data)))
    console.print(f"Video: {video}")
    if playing.was_interrupted:
        raise KeyboardInterrupt


def run(
    rig: Annotated[str, typer.Argument(help=RIG_HELP)],
    experts: Annotated[
        str | None, typer.Option(help="Start only these, separated by commas; '' for none.")
    ] = None,
    fusion: Annotated[bool, typer.Option(help="Start the fusion node.")] = True,
    method: Annotated[str, typer.Option(help="Replaces the rig's method.")] = "",
    device: Annotated[str, typer.Option(help="Replaces the rig's device: auto, cpu or cuda.")] = "",
    namespace: Annotated[
        str, typer.Option(help="The namespace of the nodes and their topics.")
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


def pack(
    source: Annotated[str, typer.Argument(help="A data set split folder, sim/test, or sim.")],
    out_bag: Annotated[Path, typer.Argument(help="The bag folder to make.")],
    rig: Annotated[str, typer.Option(help=RIG_HELP)],
    seconds: Annotated[
        float | None, typer.Option(min=0.1, max=86400, help="Default: the whole split; 10 for sim.")
    ] = None,
    storage: Annotated[
        str, typer.Option(help="sqlite3, which Humble reads too, or mcap.")
    ] = "sqlite3",
) -> None:
    """Write a data set or a simulation as a ROS 2 bag, on the rig's topics and with its labels."""
    if storage.lower() not in STORAGES:
        raise SetupError(f"--storage: '{storage}' is not {' or '.join(STORAGES)}")
    if is_bag(source):
        raise FileError(f"{source}: is a file or a bag already; give a split folder, or sim")
    if out_bag.exists():
        raise FileError(f"{out_bag} exists, and a bag is never replaced; choose another name")
    refuse_writing_into_a_bag(out_bag, source)
    claim_outputs([out_bag], force=False)
    loaded = load_rig(rig)
    playlist, cameras = open_playlist(source, loaded), list(loaded.cameras.values())
    truth_ids = label_table(source, playlist.classes, loaded.classes(), "the rig")
    frames = playlist.lap or round(_PACKED_SIM_S * playlist.rate_hz)
    if seconds is not None:
        frames = max(round(seconds * playlist.rate_hz), 1)

    with progress_bar("packing", frames) as advance:

        def read(index: int) -> Sample:
            advance()
            return playlist.sample(index, playlist.rate_hz, "cycle").relabelled(truth_ids)

        recording = SampleRecording(
            source, loaded.class_names(), cameras, read, frames, playlist.rate_hz
        )
        kinds = camera_kinds(cameras) | TRUTH_KINDS | {GROUND_TRUTH: IMAGE}
        write_bag(out_bag, recording.messages(kinds), storage.lower())
    console.print(f"Wrote {out_bag}: {frames} frames at {playlist.rate_hz:g} Hz.")
