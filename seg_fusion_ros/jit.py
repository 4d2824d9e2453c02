"""The package's one way to compile a loop."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile on first use, cache the result on disk, and run it without the GIL."""
    # Arithmetic may be reordered, but infinities keep their meaning.
    fast = {"contract", "reassoc", "arcp", "nsz"}
    jit = numba.njit(cache=True, nogil=True, fastmath=fast, error_model="numpy")
    return cast(Function, jit(function))


def is_cached(function: Any) -> bool:
    """Whether a compiled function has been stored on disk before."""
    return any(Path(function.stats.cache_path).glob(f"*.{function.__name__}-*.nbi"))
