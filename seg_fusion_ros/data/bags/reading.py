"""A whole bag as a recording."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from types import SimpleNamespace
from typing import Any

from backports import zstd
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_typestore

from seg_fusion_ros.data.bags.files import storage_files
from seg_fusion_ros.data.bags.salvage import Raw
from seg_fusion_ros.data.bags.storage import Storage
from seg_fusion_ros.data.recording import CAMERA_INFO, IMAGE, ROS2, Kinds, Recorded
from seg_fusion_ros.errors import FileError

MAX_MESSAGE_BYTES = 2**29
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_TOPICS_SHOWN = 60

_typestore = cache(get_typestore)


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

    def count(self, kinds: Kinds) -> int:
        return sum(self._counts[pair] for pair in kinds.items())

    def lacking(self, image_topics: Sequence[str]) -> str:
        """Names those of these topics that have no Image, and the bag's own. Empty if all have."""
        if not (missing := [topic for topic in image_topics if not self._counts[topic, IMAGE]]):
            return ""
        pairs = sorted(self._counts, key=lambda pair: ("Image" not in pair[1], pair))
        found = [f"{topic} ({kind}, {self._counts[topic, kind]})" for topic, kind in pairs]
        return (
            f"{self.path}: has no {IMAGE} on {', '.join(missing)}; "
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
    with TemporaryDirectory(prefix="seg-fusion-") as scratch:
        yield Bag(path, Path(scratch))


def _from_ros2(raw: Raw) -> Any:
    data = raw.data
    # Only metadata.yaml says that messages are compressed, but no CDR message starts like this.
    if data[:4] == _ZSTD_MAGIC:
        data = zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
    return ROS2.deserialize_cdr(data, raw.kind)


def _from_ros1(raw: Raw) -> Any:
    message = _typestore(Stores.ROS1_NOETIC).deserialize_ros1(raw.data, raw.kind)
    if raw.kind == CAMERA_INFO:  # ROS 1 spells the matrices in capitals.
        return SimpleNamespace(**{name.lower(): value for name, value in vars(message).items()})
    return message
