"""Numbers a few keys within one request, in room that is used again."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Ints, Longs, as_int
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT, slot_of


class Tally(NamedTuple):
    keys: Longs  # by row
    counts: Ints
    homes: Ints  # each row's slot
    slots: Ints
    size: Ints  # one number


def new_tally(keys: int) -> Tally:
    counts, homes = np.zeros((2, keys), np.int32)
    slots = np.full(1 << (3 * keys).bit_length(), ABSENT, np.int32)
    return Tally(np.zeros(keys, np.int64), counts, homes, slots, np.zeros(1, np.int32))


@inner_kernel
def enter(tally: Tally, key: int) -> int:
    """The key's row. A new key gets the next, with a count of 0."""
    slot = slot_of(tally.keys, tally.slots, key)
    if tally.slots[slot] == ABSENT:
        row = tally.slots[slot] = tally.size[0]
        tally.keys[row], tally.counts[row], tally.homes[row] = key, 0, slot
        tally.size[0] += 1
    return as_int(tally.slots[slot])


@inner_kernel
def count_of(tally: Tally, key: int) -> int:
    row = tally.slots[slot_of(tally.keys, tally.slots, key)]
    return as_int(0 if row == ABSENT else tally.counts[row])


@inner_kernel
def empty(tally: Tally) -> None:
    for row in range(tally.size[0]):
        tally.slots[tally.homes[row]] = ABSENT
    tally.size[0] = 0
