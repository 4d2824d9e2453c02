"""A stage that is slower than the camera skips frames. Each is slowed by a costly input."""

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from seg_fusion_ros.experts.card import card_to_json
from seg_fusion_ros.experts.tensor import from_probabilities
from seg_fusion_ros.nodes import messages, qos
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import card, heartbeat_of, write_expert, write_rig


def assert_skips(graph, topic, sent_ns):
    graph.next(topic, count=2)
    graph.next(topic, count=12)
    # A queue would give frame after frame, ever further behind the camera.
    given = [sent_ns.index(header_stamp_ns(message)) for message in graph.received[topic]]
    assert given[-1] - given[0] > 2 * len(given)
    assert given[-1] - given[-4] > 4


def test_a_slow_network_skips_frames_and_stays_healthy(graph, tmp_path):
    graph.period_s, sent_ns, rig = 1 / 30, [], write_rig(tmp_path, ["rgb"])
    write_expert(tmp_path / "rgb", "rgb", hangs=True, trips=100_000)
    graph.add_cameras("rgb")
    graph.cameras["rgb"].pixels = 200 + graph.cameras["rgb"].pixels // 6
    graph.each_tick.append(sent_ns.append)
    graph.start(rig)
    assert_skips(graph, "labels", sent_ns)
    beat = graph.next("heartbeats")
    assert beat.level == DiagnosticStatus.OK
    assert int(messages.values_of(beat)["skipped_frames"]) > 20


@pytest.mark.parametrize(("topic", "side"), [("status", 8192), ("overlay/compressed", 2048)])
def test_fusing_and_drawing_huge_labels_skip_frames(graph, tmp_path, topic, side):
    node, made, sent_ns = graph.node, card(), []
    node.destroy_subscription(next(s for s in node.subscriptions if s.topic == "labels"))
    if topic != "status":
        graph.listen(topic, CompressedImage)
    cards = node.create_publisher(String, "experts/rgb/card", qos.LATCHED)
    cards.publish(String(data=card_to_json(made)))
    heartbeats = node.create_publisher(DiagnosticStatus, "heartbeats", 1)
    tensors = node.create_publisher(Image, "experts/rgb/probabilities", qos.FRAMES)
    values = heartbeat_of(made, source_width=str(side), source_height=str(side))
    tensor = from_probabilities(np.random.default_rng(0).dirichlet([1] * 3, (64, 64)))

    def send(stamp_ns):
        sent_ns.append(stamp_ns)
        heartbeats.publish(messages.status("rgb", 0, "ok", values))
        tensors.publish(messages.image(tensor, "8UC3", messages.header(stamp_ns, "camera")))

    graph.period_s = 1 / 100
    graph.each_tick.append(send)
    graph.start(write_rig(tmp_path, ["rgb"]), experts=[])
    assert_skips(graph, topic, sent_ns)
