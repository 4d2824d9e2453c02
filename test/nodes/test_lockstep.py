"""Replay and the live graph, given the same frames one by one, must give the same labels."""

import itertools

import numpy as np
import yaml
from sensor_msgs.msg import CameraInfo, Image

from seg_fusion_ros.calibration.calibrator import stored_calibration
from seg_fusion_ros.datasets.simulator import SimulatedSplit
from seg_fusion_ros.evaluation.replay import Replay, Setup
from seg_fusion_ros.fusion.kernels import open_kernel
from seg_fusion_ros.names import IMAGE
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.nodes.player import serialised
from seg_fusion_ros.recording.bags import write_bag
from seg_fusion_ros.recording.faults import Injector, parse_faults
from seg_fusion_ros.recording.messages import SampleRecording, camera_kinds, sample_messages
from seg_fusion_ros.recording.run import open_run
from seg_fusion_ros.rig import load_rig
from support.graph import pixels_of


def replayed(rig, bag):
    setup = Setup("auto", tuple(rig.expert_names))
    with open_run(rig, str(bag)) as run:
        replay = Replay(run, stored_calibration(run), [setup], open_kernel("cpu"), 0.01)
        return [replay.engines[setup].fuse(scene.jobs[setup].job) for scene in replay.results()]


def test_labels_confidence_and_status_are_equal_frame_by_frame(graph, tmp_path):
    # Stamps a second apart and patient settings keep a busy machine from missing a deadline.
    content = yaml.safe_load(load_rig("sim").path.read_text())
    content["fusion"] |= {"device": "cpu", "max_wait_s": 5, "heartbeat_timeout_s": 30}
    (tmp_path / "rig.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    rig, split = load_rig(tmp_path / "rig.yaml"), SimulatedSplit("val")
    cameras = list(rig.cameras.values())
    kinds = camera_kinds(cameras)
    faults = parse_faults(["rgb:smear=0.3@2-4", "thermal:noise@4", "depth:black@6"], rig)
    recording = SampleRecording("", (), cameras, split.read, 10, 1.0)
    recorded = list(Injector(faults).apply(recording.messages(kinds)))
    write_bag(tmp_path / "bag", recorded)
    expected = replayed(rig, tmp_path / "bag")
    assert [len(frame.job.experts) for frame in expected] == [3, 3, 3, 3, 2, 2, 1, 1, 1, 1]

    outlets = {
        topic: graph.node.create_publisher(Image if kind == IMAGE else CameraInfo, topic, 5)
        for topic, kind in kinds.items()
    }

    def publish(frame):
        for entry in frame:
            if entry.topic in outlets:
                outlets[entry.topic].publish(serialised(entry))

    graph.listen("confidence")
    graph.start(rig.path)
    warming, seconds = [split.read(20), split.read(21)], itertools.count(1)

    def warm():
        second = next(seconds)
        publish(sample_messages(warming[second % 2], cameras, second * 10**9))
        graph.node.observe(0.15)
        recent = [messages.values_of(report.status[0]) for report in graph.received["status"][-5:]]
        return graph.received["confidence"] and [v["experts"].count(",") for v in recent] == [2] * 5

    graph.until(warm, "every expert")
    for frame in expected:
        stamp_ns = frame.job.stamp_ns
        publish(entry for entry in recorded if entry.stamp_ns == stamp_ns)
        status = messages.values_of(graph.stamped("status", stamp_ns).status[0])
        assert (status["method"], status["experts"]) == (
            frame.job.rule_set.title,
            ",".join(frame.job.experts),
        )
        assert np.array_equal(pixels_of(graph.stamped("labels", stamp_ns)), frame.labels)
        assert np.array_equal(pixels_of(graph.stamped("confidence", stamp_ns)), frame.confidence)
