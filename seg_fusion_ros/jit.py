"""The package's one way to compile a loop."""

import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., object])

# Arithmetic may be reordered, but infinities keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "error_model": "numpy",
}


def compiled(function: Function) -> Function:
    """Compile on first use, cache the result on disk, and run it without the GIL."""
    # numba's cache notices a change to the function's own file only. Its name covers the rest.
    basis = [Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "lanes.py")]
    digest = zlib.crc32(b"".join([*basis, *sorted(set(_ingredients(function)))]))
    function.__qualname__ += f"_{digest:08x}"
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part of compiled functions, which Python cannot call. It cannot make an array either.

    In return, passing it one counts no references, which would cost more than its work.
    """
    private = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    options: dict[str, Any] = _OPTIONS | private
    return cast(Function, numba.njit(forceinline=True, **options)(function))


def is_cached(function: Any) -> bool:
    """Whether a compiled function has been stored on disk since its file last changed."""
    changed_s = Path(function.py_func.__code__.co_filename).stat().st_mtime
    stored = Path(function.stats.cache_path).glob(f"*.{function.py_func.__qualname__}-*.nbi")
    return any(path.stat().st_mtime >= changed_s for path in stored)


def _ingredients(function: Any) -> Iterator[bytes]:
    """The numbers that its module imports or defines, and the source of the parts it imports."""
    for name, value in function.__globals__.items():
        if isinstance(value, int | float):
            yield f"{name}={value}".encode()
        elif is_jitted(value) and value.py_func.__globals__ is not function.__globals__:
            yield Path(value.py_func.__code__.co_filename).read_bytes()
            yield from _ingredients(value.py_func)
