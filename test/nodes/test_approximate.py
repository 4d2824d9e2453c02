import numpy as np
import pytest

from seg_fusion_ros.fusion.settings import FusionSettings
from seg_fusion_ros.fusion.stream import StampedTensor, Streams
from seg_fusion_ros.nodes.approximate import ApproximateSynchroniser


def test_the_first_tensors_after_a_pause_are_fused():
    pytest.importorskip("message_filters", reason="needs a full ROS install")
    synchroniser = ApproximateSynchroniser(FusionSettings())
    streams = Streams(FusionSettings())
    assert synchroniser.poll(streams, 0.0) is None
    for name in ("rgb", "depth"):
        streams.add(StampedTensor(name, 10**9, 1.0, np.zeros((1, 1, 2), np.uint8)))
    match = synchroniser.poll(streams, 1.0)
    assert [one.expert for one in match.inputs] == ["rgb", "depth"]
    assert synchroniser.poll(streams, 1.1) is None
    assert synchroniser.poll(streams.of(["rgb"]), 1.2) is None  # Nor again for another live set.
