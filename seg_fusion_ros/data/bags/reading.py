"""A whole bag as a recording."""

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from seg_fusion_ros.data.bags.files import storage_files
from seg_fusion_ros.data.bags.salvage import Raw
from seg_fusion_ros.data.bags.storage import Storage
from seg_fusion_ros.data.messages import ROS2
from seg_fusion_ros.data.recording import Kinds, Recorded
from seg_fusion_ros.errors import FileError
from seg_fusion_ros.names import CAMERA_INFO, DISPARITY_IMAGE, PICTURE_KINDS, TF_MESSAGE, TF_STATIC
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding.video import video_beside
from seg_fusion_ros.writing import scratch_folder

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_MESSAGE_BYTES = 2**29
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_TOPICS_SHOWN = 60


class Bag:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.name = path, path.resolve().name
        files, self.losses = storage_files(path)
        self._storages = [Storage(file, Path(mkdtemp(dir=scratch))) for file in files]
        self._counts = sum((storage.counts for storage in self._storages), Counter())
        if not self._counts:
            cause = self._storages[0].damage or "it holds no message"
            raise FileError(f"{path}: cannot be read as a bag: {cause}")
        for storage in self._storages:
            self._note_damage(storage)

    @property
    def kinds(self) -> dict[str, str]:
        """A topic with several types goes by its commonest."""
        return dict(pair for pair, _ in reversed((+self._counts).most_common()))

    def kinds_for(self, cameras: Sequence[Camera]) -> dict[str, str]:
        wanted = {(TF_STATIC, TF_MESSAGE), *((c.info_topic, CAMERA_INFO) for c in cameras)}
        wanted |= {(camera.topic, kind) for camera in cameras for kind in PICTURE_KINDS}
        return dict(pair for pair in self.kinds.items() if pair in wanted)

    def count(self, kinds: Kinds) -> int:
        return sum(self._counts[pair] for pair in kinds.items())

    def lacking(self, topics: Sequence[str], kinds: Sequence[str] = PICTURE_KINDS) -> str:
        """Names those of these topics that it lacks, and its own. Empty if it has them all."""
        if not (missing := [topic for topic in topics if self.kinds.get(topic) not in kinds]):
            return ""
        if video := video_beside(missing[0], self.kinds):
            return f"{self.path}: has no images on {missing[0]}, but {video}"
        pairs = sorted(self._counts, key=lambda pair: ("Image" not in pair[1], pair))
        found = [f"{topic} ({kind}, {self._counts[topic, kind]})" for topic, kind in pairs]
        return (
            f"{self.path}: has no images on {', '.join(missing)}; "
            f"its topics are {', '.join(found[:_TOPICS_SHOWN])}"
            f"{' and more' if len(found) > _TOPICS_SHOWN else ''}"
        )

    def messages(self, kinds: Kinds) -> Iterator[Recorded]:
        for storage in self._storages:
            for raw in storage.read(kinds):
                try:
                    message = _from_ros1(raw) if storage.format == "bag" else _from_ros2(raw)
                except (SerdeError, zstd.ZstdError):
                    self._lose(f"{storage.name} has malformed messages on {raw.topic}")
                else:
                    yield Recorded(raw.time_ns, raw.topic, raw.kind, message)
            self._note_damage(storage)

    def _note_damage(self, storage: Storage) -> None:
        if storage.damage:
            self._lose(f"{storage.name} is cut off or damaged ({storage.damage.rstrip('.')})")

    def _lose(self, what: str) -> None:
        if what not in self.losses:
            self.losses.append(what)


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    with scratch_folder() as scratch:
        yield Bag(path, scratch)


def _from_ros2(raw: Raw) -> Any:
    data = raw.data
    # Only metadata.yaml says that messages are compressed, but no CDR message starts like this.
    if data[:4] == _ZSTD_MAGIC:
        data = zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
    return ROS2.deserialize_cdr(data, raw.kind)


@cache
def ros1_types() -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return store


def _from_ros1(raw: Raw) -> Any:
    message = ros1_types().deserialize_ros1(raw.data, raw.kind)
    if raw.kind in (CAMERA_INFO, DISPARITY_IMAGE):  # ROS 1 spells some fields in capitals.
        return ROS2.types[raw.kind](**{name.lower(): v for name, v in vars(message).items()})
    return message
