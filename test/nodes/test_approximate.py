import numpy as np
import pytest

from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor
from seg_fusion_ros.nodes.approximate import ApproximateSynchroniser


def test_the_first_tensors_after_a_pause_are_fused():
    pytest.importorskip("message_filters", reason="needs a full ROS install")
    synchroniser = ApproximateSynchroniser(FusionSettings())
    synchroniser.poll([], 0.0)
    for name in ("rgb", "depth"):
        synchroniser.add(StampedTensor(name, 10**9, 1.0, np.zeros((1, 1, 2), np.uint8)))
    match = synchroniser.poll(["rgb", "depth"], 1.0)
    assert [answer.expert for answer in match.answers] == ["rgb", "depth"]
