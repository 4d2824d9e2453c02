"""The launch file's arguments and what they start. It is here so that it is tested without ROS."""

import atexit
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import yaml
from pydantic import ValidationError

from seg_fusion_ros.confinement import LOCALHOST_ONLY
from seg_fusion_ros.data.sources import SIMULATOR, is_bag
from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.names import NAMESPACE, expert_topic
from seg_fusion_ros.plan import Plan, Process
from seg_fusion_ros.resources import share_folder
from seg_fusion_ros.rig import DEFAULT_RIG, Overrides, load_rig
from seg_fusion_ros.schema import Schema, explain

ARGUMENTS = {
    "rig": (DEFAULT_RIG, "A rig file, or a built-in rig: indoor, street, sim or sim_unaligned."),
    **{
        name: ("", f"{field.description} Empty keeps the rig's setting.")
        for name, field in Overrides.model_fields.items()
    },
    "rviz": ("false", "Open RViz on the overlay and the cloud."),
    "demo": ("false", "Play the simulator, on this machine only. The default rig becomes sim."),
    "bag": ("", "Play this ROS 1 or ROS 2 bag on the rig's camera topics, in a loop."),
    "namespace": (NAMESPACE, "The namespace of the nodes and of their topics."),
    "use_sim_time": ("false", "Take the time from /clock."),
    "respawn": ("true", "Start a node again when it dies."),
}
"""Name: (default, description)"""


class _Switches(Schema):
    rviz: bool
    demo: bool
    use_sim_time: bool
    respawn: bool


def launch_processes(arguments: Mapping[str, str]) -> list[Process]:
    try:
        on = _Switches.model_validate({name: arguments[name] for name in _Switches.model_fields})
    except ValidationError as error:
        raise SetupError(f"bad argument for {explain(error)}; use true or false") from error
    if on.demo and arguments["bag"]:
        raise SetupError("demo and bag would both publish on the camera topics; choose one")
    if arguments["bag"] and not is_bag(arguments["bag"]):
        raise SetupError(f"bag: {arguments['bag']} is no bag folder, or .mcap, .db3 or .bag file")
    overrides = Overrides(**{name: arguments[name] for name in Overrides.model_fields})
    rig = "sim" if on.demo and arguments["rig"] == DEFAULT_RIG else arguments["rig"]
    namespace = arguments["namespace"]
    plan = Plan(
        load_rig(rig, overrides), overrides, namespace, on.use_sim_time, on.respawn, on.demo
    )

    processes = plan.graph()
    if source := SIMULATOR if on.demo else arguments["bag"]:
        processes.append(plan.player(source))
    if on.rviz:
        processes.append(_rviz(plan))
    if on.demo:  # Simulated frames must not reach a real robot's camera topics.
        return [replace(p, environment=p.environment | LOCALHOST_ONLY) for p in processes]
    return processes


def _rviz(plan: Plan) -> Process:
    if (program := shutil.which("rviz2")) is None:
        raise SetupError("rviz is true, but rviz2 is not on the PATH; install it, or omit rviz")
    config = _showing(plan.rig.expert_names, share_folder() / "config" / "fusion.rviz")
    command = [program, "-d", str(config), "--ros-args"]
    command += ["-p", f"use_sim_time:={str(plan.use_sim_time).lower()}"]
    for topic in re.findall(rf"Value: {NAMESPACE}/(\S+)", config.read_text("utf-8")):
        command += ["-r", f"{NAMESPACE}/{topic}:={plan.absolute_namespace().rstrip('/')}/{topic}"]
    return Process("rviz2", tuple(command))


def _showing(experts: Sequence[str], config: Path) -> Path:
    """That file if it has a display for each expert, and else a copy that lasts for this launch."""
    content = yaml.safe_load(config.read_bytes())
    displays = content["Visualization Manager"]["Displays"]
    by_topic = {display["Topic"]["Value"]: display for display in displays}
    topics = {name: f"{NAMESPACE}/{expert_topic(name, 'color')}" for name in ("rgb", *experts)}
    if not (missing := [name for name in experts if topics[name] not in by_topic]):
        return config
    for name in missing:
        model = by_topic[topics["rgb"]]
        topic = model["Topic"] | {"Value": topics[name]}
        displays.append(model | {"Name": f"Expert {name}", "Topic": topic})
    copy = Path(mkdtemp(prefix="seg-fusion-"), config.name)
    atexit.register(shutil.rmtree, copy.parent, ignore_errors=True)
    copy.write_text(yaml.safe_dump(content, sort_keys=False), "utf-8")
    return copy
