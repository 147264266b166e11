"""Array types, and the small numeric helpers that kernels share."""

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from freshrank.core.jit import inner_kernel, lean_kernel

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Words = NDArray[np.uint32]
Records = Any  # a structured array or one of its rows; the dtype is named where it is declared

# Kernels are compiled once for each argument type, literals included, so integers are widened.
as_int = cast(Callable[[Any], int], np.int64)
as_single = cast(Callable[[Any], float], np.float32)

HOUR = 3600
DAY = 24 * HOUR


@lean_kernel
def mix(key: int) -> int:
    """32 well-spread bits of a key. Shards and stored weights depend on the exact values."""
    bits = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return as_int(bits >> np.uint64(32))


@lean_kernel
def sigmoid(logit: float) -> float:
    return 1.0 / (1.0 + math.exp(-logit))


@inner_kernel
def log1p(value: float) -> float:
    """Single precision is several times quicker than math.log1p, and enough for scores."""
    return math.log(np.float32(1.0 + value))


@inner_kernel
def keep_best(best: Ints, held: int, scores: Floats, newcomer: int) -> int:
    """Offers an index to `best`, which is kept in falling order of score. Returns its length."""
    if held == len(best):
        if held == 0 or scores[newcomer] <= scores[best[held - 1]]:
            return held
        held -= 1
    place = held
    while place and scores[best[place - 1]] < scores[newcomer]:
        best[place] = best[place - 1]
        place -= 1
    best[place] = newcomer
    return held + 1


@inner_kernel
def has_bit(bits: Words, index: int) -> bool:
    return bool(bits[index >> 5] >> (index & 31) & 1)


@inner_kernel
def set_bit(bits: Words, index: int) -> None:
    bits[index >> 5] |= 1 << (index & 31)
