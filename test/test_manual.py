"""Holds the manual to the code."""

import re
from pathlib import Path

import pytest
from rcl_interfaces.srv import DescribeParameters, ListParameters

from seg_fusion_ros.cli.main import app
from seg_fusion_ros.fusion.settings import FusionSettings, GroundPlane
from seg_fusion_ros.launching.arguments import ARGUMENTS
from seg_fusion_ros.names import LABEL_INFO, NAMESPACE, TF_MESSAGE, TF_STATIC
from seg_fusion_ros.rig import ExpertEntry, load_rig
from seg_fusion_ros.sensors.camera import CameraEntry
from support.builders import write_rig

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def table(page, heading):
    """The first table under the heading: its other cells by each name in the first."""
    text = (ROOT / "docs" / page).read_text("utf-8").partition(f"# {heading}\n")[2]
    rows = re.search(r"(?m)(^\|.*\n)+", text)[0].splitlines()[2:]
    cells = [[cell.strip() for cell in row.split("|")[1:]] for row in rows]
    return {name: rest for first, *rest in cells for name in re.findall("`(.+?)`", first)}


def ask(graph, kind, service, **fields):
    client = graph.node.create_client(kind, service)
    futures = []

    def reply():  # A reply is lost if the server has not discovered this client yet.
        futures.append(client.call_async(kind.Request(**fields)))
        return next((future.result() for future in futures if future.done()), None)

    return graph.until(reply, service)


def test_the_reference_has_the_running_nodes_topics_and_parameters(graph, tmp_path):
    graph.add_cameras("rgb")
    graph.start(write_rig(tmp_path, ["rgb"], dropout=True))
    graph.fuses("rgb")
    topics = {name: kind.split()[0] for name, (kind, *_) in table("nodes.md", "Topics").items()}
    parameters, published = table("nodes.md", "Parameters"), {}
    for node, role in (("fusion", "fusion"), ("expert_rgb", "expert")):
        for topic, (kind,) in graph.node.get_publisher_names_and_types_by_node(node, NAMESPACE):
            published[topic.removeprefix(f"{NAMESPACE}/").replace("/rgb/", "/<name>/")] = kind
        names = ask(graph, ListParameters, f"{node}/list_parameters").result.names
        names = sorted(set(names) - {"start_type_description_service"})
        assert names == sorted(
            n for n, (where, *_) in parameters.items() if where in (role, "both")
        )
        described = ask(graph, DescribeParameters, f"{node}/describe_parameters", names=names)
        changeable = {one.name for one in described.descriptors if not one.read_only}
        assert changeable - {"use_sim_time"} == {
            name for name in names if parameters[name][1] in ("yes", f"on `{role}`")
        }
    del published["/rosout"], published["/parameter_events"]
    published.setdefault("label_info", LABEL_INFO)  # Only with vision_msgs.
    published.setdefault(TF_STATIC, TF_MESSAGE)  # Only with tf2_msgs.
    assert {topic: kind.rpartition("/")[2] for topic, kind in published.items()} == topics


def test_every_rig_key_launch_argument_and_command_is_listed():
    keys = {"classes", "cameras.NAME", *(f"fusion.{key}" for key in FusionSettings.model_fields)}
    keys |= {f"experts.NAME.{key}" for key in ExpertEntry.model_fields}
    assert table("rig-file.md", "Experts and fusion").keys() == keys
    assert table("rig-file.md", "Cameras").keys() == CameraEntry.model_fields.keys()
    assert (
        table("navigation.md", "Without a depth camera").keys() == GroundPlane.model_fields.keys()
    )
    assert table("nodes.md", "Launch arguments").keys() == ARGUMENTS.keys()
    commands = {one.name or one.callback.__name__ for one in app.registered_commands}
    listed = {usage.split()[0] for usage in table("nodes.md", "Commands")}
    assert listed == {name.replace("_", "-") for name in commands}


def test_the_readme_lists_each_built_in_rigs_classes_in_the_order_of_their_ids():
    listed = table("../README.md", "On a robot")
    rig_files = (ROOT / "config/rigs").glob("*.yaml")
    assert listed.keys() == {path.name.partition(".")[0] for path in rig_files}
    for name, (_cameras, classes, *_) in listed.items():
        assert classes.split(", ") == list(load_rig(name).class_names())


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert set(linked) == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_robots_launch_file_is_the_example():
    shown = re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/running.md").read_text("utf-8"))
    assert shown[1] in (ROOT / "examples/robot.launch.py").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", linked.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
