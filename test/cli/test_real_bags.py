"""`evaluate`, `calibrate` and `play` on bags as robots record them."""

import json

import numpy as np
import pytest
from rosbags import rosbag1
from sensor_msgs.msg import CompressedImage

from seg_fusion_ros.errors import FileError, SetupError
from seg_fusion_ros.launching.plan import Plan
from seg_fusion_ros.names import TF_MESSAGE, TF_STATIC
from seg_fusion_ros.recording.bags import open_bag, ros1_types
from seg_fusion_ros.recording.messages import ROS2, make
from seg_fusion_ros.rig import load_rig
from seg_fusion_ros.sensors.decoding import decode
from support import forms
from support.bags import bag_of, recorded, stream
from support.builders import edit_rig, in_process, transform, write_dataset, write_rig


def evaluate(source, rig, *more):
    out = rig.parent / "report"
    in_process("evaluate", source, "--rig", rig, "--out", out, "--force", *more)
    report = json.loads((out / "report.json").read_text())
    return {name: result["miou"] for name, result in report["results"].items()}, report


def png(rgb):
    return forms.image_file("rgb8; png compressed bgr8", rgb)


def test_packed_forms_zero_stamps_and_corrected_faults_score_as_a_clean_bag(tmp_path):
    names = ["rgb", "depth", "thermal"]
    rig = write_rig(tmp_path, names)
    faults = ("--fault", "rgb:noise@0.3-0.6", "--fault", "depth:black@1-1.3")
    clean, _ = evaluate(bag_of(tmp_path / "clean", *map(stream, [*names, "labels"])), rig, *faults)
    odd = bag_of(
        tmp_path / "odd",
        stream("rgb", form=png, topic="/rgb/image/compressed", clock=lambda at: at + 7 * 10**9),
        stream("depth", form=lambda mm: forms.disparity(mm / 1000), clock=lambda _: 0),
        stream("thermal", pixels=lambda counts: np.pad(counts, ((0, 2), (0, 0)))),
        stream("labels", clock=lambda at: at + 7 * 10**9),
    )
    edit_rig(
        rig,
        rgb={"topic": "/rgb/image/compressed", "time_offset_s": -7},
        thermal={"crop": {"bottom": 2}},
    )
    scores, report = evaluate(odd, rig, *faults)
    assert scores == clean
    assert report["labelled_frames"] == 20
    assert any("/depth/image with no stamp" in note for note in report["notes"])


def apart(folder, *more):
    """A wall at 3 m, which thermal sees eight pixels further left than the others do."""
    rig = write_rig(folder, ["rgb", "thermal"], {"plane_distance_m": 1000})
    edit_rig(rig, depth={"topic": "/depth/image"})
    thermal = stream("thermal", pixels=lambda counts: np.roll(counts, -8, 1), frame_id="ir")
    wall = stream("depth", pixels=lambda mm: 3000 + mm % 100)
    return bag_of(folder / "bag", stream("rgb"), thermal, wall, stream("labels"), more), rig


def test_a_bags_static_transforms_and_its_depth_register_thermal(tmp_path):
    chain = (transform("camera", "link", (0.2, 0, 0)), transform("link", "ir", (0.175, 0, 0)))
    bag, rig = apart(tmp_path, *(recorded(TF_STATIC, make(TF_MESSAGE, [one])) for one in chain))
    scores, report = evaluate(bag, rig)
    assert scores["auto"] > 90
    # It misses half of one band in three.
    assert scores["thermal"] == pytest.approx(5 / 6 * scores["rgb"], abs=4)
    assert any("Parallax comes from depth" in note for note in report["notes"])
    assert evaluate(bag, rig, "--experts", "thermal")[0]["thermal"] == scores["thermal"]

    in_process("calibrate", bag, "--rig", rig, "--accept")  # Nothing moves in it.
    confusion = np.array(load_rig(rig).card_of("thermal").calibration.confusion)
    assert np.trace(confusion) / confusion.sum() > 0.9


def test_cameras_of_unknown_place_are_refused_with_the_fix_and_may_be_left_out(tmp_path):
    bag, rig = apart(tmp_path)
    for command in (("evaluate", "--out", tmp_path / "report"), ("calibrate",)):
        with pytest.raises(FileError, match=r"'thermal' cannot be registered.*seg-fusion align"):
            in_process(*command, bag, "--rig", rig)
    assert evaluate(bag, rig, "--experts", "rgb")[0]["auto"] > 90


def test_a_network_that_reads_two_views_as_one_is_refused(tmp_path):
    bag, _ = apart(tmp_path)
    rig = write_rig(tmp_path, ["rgb", "thermal"], pair=True)
    edit_rig(rig, thermal={"mount": {"parent": "rgb", "xyz_m": [0.375, 0, 0]}})
    with pytest.raises(FileError, match=r"'both' cannot be registered.*one expert per camera"):
        evaluate(bag, rig)


def test_a_split_shows_one_view_whatever_the_rig_says_of_the_robot(tmp_path):
    split, rig = write_dataset(tmp_path / "data"), write_rig(tmp_path)
    plain = evaluate(split, rig)[0]
    own = {"mount": {"parent": "rgb", "rpy_deg": [0, 20, 0]}, "lens": {"fov_deg": 30}}
    edit_rig(rig, depth=own | {"time_offset_s": 0.3, "crop": {"top": 3}, "depth_unit_m": 1e-4})
    assert evaluate(split, rig)[0] == plain
    with pytest.raises(SetupError, match="gives depth its own"):
        in_process("pack", split, tmp_path / "bag", "--rig", rig)


def test_a_compressed_bag_plays_in_its_own_type_with_a_fault(graph, tmp_path):
    bag = bag_of(tmp_path / "bag", stream("rgb", form=png))
    plan = Plan(load_rig(write_rig(tmp_path, ["rgb"])))
    graph.listen("/rgb/image", CompressedImage)
    graph.supervisor.start(plan.player(str(bag), faults="rgb:black@1"))
    for lit in (True, False):
        graph.next(
            "/rgb/image", lambda message, lit=lit: decode(message, "rgb").pixels.any() == lit
        )


def test_ros_1_spells_disparity_camera_info_and_transforms_its_own_way(tmp_path):
    ros1 = ros1_types()
    messages = [
        *stream("depth", 1, form=lambda mm: forms.disparity(mm / 1000)),
        recorded(TF_STATIC, make(TF_MESSAGE, [transform("camera", "ir", (0.1, 0, 0))])),
    ]
    with rosbag1.Writer(tmp_path / "old.bag") as writer:
        for one in messages:
            data = ROS2.cdr_to_ros1(ROS2.serialize_cdr(one.message, one.kind), one.kind)
            writer.write(
                writer.add_connection(one.topic, one.kind, typestore=ros1), one.time_ns, data
            )
    with open_bag(tmp_path / "old.bag") as bag:
        read = {
            one.topic: ROS2.serialize_cdr(one.message, one.kind) for one in bag.messages(bag.kinds)
        }
    assert read == {one.topic: ROS2.serialize_cdr(one.message, one.kind) for one in messages}
