"""Reads a bag's storage file from its start, for as long as it is whole.

A recording that was cut off lacks the index that rosbags needs. Each reader here raises where the
damage begins, and checks every length against the file, so that a torn one allocates nothing.

The mcap library reads such files too, but drops the whole of a torn chunk, even an uncompressed
one. From half a file of 300 images it gave 123 messages, where this gives 150.
"""

import bz2
import io
import sqlite3
import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import lz4.frame

from seg_fusion_ros.sensors.decoding.compressed import zstd

_MCAP_MAGIC, _ROS1_MAGIC = b"\x89MCAP0\r\n", b"#ROSBAG V2.0\n"
_MCAP_SCHEMA, _MCAP_CHANNEL, _MCAP_MESSAGE, _MCAP_CHUNK, _MCAP_DATA_END = 3, 4, 5, 6, 15
_ROS1_MESSAGE, _ROS1_CHUNK, _ROS1_CONNECTION = b"\x02", b"\x05", b"\x07"
_DECOMPRESSORS: dict[bytes, Callable[[bytes], bytes]] = {
    b"": bytes,
    b"bz2": bz2.decompress,
    b"lz4": lz4.frame.decompress,
    b"zstd": zstd.decompress,
}


class RawMessage(NamedTuple):
    topic: str
    kind: str
    time_ns: int
    data: bytes


def salvage(path: Path, storage_format: str) -> Iterator[RawMessage]:
    """The messages of an mcap, db3 or bag file."""
    if storage_format == "db3":
        yield from _sqlite_rows(path)
        return
    with path.open("rb") as file:
        size = path.stat().st_size
        if storage_format == "mcap" and file.read(len(_MCAP_MAGIC)) == _MCAP_MAGIC:
            yield from _mcap_records(file, size, {}, {})
        elif storage_format == "bag" and file.read(len(_ROS1_MAGIC)) == _ROS1_MAGIC:
            yield from _ros1_records(file, size, {})


def _mcap_records(
    stream: BinaryIO, end: int, kinds: dict[int, str], channels: dict[int, tuple[str, str]]
) -> Iterator[RawMessage]:
    """The two dictionaries gather the schemas' names, and each channel's topic and type."""
    while stream.tell() < end:
        operation, length = struct.unpack("<BQ", stream.read(9))
        if operation in (0, _MCAP_DATA_END):  # Zeros are what a power cut leaves.
            return
        if operation == _MCAP_CHUNK and length > end - stream.tell():
            if stream.read(40)[28:32] == bytes(4):  # Not compressed: its records simply follow.
                continue
            return
        body = io.BytesIO(_take(stream, length, end))
        if operation == _MCAP_SCHEMA:
            (schema,) = struct.unpack("<H", body.read(2))
            kinds[schema] = _block(body, length).decode()
        elif operation == _MCAP_CHANNEL:
            channel, schema = struct.unpack("<HH", body.read(4))
            channels[channel] = (_block(body, length).decode(), kinds.get(schema, ""))
        elif operation == _MCAP_MESSAGE:
            channel, time_ns = struct.unpack("<H4xQ8x", body.read(22))
            yield RawMessage(*channels[channel], time_ns, body.read())
        elif operation == _MCAP_CHUNK:
            size, checksum = struct.unpack("<16xQI", body.read(28))
            decompress = _DECOMPRESSORS[_block(body, length)]
            chunk = decompress(_take(body, struct.unpack("<Q", body.read(8))[0], length))
            if len(chunk) != size or checksum not in (0, zlib.crc32(chunk)):
                raise ValueError("a chunk is damaged")
            yield from _mcap_records(io.BytesIO(chunk), size, kinds, channels)


def _ros1_records(
    stream: BinaryIO, end: int, connections: dict[bytes, tuple[str, str]]
) -> Iterator[RawMessage]:
    """`connections` gathers each connection's topic and type."""
    while stream.tell() < end:
        header = _ros1_fields(_block(stream, end))
        operation = header[b"op"]
        if operation == _ROS1_CHUNK and header[b"compression"] == b"none":
            stream.read(4)  # Its length may be unwritten, and its records simply follow.
            continue
        data = _block(stream, end)
        if operation == _ROS1_CHUNK:
            chunk = _DECOMPRESSORS[header[b"compression"]](data)
            yield from _ros1_records(io.BytesIO(chunk), len(chunk), connections)
        elif operation == _ROS1_CONNECTION:
            package, *_, name = _ros1_fields(data)[b"type"].decode().split("/")
            connections[header[b"conn"]] = (header[b"topic"].decode(), f"{package}/msg/{name}")
        elif operation == _ROS1_MESSAGE:
            seconds, nanoseconds = struct.unpack("<II", header[b"time"])
            yield RawMessage(*connections[header[b"conn"]], seconds * 10**9 + nanoseconds, data)


def _ros1_fields(header: bytes) -> dict[bytes, bytes]:
    stream, fields = io.BytesIO(header), {}
    while stream.tell() < len(header):
        name, _, value = _block(stream, len(header)).partition(b"=")
        fields[name] = value
    return fields


def _sqlite_rows(path: Path) -> Iterator[RawMessage]:
    with closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # Accepts a file shorter than it claims.
        rows = database.execute("SELECT id, name, type FROM topics")
        topics = {number: (name, kind) for number, name, kind in rows}
        # One query per row, since a cursor reads ahead and would lose the last whole one.
        query = "SELECT id, topic_id, timestamp, data FROM messages WHERE id > ? LIMIT 1"
        number = -1
        while row := database.execute(query, (number,)).fetchone():
            number, topic, time_ns, data = row
            yield RawMessage(*topics[topic], time_ns, data)


def _block(stream: BinaryIO, end: int) -> bytes:
    """Bytes that follow their 32-bit length."""
    return _take(stream, struct.unpack("<I", stream.read(4))[0], end)


def _take(stream: BinaryIO, length: int, end: int) -> bytes:
    if length > end - stream.tell():
        raise EOFError("a record runs past the end")
    return stream.read(length)
