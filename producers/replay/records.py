"""Lines into Kafka records, each user in the partition that Kafka's own producer would choose."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from freshrank.core.jit import kernel
from freshrank.stores.tables.values import string_buffers

RECORD_BYTES = 1 << 16
_MASK, _MIX = 0xFFFFFFFF, 0x5BD1E995


class Record(NamedTuple):
    partition: int
    key: bytes | None
    value: bytes
    rows: int
    end: int  # the position after its last row


@dataclass(frozen=True)
class Batch:
    """Rows that are still to be sent, in time order."""

    positions: NDArray[np.int64]  # within the whole ordered log
    times: NDArray[np.int64]
    partitions: NDArray[np.int64]
    keys: pa.Array
    lines: pa.Array

    def keyed(self) -> Iterator[Record]:
        keys, lines = (text.cast(pa.binary()).to_pylist() for text in (self.keys, self.lines))
        rows = zip(self.partitions.tolist(), keys, lines, self.positions.tolist(), strict=True)
        return (Record(partition, key, line[:-1], 1, at + 1) for partition, key, line, at in rows)

    def packed(self) -> Iterator[Record]:
        order = np.argsort(self.partitions.astype(np.uint16), kind="stable")
        partitions = self.partitions[order]
        offsets, data = string_buffers(self.lines.take(order))
        fresh = (np.diff(partitions) != 0) | (np.diff(offsets[:-1] // RECORD_BYTES) != 0)
        cuts = [0, *(np.flatnonzero(fresh) + 1).tolist(), len(order)]
        for start, stop in pairwise(cuts):
            value = data[offsets[start] : offsets[stop] - 1].tobytes()
            end = int(self.positions[order[stop - 1]]) + 1
            yield Record(int(partitions[start]), None, value, stop - start, end)


def user_keys(rows: pa.RecordBatch) -> pa.Array:
    return pc.coalesce(rows["user_text"], rows["user"].cast(pa.string()))


def key_hashes(keys: pa.Array) -> NDArray[np.int64]:
    """Kafka's murmur2 of each key, made positive: the partition is its remainder."""
    return _murmur2(*string_buffers(keys))


@kernel
def _murmur2(offsets: NDArray[np.int32], data: NDArray[np.uint8]) -> NDArray[np.int64]:
    hashes = np.empty(len(offsets) - 1, np.int64)
    for row in range(len(hashes)):
        start, end = int(offsets[row]), int(offsets[row + 1])
        state = 0x9747B28C ^ (end - start)
        for at in range(start, end, 4):
            word = 0
            for byte in range(min(4, end - at)):
                word |= int(np.int64(data[at + byte])) << 8 * byte
            if end - at >= 4:
                word = word * _MIX & _MASK
                state = (state * _MIX ^ (word ^ word >> 24) * _MIX) & _MASK
            else:
                state = (state ^ word) * _MIX & _MASK
        state = (state ^ state >> 13) * _MIX & _MASK
        hashes[row] = (state ^ state >> 15) & 0x7FFFFFFF
    return hashes
