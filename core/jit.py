"""The three ways that kernels are compiled. Each is compiled on first use."""

import functools
import re
from collections.abc import Callable
from inspect import getfile
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from platformdirs import user_cache_path
from xxhash import xxh3_64_hexdigest

Function = TypeVar("Function", bound=Callable[..., object])

_CACHE = Path(numba.config.CACHE_DIR or user_cache_path("freshrank") / "kernels")
_SHARED: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_LEAN = _SHARED | {"_nrt": False, "fastmath": {"reassoc", "contract", "arcp", "nsz"}}


def kernel(function: Function) -> Function:
    """Keeps its machine code on disk, and releases the GIL."""
    return _cached(function, _SHARED)


def lean_kernel(function: Function) -> Function:
    """A kernel that allocates nothing, and so need not count references to its arrays."""
    return _cached(function, _LEAN)


def inner_kernel(function: Function) -> Function:
    """A lean kernel that only other kernels may call. It is inlined, and compiles sooner."""
    return cast(Function, numba.njit(no_cpython_wrapper=True, forceinline=True, **_LEAN)(function))


def _cached(function: Function, options: dict[str, Any]) -> Function:
    # numba notices edits to a kernel's own file only, so what that imports names the folder.
    sources = b"".join(path.read_bytes() for path in sorted(_imports(Path(getfile(function)))))
    before, numba.config.CACHE_DIR = (
        numba.config.CACHE_DIR,
        str(_CACHE / xxh3_64_hexdigest(sources)),
    )
    try:
        return cast(Function, numba.njit(cache=True, nogil=True, **options)(function))
    finally:
        numba.config.CACHE_DIR = before


@functools.cache
def _imports(file: Path) -> frozenset[Path]:
    """The files of this package that a file imports, directly or not."""
    names = re.findall(r"^from freshrank\.core\.(\w+) ", file.read_text("utf-8"), re.MULTILINE)
    direct = {Path(__file__).with_name(f"{name}.py") for name in names}
    return frozenset(direct.union(*map(_imports, direct)))
