"""seg-fusion doctor"""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from seg_fusion_ros.cli.options import RIG_HELP, Force, RobotNamespace
from seg_fusion_ros.cli.terminal import console, print_table
from seg_fusion_ros.doctor import printable
from seg_fusion_ros.doctor.observation import Choose, Observation, observe_bag
from seg_fusion_ros.doctor.starter import camera_topics, find_cameras, starter_rig
from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.files.writing import claim_outputs
from seg_fusion_ros.files.yaml import typed_path, write_yaml
from seg_fusion_ros.launching.dds import transport_environment
from seg_fusion_ros.launching.supervisor import require_ros
from seg_fusion_ros.names import RELATIVE_NAMESPACE, absolute_namespace, in_namespace
from seg_fusion_ros.recording.bags import open_bag
from seg_fusion_ros.recording.messages import loss_notes
from seg_fusion_ros.recording.sources import is_bag, refuse_writing_into_a_bag
from seg_fusion_ros.rig import Rig, load_rig

EXIT_ERRORS_FOUND = 1


def doctor(
    rig: Annotated[
        str | None, typer.Argument(help=f"{RIG_HELP} Without one, it writes a starter rig.")
    ] = None,
    source: Annotated[str | None, typer.Option(help="A bag. Default: the live system.")] = None,
    seconds: Annotated[float, typer.Option(min=0.5, max=600, help="How long to watch.")] = 3,
    namespace: Annotated[
        str, typer.Option(help="That of a running fusion node.")
    ] = RELATIVE_NAMESPACE,
    robot_namespace: RobotNamespace = "/",
    out: Annotated[
        Path | None, typer.Option(help="For the starter rig. Default: rig.yaml.")
    ] = None,
    force: Force = False,
) -> None:
    """Check the cameras, models and calibration, and name a fix for each problem."""
    from seg_fusion_ros.doctor.cameras import CameraChecks
    from seg_fusion_ros.doctor.experts import examine_expert, examine_fusion

    robot = absolute_namespace(robot_namespace)
    namespace = absolute_namespace(in_namespace(namespace, robot))
    if rig is None:
        out = out or Path("rig.yaml")
        refuse_writing_into_a_bag(out, source or "sim")
        seen = _observe(source, partial(camera_topics, namespace=robot), seconds, namespace)
        loaded = _write_starter(seen, robot, out, force)
    elif out is not None:
        raise SetupError("--out is for a starter rig; leave out RIG to get one")
    else:
        loaded = _load(rig, robot)
        topics = {camera.topic for camera in loaded.cameras.values()}
        seen = _observe(source, lambda _: topics, seconds, namespace)
        loaded = seen.remapped(loaded)

    cameras = CameraChecks(loaded, seen, robot)
    experts = (examine_expert(name, loaded, cameras, seen) for name in loaded.expert_names)
    sections = [*cameras.sections.values(), *experts, examine_fusion(loaded, seen)]
    for section in sections:
        console.print("\n".join(section.lines()), end="\n\n")
    errors, warnings = sum(len(s.errors) for s in sections), sum(len(s.warnings) for s in sections)
    console.print(f"Errors: {errors}. Warnings: {warnings}.")
    if errors:
        raise typer.Exit(EXIT_ERRORS_FOUND)


def _load(rig: str | Path, robot: str) -> Rig:
    return load_rig(rig).with_resolved_topics(lambda topic, _: in_namespace(topic, robot))


def _observe(source: str | None, choose: Choose, seconds: float, namespace: str) -> Observation:
    if source is None:
        require_ros()
        os.environ.update(transport_environment())  # So that it receives what the nodes would.
        if os.environ.get("ROS_DISCOVERY_SERVER"):
            # A plain client is told only of the topics that it has subscribed to already.
            os.environ["ROS_SUPER_CLIENT"] = "TRUE"
        from seg_fusion_ros.nodes.observers import observe_live  # Imports rclpy.

        return observe_live(choose, seconds, namespace)
    if not is_bag(source):
        raise FileError(f"--source: {source} is no bag folder, or .mcap, .db3 or .bag file")
    with open_bag(typed_path(source)) as bag:
        seen = observe_bag(bag, choose, seconds)
        for note in loss_notes(bag):
            console.print(note)
        return seen


def _write_starter(seen: Observation, namespace: str, out: Path, force: bool) -> Rig:
    found, rows = find_cameras(seen, namespace), []
    for one in found:
        image, rate_hz = one.image, seen.traces[one.topic].rate_hz
        size = f"{image.size[0]}x{image.size[1]}" if image else ""
        facts = [one.form, size, f"{rate_hz:.1f}" if rate_hz else "", one.frame_id[:80]]
        rows.append([one.topic, image.modality if image else "?", *map(printable, facts)])
    if rows:
        print_table(["topic", "looks like", "encoding", "size", "Hz", "frame"], rows)
    file = starter_rig(found, namespace)
    for one in found:
        if one.problem:
            console.print(printable(f"Left out {one.topic}: {one.problem}."))
    claim_outputs([out], force)
    write_yaml(out, file, with_defaults=False)
    console.print(f"Wrote a starter rig: {out}\n")
    return _load(out.absolute(), namespace)
