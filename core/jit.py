"""The one way that kernels are compiled."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar, cast

import numba
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., object])

# numba notices edits to a kernel's own file only, not to the kernels that it calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
if not numba.config.CACHE_DIR:
    numba.config.CACHE_DIR = str(user_cache_path("freshrank") / "kernels")
numba.config.CACHE_DIR = str(Path(numba.config.CACHE_DIR) / xxh3_64_hexdigest(_SOURCES))


def kernel(function: Function) -> Function:
    """Compiles on first use and keeps the machine code on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
