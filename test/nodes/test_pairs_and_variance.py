"""Experts with two cameras or with dropout, as real processes."""

from functools import partial

import numpy as np
import pytest
from sensor_msgs.msg import Image

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import bands, write_rig
from support.graph import pixels_of


def test_an_expert_with_two_cameras_serves_while_both_work(graph, tmp_path):
    graph.add_cameras("rgb", "thermal")
    graph.start(write_rig(tmp_path, ("rgb", "thermal"), pair=True))
    assert (pixels_of(graph.fuses("both")) == bands()["labels"]).mean() > 0.9
    assert graph.heartbeat("both", "ok")["cameras"] == "/rgb/image,/thermal/image"

    graph.cameras["thermal"].on = False
    graph.fuses("rgb")
    graph.diagnosis("expert_both", "no input", "no frame on /thermal/image")
    graph.cameras["thermal"].on = True
    graph.fuses("both")

    graph.cameras["rgb"].pixels = 0 * bands()["rgb"]
    graph.fuses("thermal")
    graph.diagnosis("expert_both", "blind", "its rgb camera")
    graph.cameras["rgb"].pixels = bands()["rgb"]
    graph.fuses("both")

    graph.supervisor.kill("expert_both")
    graph.fuses("rgb,thermal")


def test_variance_is_refused_without_a_sampling_expert_and_sampled_only_on_demand(graph, tmp_path):
    rig = write_rig(tmp_path, dropout=True)
    graph.add_cameras("rgb", "depth")
    graph.start(rig, experts=[])
    graph.diagnosis("fusion", "no live expert")
    set_method = partial(graph.node.set_parameter_of, "fusion", "method")
    with pytest.raises(SetupError, match="no live expert supplies variance"):
        set_method("variance")

    graph.start(rig, fusion=False)
    graph.fuses("depth,rgb", "pooled")
    topic = "/seg_fusion/experts/rgb/variance"
    assert graph.node.count_subscribers(topic) == 0
    set_method("variance")
    assert (pixels_of(graph.fuses("depth,rgb", "variance")) == bands()["labels"]).mean() > 0.9
    for name in ("rgb", "depth"):
        graph.node.set_parameter_of(f"expert_{name}", "enabled", False)
    graph.diagnosis("fusion", "no live expert")
    with pytest.raises(SetupError, match="no live expert supplies variance"):
        set_method("variance")
    graph.node.set_parameter_of("expert_rgb", "enabled", True)
    set_method("average")
    graph.until(lambda: graph.node.count_subscribers(topic) == 0, "the subscription end")

    graph.listen("experts/rgb/probabilities", Image)
    graph.listen(topic, Image)
    variance = graph.next(topic, count=3)
    tensor = graph.stamped("experts/rgb/probabilities", header_stamp_ns(variance))
    assert (variance.header, variance.encoding) == (tensor.header, "32FC1")
    assert np.frombuffer(variance.data, np.float32).reshape(tensor.height, tensor.width).max() > 0
