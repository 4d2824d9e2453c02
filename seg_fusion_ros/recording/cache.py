"""Byte arrays kept in a temporary file, so that memory does not grow with a recording."""

import os
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import IO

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
        self._places: dict[Hashable, tuple[int, int, tuple[int, ...]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def put(self, key: Hashable, array: NDArray[np.uint8]) -> None:
        data = zstd.compress(array.tobytes(), 1)
        with self._writing:
            offset, length = self._file.seek(0, 2), self._file.write(data)
            self._file.flush()
        self._places[key] = (offset, length, array.shape)

    def get(self, key: Hashable) -> NDArray[np.uint8]:
        offset, length, shape = self._places[key]
        data = zstd.decompress(os.pread(self._file.fileno(), length, offset))
        return np.frombuffer(bytearray(data), np.uint8).reshape(shape)


@contextmanager
def open_cache() -> Iterator[DiskCache]:
    with scratch_file() as file:
        yield DiskCache(file)
