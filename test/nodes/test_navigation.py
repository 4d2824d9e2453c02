"""The outputs as Nav2's semantic segmentation layer and twist_mux read them."""

import numpy as np
import pytest
import yaml
from rclpy.qos import DurabilityPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Image, PointCloud2, PointField
from std_msgs.msg import Bool

from seg_fusion_ros.errors import SetupError
from seg_fusion_ros.files.folders import share_folder
from seg_fusion_ros.nodes import messages
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.camera import header_stamp_ns
from support.builders import CLASSES, bands, edit_rig, write_rig
from support.graph import pixels_of

NAV2, MUX = (
    yaml.safe_load((share_folder() / "config" / name).read_text())
    for name in ("nav2.yaml", "twist_mux.yaml")
)
SOURCE = NAV2["local_costmap"]["local_costmap"]["ros__parameters"]["semantic_layer"]["fusion"]
FOR_COSTMAPS = [SOURCE[f"{key}_topic"] for key in ("segmentation", "confidence", "pointcloud")]
WHOLE = MASK, _, CLOUD = ["labels", "confidence", "points"]
LATCHED = QoSProfile(depth=5, durability=DurabilityPolicy.TRANSIENT_LOCAL)
NO_LABELS, NO_POINTS = (
    lock["topic"] for lock in MUX["twist_mux"]["ros__parameters"]["locks"].values()
)


def start(graph, folder, experts, topics=WHOLE, **fusion):
    rig = write_rig(folder, experts, fusion)
    edit_rig(rig, rgb={"lens": {"fov_deg": 90}}, depth={"topic": "/depth/image"})
    edit_rig(rig, **{name: {"aligned_with": "rgb"} for name in {"depth", *experts} - {"rgb"}})
    graph.add_cameras(*{"depth", *experts})
    graph.start(rig)
    for topic in set(topics) - {MASK}:  # The graph has that one.
        kind = PointCloud2 if topic.endswith("points") else Image
        graph.listen(topic, kind, qos_profile_sensor_data)
    for lock in (NO_LABELS, NO_POINTS):
        graph.listen(lock, Bool)


def fields_of(cloud):
    formats = {PointField.FLOAT32: "<f4", PointField.UINT8: "u1"}
    layout = {
        "names": [field.name for field in cloud.fields],
        "formats": [formats[field.datatype] for field in cloud.fields],
        "offsets": [field.offset for field in cloud.fields],
        "itemsize": cloud.point_step,
    }
    return np.frombuffer(cloud.data, np.dtype(layout)).reshape(cloud.height, cloud.width)


def observation(graph, source, topics=WHOLE):
    """Mask, confidence and cloud of exactly one stamp, whose status names this source."""
    topics = (*topics, "status")
    for topic in topics:
        graph.received[topic].clear()

    def find():
        by_stamp = [{header_stamp_ns(m): m for m in graph.received[topic]} for topic in topics]
        for stamp_ns in set.intersection(*map(set, by_stamp)):
            *three, status = (inbox[stamp_ns] for inbox in by_stamp)
            if messages.values_of(status.status[0])["points"] == source:
                return three
        return None

    return graph.until(find, f"a cloud from {source}")


def locked(graph, topic, wanted):
    return graph.next(topic, lambda lock: lock.data == wanted, count=3)


def test_the_costmaps_topics_meet_the_layers_contract_and_open_the_lock(graph, tmp_path):
    start(graph, tmp_path, ["rgb"], FOR_COSTMAPS)
    mask, confidence, cloud = observation(graph, "depth", FOR_COSTMAPS)
    for image in (mask, confidence):
        assert len(image.data) == image.width * image.height == cloud.width * cloud.height
        assert image.header == cloud.header
    assert len(cloud.data) == cloud.row_step * cloud.height
    by_distance = np.digitize(fields_of(cloud)["z"][0], (2, 6))
    assert set(by_distance) == {0, 1, 2}
    assert (pixels_of(mask) == by_distance).mean() > 0.9
    locked(graph, NO_POINTS, False)
    graph.cameras["depth"].on = False
    locked(graph, NO_POINTS, True)


def test_depth_without_an_expert_gives_an_organised_cloud(graph, tmp_path):
    start(graph, tmp_path, ["rgb"])
    mask, confidence, cloud = observation(graph, "depth")
    assert mask.header == confidence.header == cloud.header
    points = fields_of(cloud)
    assert np.array_equal(points["label"], pixels_of(mask))
    assert np.array_equal(points["confidence"], pixels_of(confidence))
    np.testing.assert_allclose(points["z"], bands()["depth"] / 1000, atol=0.01)
    assert (points["x"][0, -1], points["y"][0, -1]) == pytest.approx((9 * 63 / 64, -9 * 47 / 64))
    colors = np.array([entry.color for entry in load_rig(tmp_path / "rig.yaml").classes()])
    bgr = points["rgb"].copy().view(np.uint8).reshape(48, 64, 4)[:, :, :3]
    assert np.array_equal(bgr[:, :, ::-1], colors[points["label"]])
    locked(graph, NO_LABELS, False)
    locked(graph, NO_POINTS, False)

    graph.cameras["depth"].frozen = True
    graph.diagnosis("fusion", "no points", "/depth/image")
    locked(graph, NO_POINTS, True)
    locked(graph, NO_LABELS, False)


def test_an_unplugged_rgbd_camera_leaves_a_flagged_ground_cloud_and_then_the_lock(graph, tmp_path):
    ground = {"height_m": 0.5, "pitch_deg": 0}
    start(graph, tmp_path, ["rgb", "depth", "thermal"], ground_plane=ground)
    graph.fuses("depth,rgb,thermal")
    observation(graph, "depth")

    graph.cameras["rgb"].on = graph.cameras["depth"].on = False
    points = fields_of(observation(graph, "ground plane")[2])
    assert np.isnan(points["z"][:24]).all()
    np.testing.assert_allclose(points["y"][26:], 0.5, atol=1e-5)
    assert (points["label"] == bands()["labels"]).mean() > 0.9
    graph.diagnosis("fusion", "points lie on the ground plane")
    locked(graph, NO_POINTS, False)

    graph.cameras["thermal"].on = False
    locked(graph, NO_LABELS, True)
    locked(graph, NO_POINTS, True)

    for camera in graph.cameras.values():
        camera.on = True
    assert np.isfinite(fields_of(observation(graph, "depth")[2])["z"]).all()
    locked(graph, NO_LABELS, False)


def test_labels_that_come_late_still_find_their_depth(graph, tmp_path):
    graph.period_s = 0.025
    start(graph, tmp_path, ["rgb"])
    graph.cameras["rgb"].clock = lambda stamp_ns: stamp_ns - 400_000_000
    observation(graph, "depth")
    locked(graph, NO_POINTS, False)


def test_depth_that_comes_late_and_seldom_still_finds_its_labels(graph, tmp_path):
    graph.period_s = 0.03
    start(graph, tmp_path, ["rgb"])
    graph.cameras["depth"].every = 5
    graph.cameras["depth"].clock = lambda stamp_ns: stamp_ns - 100_000_000
    observation(graph, "depth")
    graph.next(CLOUD, count=10)
    locked(graph, NO_POINTS, False)


def test_min_confidence_makes_weak_pixels_unknown_in_every_output(graph, tmp_path):
    start(graph, tmp_path, ["rgb"])
    graph.cameras["rgb"].pixels[:, 40:48] = 168  # Between two classes.
    sure = pixels_of(observation(graph, "depth")[1]).copy()
    assert sure.min() < 0.8 * 255 < sure.max()
    for wrong in (1.5, "high", True):
        with pytest.raises(SetupError, match="from 0 to 1"):
            graph.node.set_parameter_of("fusion", "min_confidence", wrong)
    graph.node.set_parameter_of("fusion", "min_confidence", 0.8)
    graph.next(MASK, lambda mask: 255 in mask.data, count=5)
    mask, confidence, cloud = observation(graph, "depth")
    weak = pixels_of(mask) == 255
    assert (weak == (sure < 0.8 * 255)).mean() > 0.98
    assert not pixels_of(confidence)[weak].any()
    assert pixels_of(confidence)[~weak].min() >= 0.8 * 255
    assert np.array_equal(fields_of(cloud)["label"] == 255, weak)
    graph.cameras["rgb"].pixels[:] //= 2  # Nothing is sure now, so the costmap gets nothing.
    graph.node.set_parameter_of("fusion", "min_confidence", 1)
    locked(graph, NO_POINTS, True)
    graph.node.set_parameter_of("fusion", "min_confidence", 0)
    graph.next(MASK, lambda mask: 255 not in mask.data)


def test_label_info_is_latched_and_follows_min_confidence(graph, tmp_path):
    vision = pytest.importorskip("vision_msgs.msg", reason="needs a full ROS install")
    start(graph, tmp_path, ["rgb"], min_confidence=0.25)
    graph.fuses("rgb")
    topic = SOURCE["labels_topic"]
    graph.listen(topic, vision.LabelInfo, LATCHED)
    info = graph.next(topic)
    assert [(c.class_id, c.class_name) for c in info.class_map] == list(enumerate(CLASSES))
    assert info.threshold == 0.25
    graph.node.set_parameter_of("fusion", "min_confidence", 0.5)
    graph.until(lambda: graph.received[topic][-1].threshold == 0.5, "the new threshold")


def test_a_layer_gets_no_cloud_before_it_has_the_label_info(graph, tmp_path):
    vision = pytest.importorskip("vision_msgs.msg", reason="needs a full ROS install")
    graph.listen("/mistyped", vision.LabelInfo, LATCHED)
    start(graph, tmp_path, ["rgb"], FOR_COSTMAPS)
    report = graph.diagnosis("fusion", "costmap/points is held back", SOURCE["labels_topic"])
    assert report.level == report.ERROR
    locked(graph, NO_POINTS, True)
    assert not graph.received[FOR_COSTMAPS[2]]
    graph.listen(SOURCE["labels_topic"], vision.LabelInfo, LATCHED)
    graph.next(FOR_COSTMAPS[2])
    assert graph.received[SOURCE["labels_topic"]]
    locked(graph, NO_POINTS, False)


def test_the_example_costmap_gives_each_indoor_class_one_cost():
    listed = [name for kind in SOURCE["class_types"] for name in SOURCE[kind]["classes"]]
    assert sorted(listed) == sorted(load_rig("indoor").class_names())
