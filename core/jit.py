"""The three ways that kernels are compiled. Each is compiled on first use."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., object])

# numba notices edits to a kernel's own file only, not to the kernels that it calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
if not numba.config.CACHE_DIR:
    numba.config.CACHE_DIR = str(user_cache_path("freshrank") / "kernels")
numba.config.CACHE_DIR = str(Path(numba.config.CACHE_DIR) / xxh3_64_hexdigest(_SOURCES))

_SHARED: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_LEAN = _SHARED | {"_nrt": False, "fastmath": {"reassoc", "contract", "arcp", "nsz"}}


def kernel(function: Function) -> Function:
    """Keeps its machine code on disk, and releases the GIL."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_SHARED)(function))


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so need not count references to its arrays."""
    return cast(Function, numba.njit(cache=True, nogil=True, **_LEAN)(function))


def inner_kernel(function: Function) -> Function:
    """A lean kernel that only other kernels may call. It compiles in half the time."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, **_LEAN)(function))
