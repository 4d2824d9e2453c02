"""Reads a bag's storage files as one recording. The user's files are only ever read."""

import re
import shutil
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from pydantic import RootModel
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.writing import scratch_folder
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.names import (
    CAMERA_INFO,
    DISPARITY_IMAGE,
    IMAGE_KINDS,
    TF_MESSAGE,
    TF_STATIC,
    rooted,
)
from seg_fusion_ros.recording.bags.salvage import SALVAGERS, Raw
from seg_fusion_ros.recording.messages import ROS2, Kinds, Recorded
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding.compressed import video_beside

METADATA = "metadata.yaml"
_STORAGE = re.compile(
    r"(?P<series>[^.].*?)(?:_(?P<part>[0-9]+))?\.(?P<format>mcap|db3|bag)(?:\.zstd?|\.active)?",
    re.IGNORECASE,
)


def storage_format(path: Path) -> str | None:
    """mcap, db3 or bag, going by the name."""
    match = _STORAGE.fullmatch(path.name)
    return match["format"].lower() if match else None


def holds_a_bag(folder: Path) -> bool:
    return any(map(storage_format, folder.glob("*")))


def storage_files(path: Path) -> tuple[list[Path], list[str]]:
    """The files in recorded order, and what is missing among them."""
    if path.name == METADATA:
        path = path.parent
    if not path.is_dir():
        if not storage_format(path):
            raise FileError(f"{path}: is not a bag; give a bag folder, or a .mcap, .db3 or .bag")
        return [path], []

    # Playing a compressed bag leaves an unpacked twin beside each file, which may be cut short.
    parts = {_part(file.name): file for file in sorted(path.iterdir()) if storage_format(file)}
    listed = [_part(name) for name in _listed(path / METADATA)]
    if not parts.keys() & listed:  # No metadata, or the files were renamed since.
        listed = sorted(parts)
        if len(series := sorted({name for name, _, _ in listed})) != 1:
            found = f"several bags ({', '.join(series[:5])}); name one" if series else "no bag file"
            raise FileError(f"{path}: holds {found}")
        name, first, form = listed[0]
        if first >= 0 and listed[-1][1] - first < 100_000:
            listed = [(name, number, form) for number in range(first, listed[-1][1] + 1)]
    lost = [
        f"{name}_{n}.{form} is missing" for name, n, form in listed if (name, n, form) not in parts
    ]
    return [parts[part] for part in listed if part in parts], lost


def _part(name: str) -> tuple[str, int, str]:
    match = _STORAGE.fullmatch(name)
    assert match is not None
    return match["series"], int(match["part"] or -1), match["format"].lower()


def _listed(metadata: Path) -> list[str]:
    """A recorder that was killed leaves no metadata, or an empty file."""
    with suppress(FileError, LookupError, TypeError):
        content = read_yaml(metadata, RootModel[Any]).root["rosbag2_bagfile_information"]
        return [Path(n).name for n in content["relative_file_paths"] if storage_format(Path(n))]
    return []


if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COPY_BYTES = 2**16


class Storage:
    """On a damaged file, rosbags and its parsers raise errors of every kind."""

    def __init__(self, path: Path, scratch: Path) -> None:
        """`scratch` is an empty folder for what must be unpacked."""
        self.name = path.name
        self.format = storage_format(path) or ""
        self.damage = ""
        self.counts: Counter[tuple[str, str]] = Counter()
        """By topic and type."""
        self._path = scratch / f"storage.{self.format}"
        self._stage(path)
        self._indexed = True
        try:
            with self._reader() as reader:
                for connection in reader.connections:
                    self.counts[rooted(connection.topic), connection.msgtype] += connection.msgcount
        except Exception as error:
            self._indexed = False
            self.damage = str(error).replace(str(self._path), self.name) or "it has no index"
            self.counts.update((raw.topic, raw.kind) for raw in self._salvaged())

    def read(self, kinds: Kinds) -> Iterator[Raw]:
        if not self._indexed:
            yield from (raw for raw in self._salvaged() if kinds.get(raw.topic) == raw.kind)
            return
        try:
            with self._reader() as reader:
                if wanted := [
                    c for c in reader.connections if kinds.get(rooted(c.topic)) == c.msgtype
                ]:
                    for connection, time_ns, data in reader.messages(wanted):
                        yield Raw(rooted(connection.topic), connection.msgtype, time_ns, data)
        except Exception as error:
            self.damage = str(error) or "a record is unreadable"

    def _reader(self) -> rosbag1.Reader | rosbag2.Reader:
        return rosbag1.Reader(self._path) if self.format == "bag" else rosbag2.Reader(self._path)

    def _salvaged(self) -> Iterator[Raw]:
        with suppress(Exception):
            for raw in SALVAGERS[self.format](self._path):
                yield raw._replace(topic=rooted(raw.topic))

    def _stage(self, path: Path) -> None:
        journal = path.with_name(f"{path.name}-wal")
        if path.suffix.lower() in (".zstd", ".zst"):
            # A cut-off stream leaves a cut-off file, which opening it then shows.
            with (
                zstd.open(path) as packed,
                self._path.open("wb") as plain,
                suppress(EOFError, zstd.ZstdError),
            ):
                shutil.copyfileobj(packed, plain, _COPY_BYTES)
        elif journal.is_file() and journal.stat().st_size:
            # A killed recorder's newest messages are in the journal, and merging it writes.
            shutil.copyfile(path, self._path)
            shutil.copyfile(journal, f"{self._path}-wal")
            with closing(sqlite3.connect(self._path)) as database, suppress(sqlite3.Error):
                database.execute("PRAGMA journal_mode = DELETE")
            self.damage = "its recorder did not close it"
        else:  # rosbags puts the path into a URI unescaped, and goes by its suffix.
            self._path.symlink_to(path.resolve(strict=True))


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
        wanted |= {(camera.topic, kind) for camera in cameras for kind in IMAGE_KINDS}
        return dict(pair for pair in self.kinds.items() if pair in wanted)

    def count(self, kinds: Kinds) -> int:
        return sum(self._counts[pair] for pair in kinds.items())

    def lacking(self, topics: Sequence[str], kinds: Sequence[str] = IMAGE_KINDS) -> str:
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
