"""The package's one way to compile a loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Arithmetic may be reordered, but infinities keep their meaning.
_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz"},
    "error_model": "numpy",
}


def compiled(function: Function) -> Function:
    """Compile on first use, cache the result on disk, and run it without the GIL.

    The cache notices a change to the function's own file only.
    """
    return cast(Function, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A part of compiled functions, which Python cannot call."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(forceinline=True, **options)(function))


def is_cached(function: Any) -> bool:
    """Whether a compiled function has been stored on disk since its file last changed."""
    changed_s = Path(function.py_func.__code__.co_filename).stat().st_mtime
    stored = Path(function.stats.cache_path).glob(f"*.{function.__name__}-*.nbi")
    return any(path.stat().st_mtime >= changed_s for path in stored)
