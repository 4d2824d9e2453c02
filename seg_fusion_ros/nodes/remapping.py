"""Names under ROS's arguments, where a node's own resolution does not serve."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from rclpy.node import Node

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.launching.plan import parameters_for
from seg_fusion_ros.names import NAMESPACE, absolute_namespace, absolute_topic, in_namespace


def foreseen_topic(topic: str, arguments: Sequence[str]) -> str:
    """The name that a node's topic will have. The transport needs it before there is a node."""
    rules = [
        rule.partition(":=") for flag, rule in pairwise(arguments) if flag in ("-r", "--remap")
    ]
    pairs = [(old.rpartition(":")[2], new) for old, _, new in rules]  # Less any node's name.
    namespace = next((new for old, new in pairs if old == "__ns"), NAMESPACE)
    name = in_namespace(topic, namespace)
    renamed = (new for old, new in pairs if in_namespace(old, namespace) == name)
    return in_namespace(next(renamed, name), namespace)


def foreseen_parameter(name: str, arguments: Sequence[str]) -> str:
    """What the arguments set for any node. A node's name must be chosen before there is a node."""
    sources: list[tuple[str, str] | str] = []
    for flag, value in pairwise(arguments):
        if flag == "--params-file":
            sources.append(value)
        elif flag in ("-p", "--param"):
            key, _, text = value.partition(":=")
            sources.append((key, text.strip("'\"")))
    return parameters_for("/_/_", sources).get(name, "")


@contextmanager
def robot_resolver(node: Node, namespace: str) -> Iterator[Callable[[str, bool], str]]:
    """Resolves the robot's own topics in its namespace, with the remapping rules or without.

    Our nodes live one level below it, where ROS would look for a relative camera topic and for
    both sides of a rule such as `/tf_static:=tf_static`. Only a node can apply the rules, so a
    twin of this one stands in the robot's namespace for a moment.
    """
    twin = node
    if (namespace := absolute_namespace(namespace)) != node.get_namespace():
        twin = Node(
            node.get_name(),
            cli_args=["--ros-args", "-r", f"__ns:={namespace}"],
            enable_rosout=False,
            start_parameter_services=False,
        )

    def resolve(topic: str, remapped: bool) -> str:
        resolved = twin.resolve_topic_name(topic, only_expand=not remapped)
        if remapped and (again := node.resolve_topic_name(resolved)) != resolved:
            raise SetupError(
                f"{topic} is remapped to {resolved}, and that to {again}; "
                "remove one of the rules, and set the topic in the rig"
            )
        try:
            return absolute_topic(resolved)
        except ValueError as error:
            raise SetupError(str(error)) from error

    try:
        yield resolve
    finally:
        if twin is not node:
            twin.destroy_node()
