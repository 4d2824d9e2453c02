"""The package's one way to compile a loop."""

import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

from seg_fusion_ros.files.folders import cache_home, folder_with_room

Function = TypeVar("Function", bound=Callable[..., object])

# Arithmetic may be reordered, but infinities keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "error_model": "numpy",
}


def compiled(function: Function) -> Function:
    """Compile on first use, cache the result if some disk has room, and run it without the GIL."""
    # numba's cache notices a change to the function's own file only. Its name covers the rest.
    basis = [Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "lanes.py")]
    digest = zlib.crc32(b"".join([*basis, *sorted(set(_ingredients(function)))]))
    function.__qualname__ += f"_{digest:08x}"
    settings: Any = numba.config
    users, folder = settings.CACHE_DIR, _cache_folder(settings.CACHE_DIR)
    settings.CACHE_DIR = str(folder or "")  # For this function only: the program may use numba too.
    try:
        return cast(Function, numba.njit(cache=bool(folder), nogil=True, **_OPTIONS)(function))
    finally:
        settings.CACHE_DIR = users


def inlined(function: Function) -> Function:
    """A part of compiled functions, which Python cannot call. It cannot make an array either.

    In return, passing it one counts no references, which would cost more than its work.
    """
    private = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    options: dict[str, Any] = _OPTIONS | private
    return cast(Function, numba.njit(forceinline=True, **options)(function))


def needs_caching(function: Any) -> bool:
    """Whether a compiled function can be stored, and has not been since its file last changed."""
    if function.stats.cache_path is None:
        return False
    changed_s = Path(function.py_func.__code__.co_filename).stat().st_mtime
    stored = Path(function.stats.cache_path).glob(f"*.{function.py_func.__qualname__}-*.nbc")
    return all(path.stat().st_mtime < changed_s for path in stored)


@cache
def _cache_folder(chosen: str) -> Path | None:
    """numba's own search fails without a writable folder, and takes one on a full disk."""
    usual = (Path(__file__).with_name("__pycache__"), cache_home() / "numba")
    return folder_with_room(*([Path(chosen)] if chosen else []), *usual)


def _ingredients(function: Any) -> Iterator[bytes]:
    """The numbers that its module imports or defines, and the source of the parts it imports."""
    for name, value in function.__globals__.items():
        if isinstance(value, int | float):
            yield f"{name}={value}".encode()
        elif is_jitted(value) and value.py_func.__globals__ is not function.__globals__:
            yield Path(value.py_func.__code__.co_filename).read_bytes()
            yield from _ingredients(value.py_func)
