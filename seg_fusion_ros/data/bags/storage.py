"""One storage file of a bag. The user's file is only ever read."""

import shutil
import sqlite3
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from rosbags import rosbag1, rosbag2

from seg_fusion_ros.data.bags.files import storage_format
from seg_fusion_ros.data.bags.salvage import SALVAGERS, Raw
from seg_fusion_ros.data.recording import Kinds
from seg_fusion_ros.names import rooted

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
