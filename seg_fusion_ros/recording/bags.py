"""Reads ROS 1 and ROS 2 bags and writes ROS 2 bags, with no ROS installed.

A bag's storage files are read as one recording, and are never changed.
"""

import re
import shutil
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, Final, NamedTuple

from pydantic import RootModel
from rosbags import rosbag1, rosbag2
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from seg_fusion_ros.errors import FileError
from seg_fusion_ros.files.folders import PACKAGE
from seg_fusion_ros.files.writing import replacing, scratch_folder
from seg_fusion_ros.files.yaml import read_yaml
from seg_fusion_ros.names import (
    CAMERA_INFO,
    DISPARITY_IMAGE,
    IMAGE_KINDS,
    TF_MESSAGE,
    TF_STATIC,
    rooted,
)
from seg_fusion_ros.recording.messages import ROS2, Kinds, Recorded
from seg_fusion_ros.recording.salvage import RawMessage, salvage
from seg_fusion_ros.sensors.camera import Camera
from seg_fusion_ros.sensors.decoding.compressed import ZSTD_MAGIC, video_beside, zstd

METADATA = "metadata.yaml"
STORAGES = ("sqlite3", "mcap")
MAX_MESSAGE_BYTES = 2**29
_FILE_NAME = re.compile(
    r"(?P<series>[^.].*?)(?:_(?P<part>[0-9]+))?\.(?P<format>mcap|db3|bag)(?:\.zstd?|\.active)?",
    re.IGNORECASE,
)
_MAX_PARTS = 100_000
_COPY_BYTES = 2**16
_TOPICS_SHOWN = 60
_FORMAT_VERSION: Final = 8  # Version 9 lists QoS in a form that Humble cannot parse.
_URI_SYNTAX = re.compile("[?#]|%[0-9a-fA-F]{2}")
"""rosbags puts the path into a URI unescaped, so SQLite would write to another file."""


class Bag:
    """`losses` lists what is missing or damaged, and may grow while the messages are read."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.name = path, path.resolve().name
        files, self.losses = _storage_files(path)
        self._storages = [_Storage(file, Path(mkdtemp(dir=scratch))) for file in files]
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
        """A message that names the missing topics and the bag's own. Empty if none is missing."""
        missing = [topic for topic in topics if self.kinds.get(topic) not in kinds]
        if not missing:
            return ""
        if video := video_beside(missing[0], self.kinds):
            return f"{self.path}: has no images on {missing[0]}, but {video}"
        pairs = sorted(self._counts, key=lambda pair: ("Image" not in pair[1], pair))
        found = [f"{topic} ({kind}, {self._counts[topic, kind]})" for topic, kind in pairs]
        shown = ", ".join(found[:_TOPICS_SHOWN]) + (" and more" if found[_TOPICS_SHOWN:] else "")
        return f"{self.path}: has no images on {', '.join(missing)}; its topics are {shown}"

    def messages(self, kinds: Kinds) -> Iterator[Recorded]:
        for storage in self._storages:
            for raw in storage.read(kinds):
                try:
                    message = _from_ros1(raw) if storage.format == "bag" else _from_ros2(raw)
                except (SerdeError, zstd.ZstdError):
                    self._note_loss(f"{storage.name} has malformed messages on {raw.topic}")
                else:
                    yield Recorded(raw.time_ns, raw.topic, raw.kind, message)
            self._note_damage(storage)

    def _note_damage(self, storage: "_Storage") -> None:
        if storage.damage:
            self._note_loss(f"{storage.name} is cut off or damaged ({storage.damage.rstrip('.')})")

    def _note_loss(self, what: str) -> None:
        if what not in self.losses:
            self.losses.append(what)


@contextmanager
def open_bag(path: Path) -> Iterator[Bag]:
    with scratch_folder() as scratch:
        yield Bag(path, scratch)


def holds_a_bag(folder: Path) -> bool:
    return any(map(_storage_format, folder.glob("*")))


def write_bag(path: Path, messages: Iterable[Recorded], storage: str = "sqlite3") -> None:
    """The folder appears whole or not at all."""
    if storage == "sqlite3" and (found := _URI_SYNTAX.search(str(path.absolute()))):
        raise FileError(f"{path.absolute()}: SQLite cannot write to a path with '{found[0]}' in it")
    with replacing(path) as draft:
        try:
            _write(draft, messages, rosbag2.StoragePlugin[storage.upper()])
        except sqlite3.OperationalError as error:
            raise FileError(f"{path}: cannot be written ({error}); free some room") from error


@cache
def ros1_types() -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC)
    store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", TF_MESSAGE))
    return store


class _Storage:
    """One file of a bag. On a damaged one, rosbags and its parsers raise errors of every kind."""

    def __init__(self, path: Path, scratch: Path) -> None:
        """`scratch` is an empty folder for what must be unpacked."""
        self.name = path.name
        self.format = _storage_format(path) or ""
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

    def read(self, kinds: Kinds) -> Iterator[RawMessage]:
        if not self._indexed:
            yield from (raw for raw in self._salvaged() if kinds.get(raw.topic) == raw.kind)
            return
        try:
            with self._reader() as reader:
                wanted = [c for c in reader.connections if kinds.get(rooted(c.topic)) == c.msgtype]
                if not wanted:  # rosbags would read every topic.
                    return
                for connection, time_ns, data in reader.messages(wanted):
                    yield RawMessage(rooted(connection.topic), connection.msgtype, time_ns, data)
        except Exception as error:
            self.damage = str(error) or "a record is unreadable"

    def _reader(self) -> rosbag1.Reader | rosbag2.Reader:
        return rosbag1.Reader(self._path) if self.format == "bag" else rosbag2.Reader(self._path)

    def _salvaged(self) -> Iterator[RawMessage]:
        with suppress(Exception):
            for raw in salvage(self._path, self.format):
                yield raw._replace(topic=rooted(raw.topic))

    def _stage(self, path: Path) -> None:
        """Put the file, in a form that rosbags can open, into the scratch folder."""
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


class _Part(NamedTuple):
    """What a storage file's name says."""

    series: str
    number: int
    """-1 if it has none."""
    format: str

    @staticmethod
    def of(name: str) -> "_Part | None":
        match = _FILE_NAME.fullmatch(name)
        if not match:
            return None
        return _Part(match["series"], int(match["part"] or -1), match["format"].lower())


def _storage_format(path: Path) -> str | None:
    """mcap, db3 or bag, going by the name."""
    part = _Part.of(path.name)
    return part.format if part else None


def _storage_files(path: Path) -> tuple[list[Path], list[str]]:
    """The files in recorded order, and what is missing among them."""
    if path.name == METADATA:
        path = path.parent
    if not path.is_dir():
        if not _storage_format(path):
            raise FileError(f"{path}: is not a bag; give a bag folder, or a .mcap, .db3 or .bag")
        return [path], []

    # Playing a compressed bag leaves an unpacked copy of each file, which may be cut short.
    # The compressed file sorts after its copy, and so replaces it here.
    files = {part: file for file in sorted(path.iterdir()) if (part := _Part.of(file.name))}
    parts = _listed_parts(path / METADATA)
    if not files.keys() & parts:  # There is no metadata, or the files were renamed since.
        parts = _whole_series(sorted(files), path)
    lost = [f"{p.series}_{p.number}.{p.format} is missing" for p in parts if p not in files]
    return [files[part] for part in parts if part in files], lost


def _listed_parts(metadata: Path) -> list[_Part]:
    """A recorder that was killed leaves no metadata, or an empty file."""
    with suppress(FileError, LookupError, TypeError):
        content = read_yaml(metadata, RootModel[Any]).root["rosbag2_bagfile_information"]
        parts = (_Part.of(Path(name).name) for name in content["relative_file_paths"])
        return [part for part in parts if part]
    return []


def _whole_series(parts: list[_Part], folder: Path) -> list[_Part]:
    """The sorted parts in a folder, with the gaps in their numbers filled in."""
    series = sorted({part.series for part in parts})
    if not series:
        raise FileError(f"{folder}: holds no bag file")
    if len(series) > 1:
        raise FileError(f"{folder}: holds several bags ({', '.join(series[:5])}); name one")
    first, last = parts[0], parts[-1]
    if first.number < 0 or last.number - first.number >= _MAX_PARTS:
        return parts
    return [first._replace(number=number) for number in range(first.number, last.number + 1)]


def _from_ros2(raw: RawMessage) -> Any:
    data = raw.data
    # Only metadata.yaml says that messages are compressed, but no CDR message starts like this.
    if data[:4] == ZSTD_MAGIC:
        data = zstd.ZstdDecompressor().decompress(data, MAX_MESSAGE_BYTES)
    return ROS2.deserialize_cdr(data, raw.kind)


def _from_ros1(raw: RawMessage) -> Any:
    message = ros1_types().deserialize_ros1(raw.data, raw.kind)
    if raw.kind in (CAMERA_INFO, DISPARITY_IMAGE):  # ROS 1 spells some fields in capitals.
        return ROS2.types[raw.kind](**{name.lower(): v for name, v in vars(message).items()})
    return message


def _write(path: Path, messages: Iterable[Recorded], plugin: rosbag2.StoragePlugin) -> None:
    writer = rosbag2.Writer(path, version=_FORMAT_VERSION, storage_plugin=plugin)
    connections = {}
    writer.set_custom_data("writer", PACKAGE)
    with writer:
        for recorded in messages:
            topic, kind = recorded.topic, recorded.kind
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=ROS2)
            data = ROS2.serialize_cdr(recorded.message, kind)
            writer.write(connections[topic], recorded.time_ns, data)
