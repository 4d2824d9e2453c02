"""Files that release 0.1.0 (commit 0842410) wrote must open whole, and mean what they meant.

That release wrote everything in test/released, from synthetic frames. Never write them again.

- rooms/ is a data set. `calibrate rooms/val` wrote rig.calibration.yaml and both experts' cards.
- robot.yaml is a rig with most of the keys that a rig could have.
- topics.mcap holds one frame of the running nodes of rig.yaml, with their cards and heartbeats.
- trained/ comes from the command TRAIN: its checkpoint after step 4, and what it left after step 8.
  All but six channels of each layer started at zero, so that the checkpoint compresses.
"""

import csv
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from rosbags.highlevel import AnyReader

from seg_fusion_ros.api import UNKNOWN, Fuser
from seg_fusion_ros.datasets import open_folder
from seg_fusion_ros.experts.card import read_card
from seg_fusion_ros.files.yaml import write_yaml
from seg_fusion_ros.rig import load_rig
from support.builders import CLASSES, bands, in_process

RELEASED = Path(__file__).parent / "released"
TRAIN = (
    "train rooms --modality rgb --out student --backbone test_resnet --no-pretrained --size 64x48 "
    "--device cpu --steps 8 --batch 2 --seed 3 --set validations=2 --set augmentation.noise=0.1"
)


def assert_whole(record, name, folder):
    """Written again, the record holds every key and value of the released file but its version."""
    write_yaml(folder / "again.yaml", record)
    stored = yaml.safe_load((RELEASED / name).read_text())
    del stored["version"]
    again = yaml.safe_load((folder / "again.yaml").read_text())
    assert dict(leaves(stored)).items() <= dict(leaves(again)).items()


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, (*path, key))
    else:
        yield path, value


def test_a_rig_keeps_every_setting(tmp_path):
    rig = load_rig(RELEASED / "robot.yaml")
    assert_whole(rig.file, "robot.yaml", tmp_path)
    assert rig.cameras["thermal"].mount.parent == "/front/image_raw/compressed"
    fuser = Fuser(RELEASED / "robot.yaml")
    assert fuser.classes == fuser.classes_of("colour") == ("floor", "obstacle")


@pytest.mark.parametrize(
    ("folder", "modality"), [("rgb", "rgb"), ("depth", "depth"), ("trained", "rgb")]
)
def test_a_card_keeps_its_calibration(tmp_path, folder, modality):
    card = read_card(RELEASED / folder)
    assert_whole(card, f"{folder}/card.yaml", tmp_path)
    assert (card.class_names, card.inputs[0].modality) == (CLASSES, modality)
    assert (card.valid_calibration.source, card.valid_calibration.frames) == ("rooms/val", 4)


def test_a_joint_calibration_keeps_its_fits_and_leaves_the_cards_theirs(tmp_path):
    rig = load_rig(RELEASED / "rig.yaml")
    assert_whole(rig.joint_calibration(), "rig.calibration.yaml", tmp_path)
    assert rig.card_of("rgb").valid_calibration.confusion[0] == (1600, 1376, 96)


def test_a_data_set_keeps_its_classes_ignore_label_and_focal_length():
    split = open_folder(RELEASED / "rooms/val", ["depth"], labelled=True)
    sample, labels = split.read(0), bands(shift=4)["labels"]
    labels[:4, :4] = UNKNOWN  # 200 in the file.
    assert (len(split), tuple(entry.name for entry in split.classes)) == (4, CLASSES)
    assert np.array_equal(sample.labels, labels)
    assert sample.images["depth"].intrinsics.fx == 52 / 64


def test_a_recipe_keeps_every_setting(tmp_path):
    pytest.importorskip("torch", reason="needs the torch extra")
    from seg_fusion_ros.training.recipe import load_recipe

    recipe = load_recipe(None, str(RELEASED / "trained/recipe.yaml"))
    assert_whole(recipe, "trained/recipe.yaml", tmp_path)


def test_recorded_tensors_fuse_to_the_recorded_labels_and_confidence(graph):
    from diagnostic_msgs.msg import DiagnosticStatus
    from rclpy.serialization import deserialize_message
    from sensor_msgs.msg import Image
    from std_msgs.msg import Header, String

    from seg_fusion_ros.nodes.qos import LATCHED
    from support.graph import pixels_of

    kinds = {"card": String, "heartbeats": DiagnosticStatus}
    outputs, stream, publishers = {}, [], {}
    with AnyReader([RELEASED / "topics.mcap"]) as bag:
        for connection, _, data in bag.messages():
            topic, leaf = connection.topic, connection.topic.rpartition("/")[2]
            message = deserialize_message(bytes(data), kinds.get(leaf, Image))
            if leaf in ("labels", "confidence"):
                outputs[leaf] = pixels_of(message)
                continue
            if topic not in publishers:
                profile = LATCHED if leaf == "card" else 10
                publishers[topic] = graph.node.create_publisher(type(message), topic, profile)
            if leaf == "card":
                publishers[topic].publish(message)
            else:
                stream.append((publishers[topic], message))

    def replay(stamp_ns):
        """The recorded messages, with the present as their stamp."""
        header = Header(frame_id="camera")
        header.stamp.sec, header.stamp.nanosec = divmod(stamp_ns, 10**9)
        for publisher, message in stream:
            if isinstance(message, Image):
                message.header = header
            else:
                next(v for v in message.values if v.key == "last_stamp_ns").value = str(stamp_ns)
            publisher.publish(message)

    graph.each_tick.append(replay)
    graph.listen("confidence")
    graph.start(RELEASED / "rig.yaml", experts=[])
    labels = graph.fuses("depth,rgb", "pooled")
    stamp = labels.header.stamp
    confidence = graph.stamped("confidence", stamp.sec * 10**9 + stamp.nanosec)
    assert set(outputs["labels"].ravel()) == {0, 1, 2}
    assert np.array_equal(pixels_of(labels), outputs["labels"])
    np.testing.assert_allclose(pixels_of(confidence).astype(int), outputs["confidence"], atol=1)


def test_training_resumes_from_a_checkpoint_and_takes_the_same_steps(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torch", reason="needs the torch extra")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASED / "rooms", "rooms")
    (records := Path("student/training")).mkdir(parents=True)
    packed = (RELEASED / "trained/checkpoint.safetensors.xz").read_bytes()
    (records / "checkpoint.safetensors").write_bytes(lzma.decompress(packed))

    in_process(*TRAIN.split())

    assert "Resuming after step 4." in capsys.readouterr().out
    before, now = (
        list(csv.DictReader((folder / "history.csv").read_text().splitlines()))
        for folder in (RELEASED / "trained", records)
    )
    assert now[:4] == before[:4]
    for key in ("rate", "loss"):
        wanted = [float(row[key]) for row in before]
        assert [float(row[key]) for row in now] == pytest.approx(wanted, rel=1e-4)
    assert read_card(Path("student")).class_names == CLASSES
