import numpy as np
import pytest
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.data.bags import IMAGE, is_bag, read_bag
from seg_fusion_ros.errors import FileError


@pytest.fixture
def bag(tmp_path):
    store = get_typestore(Stores.ROS2_HUMBLE)
    with Writer(tmp_path / "drive", version=8) as writer:
        connection = writer.add_connection("/ir", IMAGE, typestore=store)
        for second in range(3):
            stamp = store.types["builtin_interfaces/msg/Time"](second, 0)
            header = store.types["std_msgs/msg/Header"](stamp, "ir")
            image = store.types[IMAGE](header, 1, 1, "mono8", 0, 1, np.uint8([second]))
            writer.write(connection, second * 10**9, store.serialize_cdr(image, IMAGE))
    return tmp_path / "drive"


def test_a_ros_2_bag_gives_its_images_in_order_or_lists_its_topics(bag):
    assert is_bag(str(bag))
    assert [recorded.message.data[0] for recorded in read_bag(str(bag), ["/ir"])] == [0, 1, 2]
    with pytest.raises(FileError, match="set them to its own: /ir"):
        list(read_bag(str(bag), ["/rgb"]))


@pytest.mark.parametrize("name", ["notes.txt", "old.bag", "drive/drive.db3", "drive/metadata.yaml"])
def test_a_file_that_is_not_what_it_should_be_is_named(bag, name):
    (bag.parent / name).write_text("not: [a bag")
    with pytest.raises(FileError, match="cannot be read as a bag"):
        list(read_bag(str(bag.parent / name.partition("/")[0]), ["/ir"]))
