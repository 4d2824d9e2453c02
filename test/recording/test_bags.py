import shutil
import sqlite3
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rosbags import rosbag1
from rosbags.rosbag2 import CompressionFormat, CompressionMode, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.names import CAMERA_INFO, IMAGE
from seg_fusion_ros.recording.bags import open_bag
from seg_fusion_ros.recording.messages import ROS2
from seg_fusion_ros.sensors.decoding import decode

ROS1 = get_typestore(Stores.ROS1_NOETIC)
FORMS = ("MCAP", "SQLITE3", "ROS1", "ROS1 LZ4")


def image(store, number, side):
    stamp = store.types["builtin_interfaces/msg/Time"](number, 0)
    header = store.types["std_msgs/msg/Header"](*[0][: store is ROS1], stamp, "ir")
    pixels = np.random.default_rng(number).integers(0, 256, side * side, np.uint8)
    return store.types[IMAGE](header, side, side, "mono8", 0, side, pixels)


def record(path, form="MCAP", mode="NONE", numbers=range(3), side=4):
    """Returns the storage file."""
    if form.startswith("ROS1"):
        path.mkdir()
        writer = rosbag1.Writer(path / "old.bag")
        if compression := form.removeprefix("ROS1").strip():
            writer.set_compression(writer.CompressionFormat[compression])
        store, serialise = ROS1, ROS1.serialize_ros1
    else:
        writer = Writer(path, version=9, storage_plugin=StoragePlugin[form])
        writer.set_compression(CompressionMode[mode], CompressionFormat.ZSTD)
        store, serialise = ROS2, ROS2.serialize_cdr
    with writer:
        connection = writer.add_connection("/ir", IMAGE, typestore=store)
        for number in numbers:
            writer.write(connection, number * 10**9, serialise(image(store, number, side), IMAGE))
    return next(file for file in path.iterdir() if file.name != "metadata.yaml")


def read(path):
    """The numbers of the frames, each checked to be whole, and the losses."""
    with open_bag(path) as bag:
        numbers = []
        for recorded in bag.messages({"/ir": IMAGE}):
            numbers.append(recorded.stamp_ns // 10**9)
            sent = image(ROS2, numbers[-1], recorded.message.width)
            assert np.array_equal(recorded.message.data, sent.data)
            assert recorded.time_ns == recorded.stamp_ns
        return numbers, bag.losses


def snapshot(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize(
    ("form", "mode"),
    [(form, mode) for form in FORMS[:2] for mode in ("NONE", "FILE", "MESSAGE")]
    + [("MCAP", "STORAGE"), ("ROS1", "NONE"), ("ROS1 LZ4", "NONE")],
)
def test_every_form_reads_alike_as_a_folder_without_metadata_and_as_a_bare_file(
    tmp_path, form, mode
):
    file = record(tmp_path / "drive", form, mode)
    folder = (tmp_path / "drive").rename(tmp_path / "run #1? 50%25")
    (folder / f"._{file.name}").write_text("a Mac's shadow file")
    (folder / "notes.txt").write_text("stray")
    before = snapshot(tmp_path)
    assert read(folder) == read(folder / file.name) == ([0, 1, 2], [])
    assert snapshot(tmp_path) == before
    (folder / "metadata.yaml").write_text("")
    assert read(folder) == ([0, 1, 2], [])
    (folder / "metadata.yaml").unlink()
    (folder / file.name).rename(folder / file.name.upper())
    assert read(folder) == ([0, 1, 2], [])


def test_splits_are_read_in_numeric_order_and_a_missing_one_is_named(tmp_path):
    bag = tmp_path / "bag"
    bag.mkdir()
    for number in range(12):
        record(tmp_path / str(number), numbers=[number]).rename(bag / f"drive_{number}.mcap")
    assert read(bag) == (list(range(12)), [])
    (bag / "drive_3.mcap").unlink()
    assert read(bag) == ([0, 1, 2, *range(4, 12)], ["drive_3.mcap is missing"])

    shutil.copy(bag / "drive_1.mcap", bag / "drive_1 (copy).mcap")
    with pytest.raises(FileError, match="several bags"):
        read(bag)
    listing = "rosbag2_bagfile_information: {relative_file_paths: [drive_1.mcap, x/drive_12.mcap]}"
    (bag / "metadata.yaml").write_text(listing)
    assert read(bag) == ([1], ["drive_12.mcap is missing"])


@pytest.fixture(
    scope="module",
    params=[
        *((form, "NONE") for form in (*FORMS, "ROS1 BZ2")),
        *[("MCAP", "FILE"), ("SQLITE3", "FILE"), ("MCAP", "STORAGE")],
    ],
    ids=" ".join,
)
def long_file(request, tmp_path_factory):
    return record(tmp_path_factory.mktemp("long") / "drive", *request.param, range(20), side=450)


def test_a_cut_off_file_yields_what_is_whole_in_bounded_memory(long_file, tmp_path):
    content, cut = long_file.read_bytes(), tmp_path / long_file.name
    cut.write_bytes(content[: len(content) * 7 // 10])
    tracemalloc.start()
    numbers, losses = read(cut)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert numbers == list(range(len(numbers)))
    assert 12 <= len(numbers) <= 14
    assert "is cut off" in losses[0]
    assert peak < 16e6


@pytest.mark.parametrize("form", FORMS)
def test_any_damage_gives_frames_or_our_error(tmp_path, form):
    file = record(tmp_path / "drive", form)
    content = file.read_bytes()

    @given(st.integers(0, len(content)), st.binary(max_size=8), st.booleans())
    def check(start, junk, cut):
        file.write_bytes(content[:start] + junk + (b"" if cut else content[start + len(junk) :]))
        try:
            with open_bag(file) as bag:
                assert len(list(bag.messages({"/ir": IMAGE}))) <= 3
        except FileError as error:
            assert "cannot be read as a bag" in str(error)  # noqa: PT017

    check()


def test_messages_still_in_a_killed_recorders_journal_are_read(tmp_path):
    file = record(tmp_path / "live", "SQLITE3")
    database = sqlite3.connect(file)
    database.execute("PRAGMA journal_mode = WAL")
    row = (3 * 10**9, bytes(ROS2.serialize_cdr(image(ROS2, 3, 4), IMAGE)))
    database.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, ?, ?)", row)
    database.commit()
    killed = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    database.close()
    before = snapshot(killed)
    numbers, losses = read(killed)
    assert (numbers, "did not close" in losses[0]) == ([0, 1, 2, 3], True)
    assert snapshot(killed) == before


def test_a_missing_topic_lists_the_bags_own(tmp_path):
    with open_bag(record(tmp_path / "drive")) as bag:
        assert bag.lacking(["/ir"]) == ""
        assert bag.lacking(["/ir", "/rgb"]).endswith(f"on /rgb; its topics are /ir ({IMAGE}, 3)")
        assert list(bag.messages({"/ir": CAMERA_INFO})) == []


@pytest.mark.parametrize("name", ["notes.txt", "old.bag", "a.db3", "a.mcap", "a.mcap.zstd"])
def test_a_file_that_is_not_what_it_should_be_is_named(tmp_path, name):
    (tmp_path / name).write_text("not: [a bag")
    with pytest.raises(FileError, match=f"{name}: .* a bag"):
        read(tmp_path / name)


def test_a_real_ros_1_bag_reads_alike_with_and_without_its_index(tmp_path, real_data):
    whole, topic = real_data / "bags" / "spot-raw.bag", "/spot/depth/frontleft/image"
    (tmp_path / "spot.bag.active").write_bytes(whole.read_bytes()[:-300])
    images = []
    for path in (whole, tmp_path / "spot.bag.active"):
        with open_bag(path) as bag:
            images += [decode(r.message, "depth").pixels for r in bag.messages({topic: IMAGE})]
            assert bool(bag.losses) == (path != whole)
    assert images[0].shape == (240, 424)
    assert np.array_equal(*images)
