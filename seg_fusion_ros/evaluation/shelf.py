"""Byte arrays kept in a temporary file, so that memory does not grow with a recording."""

import math
import os
import zlib
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO

import numpy as np
from numpy.typing import NDArray


class Shelf:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[Hashable, tuple[int, int, tuple[int, ...]]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._places

    def put(self, key: Hashable, array: NDArray[np.uint8]) -> None:
        offset = self._file.seek(0, 2)
        length = self._file.write(zlib.compress(array.tobytes(), 1))
        self._file.flush()
        self._places[key] = (offset, length, array.shape)

    def get(self, key: Hashable) -> NDArray[np.uint8]:
        """Several threads may read at once."""
        offset, length, shape = self._places[key]
        data = zlib.decompress(
            os.pread(self._file.fileno(), length, offset), bufsize=math.prod(shape)
        )
        return np.frombuffer(bytearray(data), np.uint8).reshape(shape)


@contextmanager
def open_shelf() -> Iterator[Shelf]:
    with TemporaryFile() as file:
        yield Shelf(file)
