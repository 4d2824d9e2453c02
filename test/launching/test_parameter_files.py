"""We must read a parameter file as ROS will, or start other nodes than it describes."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from rclpy.node import Node

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.launching.plan import parameters_for
from seg_fusion_ros.nodes.observers import own_context

NODE = "/robot/seg/fusion"
PATTERNS = st.lists(st.sampled_from(["robot", "seg", "fusion", "*", "**"]), min_size=1, max_size=4)


def test_a_section_applies_to_the_nodes_that_ros_applies_it_to(tmp_path):
    path, healths = tmp_path / "p.yaml", set()

    @given(PATTERNS, st.booleans(), st.sampled_from(["", "/"]))
    def agrees(names, nested, root):
        content = {"ros__parameters": {"rig": "street"}}
        keys = [root + names[0], *names[1:]] if nested else [root + "/".join(names)]
        for key in reversed(keys):
            content = {key: content}
        path.write_text(yaml.safe_dump(content))
        arguments = ["--ros-args", "--params-file", str(path)]
        node = Node("fusion", namespace="/robot/seg", context=context, cli_args=arguments)
        theirs = node.declare_parameter("rig", "").value
        node.destroy_node()
        assert parameters_for(NODE, [path]).get("rig", "") == theirs
        healths.add(theirs)

    with own_context() as context:
        agrees()
    assert healths == {"", "street"}


@pytest.mark.parametrize(
    "text",
    ["rig: street", "ros__parameters: {rig: street}", "/**: {ros_parameters: {rig: street}}", "[]"],
)
def test_a_file_in_another_format_is_refused_with_the_right_one(tmp_path, text):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(FileError, match=r"p\.yaml: .*under it ros__parameters"):
        parameters_for(NODE, [tmp_path / "p.yaml"])
