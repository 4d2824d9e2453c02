"""Changes to a running graph. None may cost a frame of labels."""

import pytest
from sensor_msgs.msg import Image

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import in_process, write_dataset, write_rig


@pytest.fixture
def lockstep(graph):
    """The cameras shoot only once the last frame has its labels, so a lost frame stops all."""
    shot_ns, labelled_ns = [0], [0]
    graph.node.create_subscription(
        Image, "labels", lambda m: labelled_ns.append(header_stamp_ns(m)), 50
    )

    def gate(stamp_ns):
        if graph.cameras["rgb"].on:
            shot_ns.append(stamp_ns)
        for camera in graph.cameras.values():
            camera.on = labelled_ns[-1] >= shot_ns[-1]

    return lambda: graph.each_tick.append(gate)


def test_an_expert_is_switched_off_and_on(graph, tmp_path, lockstep):
    graph.add_cameras("rgb", "depth")
    graph.start(write_rig(tmp_path))
    graph.fuses("depth,rgb")
    lockstep()
    for name, other in (("depth", "rgb"), ("rgb", "depth")):
        graph.node.set_parameter_of(f"expert_{name}", "enabled", False)
        graph.fuses(other)
        assert graph.diagnosis(f"expert_{name}", "off").level == b"\0"
        sent = graph.heartbeat(name, "off")["sent_tensors"]
        graph.next("labels", count=3)
        assert graph.heartbeat(name, "off")["sent_tensors"] == sent
        graph.node.set_parameter_of(f"expert_{name}", "enabled", True)
        graph.fuses("depth,rgb")
    with pytest.raises(SetupError, match="true or false"):
        graph.node.set_parameter_of("expert_rgb", "enabled", "no")


def test_cards_and_the_joint_calibration_are_reloaded(graph, tmp_path, lockstep):
    rig = write_rig(tmp_path, calibrated=False)
    graph.add_cameras("rgb", "depth")
    graph.start(rig)
    graph.fuses("depth,rgb", "average")
    graph.diagnosis("expert_rgb", "uncalibrated")
    before = graph.heartbeat("rgb", "ok")["card_hash"]
    in_process("calibrate", write_dataset(tmp_path / "data"), "--rig", rig)
    lockstep()

    graph.node.set_parameter_of("fusion", "reload_calibration", True)
    graph.until(lambda: graph.heartbeat("rgb", "ok")["card_hash"] != before, "the new card")
    assert graph.diagnosis("expert_rgb", "ok").message == "ok"
    assert messages.values_of(graph.diagnosis("fusion", "fusing"))["calibration"] == "joint"

    rig.with_suffix(".calibration.yaml").write_text("subsets: 3")
    with pytest.raises(SetupError, match=r"rig\.calibration\.yaml"):
        graph.node.set_parameter_of("fusion", "reload_calibration", True)
    graph.fuses("depth,rgb")
    assert messages.values_of(graph.diagnosis("fusion", "fusing"))["calibration"] == "joint"
