"""Finding rows by key inside kernels, with an open-addressing table that can be saved."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Ints, Longs, as_int, mix
from freshrank.core.jit import inner_kernel, lean_kernel

ABSENT = -1


class Index(NamedTuple):
    keys: Longs  # by row
    slots: Ints  # rows, or ABSENT; a power of two long


@inner_kernel
def slot_of(keys: Longs, slots: Ints, key: int) -> int:
    """The slot that holds the key's row, or the empty one that would."""
    mask = len(slots) - 1
    slot = mix(key) & mask
    while slots[slot] != ABSENT and keys[slots[slot]] != key:
        slot = (slot + 1) & mask
    return slot


@inner_kernel
def find(index: Index, key: int) -> int:
    return as_int(index.slots[slot_of(index.keys, index.slots, key)])


@lean_kernel
def _find_all(index: Index, keys: Longs, rows: Ints) -> None:
    for i in range(len(keys)):
        rows[i] = find(index, keys[i])


@lean_kernel
def _number(keys: Longs, index: Index, rows: Ints) -> int:
    count = 0
    for i in range(len(keys)):
        slot = slot_of(index.keys, index.slots, keys[i])
        if index.slots[slot] == ABSENT:
            index.slots[slot] = count
            index.keys[count] = keys[i]
            count += 1
        rows[i] = index.slots[slot]
    return count


def _owned(keys: Longs) -> Longs:
    # One array type means one compiled version of each kernel.
    return np.require(keys, np.int64, ["C", "W", "A"])


def number_keys(keys: Longs) -> tuple[Index, Ints]:
    """An index of the distinct keys in order of first appearance, and each key's row in it."""
    slots = np.full(1 << (2 * len(keys)).bit_length(), ABSENT, np.int32)
    distinct, rows = np.empty(len(keys), np.int64), np.empty(len(keys), np.int32)
    count = _number(_owned(keys), Index(distinct, slots), rows)
    return Index(distinct[:count], slots), rows


def build_index(keys: Longs) -> Index:
    return number_keys(keys)[0]


def find_all(index: Index, keys: Longs) -> Ints:
    rows = np.empty(len(keys), np.int32)
    _find_all(index, _owned(keys), rows)
    return rows


@lean_kernel
def _scatter(groups: Ints, cursor: Longs, order: Ints) -> None:
    for i in range(len(groups)):
        order[cursor[groups[i]]] = i
        cursor[groups[i]] += 1


def group_rows(groups: Ints, count: int) -> tuple[Longs, Ints]:
    """A stable counting sort: `order[starts[g]:starts[g + 1]]` are the rows of group g."""
    starts = np.zeros(count + 1, np.int64)
    np.cumsum(np.bincount(groups, minlength=count), out=starts[1:])
    order = np.empty(len(groups), np.int32)
    _scatter(np.require(groups, np.int32, ["C", "W"]), starts[:-1].copy(), order)
    return starts, order
