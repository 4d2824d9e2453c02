"""Arrays kept in a temporary file, so that memory does not grow with a recording."""

import os
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from seg_fusion_ros.files.writing import scratch_file

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


class DiskCache:
    """Several threads may use it at once."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._writing = file, threading.Lock()
        self._entries: dict[Hashable, tuple[int, int, tuple[int, ...], np.dtype[Any]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._entries

    def put(self, key: Hashable, array: NDArray[Any]) -> None:
        data = zstd.compress(array.tobytes(), 1)
        with self._writing:
            offset, length = self._file.seek(0, 2), self._file.write(data)
            self._file.flush()
        self._entries[key] = (offset, length, array.shape, array.dtype)

    def get(self, key: Hashable) -> NDArray[Any]:
        offset, length, shape, dtype = self._entries[key]
        data = zstd.decompress(os.pread(self._file.fileno(), length, offset))
        return np.frombuffer(bytearray(data), dtype).reshape(shape)


@contextmanager
def open_cache() -> Iterator[DiskCache]:
    with scratch_file() as file:
        yield DiskCache(file)
