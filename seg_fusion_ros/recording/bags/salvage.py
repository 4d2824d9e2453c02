"""Reads a storage file from its start, for as long as it is whole.

A recording that was cut off lacks the index that rosbags needs. Each reader here raises where the
damage begins, and checks every length against the file, so that a torn one allocates nothing.
"""

import io
import sqlite3
import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

from rosbags.rosbag1.reader import Header, RecordType, decompressors
from rosbags.rosbag2.storage_mcap import decompress, read_string
from rosbags.typesys.msg import normalize_msgtype

_MCAP_MAGIC, _ROS1_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n"
_SCHEMA, _CHANNEL, _MESSAGE, _CHUNK, _DATA_END = 3, 4, 5, 6, 15


class Raw(NamedTuple):
    topic: str
    kind: str
    time_ns: int
    data: bytes


def _mcap(path: Path) -> Iterator[Raw]:
    kinds: dict[int, str] = {}
    channels: dict[int, tuple[str, str]] = {}

    def records(stream: BinaryIO, end: int) -> Iterator[Raw]:
        while stream.tell() < end:
            operation, length = struct.unpack("<BQ", stream.read(9))
            if operation in (0, _DATA_END):  # Zeros are what a power cut leaves.
                return
            if operation == _CHUNK and length > end - stream.tell():
                if stream.read(40)[28:32] == bytes(4):  # Not compressed: its records simply follow.
                    continue
                return
            body = io.BytesIO(_take(stream, length, end))
            if operation == _SCHEMA:
                (schema,) = struct.unpack("<H", body.read(2))
                kinds[schema] = read_string(body)
            elif operation == _CHANNEL:
                channel, schema = struct.unpack("<HH", body.read(4))
                channels[channel] = (read_string(body), kinds.get(schema, ""))
            elif operation == _MESSAGE:
                channel, time_ns = struct.unpack("<H4xQ8x", body.read(22))
                yield Raw(*channels[channel], time_ns, body.read())
            elif operation == _CHUNK:
                size, checksum = struct.unpack("<16xQI", body.read(28))
                compression = read_string(body)
                packed = _take(body, struct.unpack("<Q", body.read(8))[0], length)
                yield from records(
                    io.BytesIO(decompress(packed, compression, size, checksum)), size
                )

    with path.open("rb") as file:
        if file.read(len(_MCAP_MAGIC)) == _MCAP_MAGIC:
            yield from records(file, path.stat().st_size)


def _ros1(path: Path) -> Iterator[Raw]:
    connections: dict[int, tuple[str, str]] = {}

    def records(stream: BinaryIO, end: int) -> Iterator[Raw]:
        def block() -> bytes:
            return _take(stream, struct.unpack("<I", stream.read(4))[0], end)

        while stream.tell() < end:
            header = _header(block())
            operation = header.get_uint8("op")
            if operation == RecordType.CHUNK and header.get_string("compression") == "none":
                stream.read(4)  # Its length may be unwritten, and its records simply follow.
            elif operation == RecordType.CHUNK:
                chunk = decompressors[header.get_string("compression")](block())
                yield from records(io.BytesIO(chunk), len(chunk))
            elif operation == RecordType.CONNECTION:
                kind = normalize_msgtype(_header(block()).get_string("type"))
                connections[header.get_uint32("conn")] = (header.get_string("topic"), kind)
            elif operation == RecordType.MSGDATA:
                yield Raw(*connections[header.get_uint32("conn")], header.get_time("time"), block())
            else:
                block()

    with path.open("rb") as file:
        if file.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
            yield from records(file, path.stat().st_size)


def _sqlite(path: Path) -> Iterator[Raw]:
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # Accepts a file shorter than it claims.
        rows = database.execute("SELECT id, name, type FROM topics")
        topics = {number: (name, kind) for number, name, kind in rows}
        # One query per row, since a cursor reads ahead and would lose the last whole one.
        query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? LIMIT 1"
        number = -1
        while row := database.execute(query, (number,)).fetchone():
            number, topic, time_ns, data = row
            yield Raw(*topics[topic], time_ns, data)


def _take(stream: BinaryIO, length: int, end: int) -> bytes:
    if length > end - stream.tell():
        raise EOFError("a record runs past the end")
    return stream.read(length)


def _header(fields: bytes) -> Header:
    return Header.read(io.BytesIO(struct.pack("<I", len(fields)) + fields))


SALVAGERS: dict[str, Callable[[Path], Iterator[Raw]]] = {
    "mcap": _mcap,
    "db3": _sqlite,
    "bag": _ros1,
}
