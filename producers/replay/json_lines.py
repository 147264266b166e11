"""Columns as lines of JSON objects, in one compiled pass."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from freshrank.core.jit import kernel
from freshrank.stores.tables.values import string_buffers

_MAX_DIGITS = 19


class Field(NamedTuple):
    """A value from 0 up is written as it is. Value -1 stands for words[0], -2 for words[1] ..."""

    values: NDArray[np.int64]
    words: pa.Array  # as JSON


def objects(**fields: Field) -> pa.Array:
    """A string for each row: an object of format version 1, and a line feed."""
    labels = [f',"{name}":' for name in fields]
    labels[0] = '{"v":1' + labels[0]
    words = [pa.array([*labels, "}\n"]), *(field.words for field in fields.values())]
    firsts = np.cumsum(list(map(len, words)))
    values = np.stack([field.values for field in fields.values()])
    offsets, data = _write(values, firsts, *string_buffers(pa.concat_arrays(words)))
    return pa.StringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(data))


@kernel
def _write(
    values: NDArray[np.int64],
    firsts: NDArray[np.int64],
    bounds: NDArray[np.int32],
    words: NDArray[np.uint8],
) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    fields, rows = values.shape
    size = rows * (int(bounds[fields + 1]) + fields * _MAX_DIGITS)
    for field in range(fields):
        for value in values[field]:
            if value < 0:
                size += bounds[firsts[field] - value] - bounds[firsts[field] - value - 1]
    offsets, data = np.zeros(rows + 1, np.int32), np.empty(size, np.uint8)
    at = 0
    for row in range(rows):
        for field in range(fields):
            at = _copy(words, bounds[field], bounds[field + 1], data, at)
            value = values[field, row]
            if value < 0:
                word = int(firsts[field] - value - 1)
                at = _copy(words, bounds[word], bounds[word + 1], data, at)
            else:
                at = _digits(value, data, at)
        at = _copy(words, int(bounds[fields]), int(bounds[fields + 1]), data, at)
        offsets[row + 1] = at
    return offsets, data


@kernel
def _copy(words: NDArray[np.uint8], start: int, end: int, data: NDArray[np.uint8], at: int) -> int:
    # Unsigned indices spare the test for one that counts from the end.
    for step in range(end - start):
        data[np.uint64(at + step)] = words[np.uint64(start + step)]
    return at + end - start


@kernel
def _digits(value: int, data: NDArray[np.uint8], at: int) -> int:
    count, power = 1, 10
    while count < _MAX_DIGITS and value >= power:
        count, power = count + 1, power * 10
    rest, ten = np.uint64(value), np.uint64(10)
    for place in range(at + count - 1, at - 1, -1):
        data[np.uint64(place)] = np.uint64(48) + rest % ten
        rest //= ten
    return at + count
