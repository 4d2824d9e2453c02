"""Compiles loops with numba, and keeps the machine code in a cache that is never stale."""

import inspect
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import is_jitted, register_jitable
from numpy.typing import NDArray

from seg_fusion_ros.files.folders import cache_home, folder_with_room

Function = TypeVar("Function", bound=Callable[..., object])

# Arithmetic may be reordered, but infinities keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "error_model": "numpy",
}
_inlined_functions: set[Callable[..., object]] = set()
_cache_folders: dict[Callable[..., object], Path | None] = {}


def compiled(function: Function) -> Function:
    """Compile on first use, cache the result if some disk has room, and run it without the GIL."""
    config: Any = numba.config
    users_folder = config.CACHE_DIR
    folder = _cache_folder(function, users_folder)
    # The setting is restored at once, since the program around us may use numba too.
    config.CACHE_DIR = str(folder or "")
    try:
        dispatcher = numba.njit(cache=folder is not None, nogil=True, **_OPTIONS)(function)
    finally:
        config.CACHE_DIR = users_folder
    _cache_folders[dispatcher] = folder
    return cast(Function, dispatcher)


def inlined(function: Function) -> Function:
    """Mark a function as a part of the compiled functions that call it."""
    _inlined_functions.add(function)
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A contiguous, read-only view. numba compiles anew for each kind of array that it is given."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def needs_caching(function: Callable[..., object]) -> bool:
    """Whether a compiled function can be stored, and has not been yet."""
    folder = _cache_folders[function]
    return folder is not None and not any(folder.rglob("*.nbc"))


def _cache_folder(function: Callable[..., object], users_folder: str) -> Path | None:
    """numba notices changes to the function's own file only, so the folder's name covers more."""
    root = _cache_root(users_folder)
    if root is None:
        return None
    inputs = {numba.__version__.encode(), Path(__file__).read_bytes(), *_inputs_of(function)}
    digest = zlib.crc32(b"".join(sorted(inputs)))
    return root / f"{function.__name__}-{digest:08x}"


@cache
def _cache_root(users_folder: str) -> Path | None:
    """numba's own search fails without a writable folder, and accepts one on a full disk."""
    chosen = [Path(users_folder)] if users_folder else []
    return folder_with_room(
        *chosen, Path(__file__).with_name("__pycache__"), cache_home() / "numba"
    )


def _inputs_of(function: Any) -> Iterator[bytes]:
    """Its module's source and numbers, and those of each module whose compiled code it uses."""
    yield Path(inspect.getfile(function)).read_bytes()
    imported = {}
    for name, value in function.__globals__.items():
        if isinstance(value, int | float):
            yield f"{name}={value}".encode()
        elif is_jitted(value):
            imported[value.__module__] = value.py_func
        elif inspect.isfunction(value) and value in _inlined_functions:
            imported[value.__module__] = value
    for part in imported.values():
        if part.__globals__ is not function.__globals__:
            yield from _inputs_of(part)
