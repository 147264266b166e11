"""Consecutive records of one Kafka partition, gathered to be applied together."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike

from freshrank.core.arrays import Longs, Records
from freshrank.core.lookup import group_rows
from freshrank.core.update import ACTION
from freshrank.schemas.messages import DeadLetter, Id
from freshrank.stores.decoding import Decoded
from freshrank.stores.ledger import Lane
from freshrank.stores.redis_keys import Keys

# A user's state is read and written once a chunk, at the cost of about 30 events. So a chunk grows
# with its users, or the time of a backlog would grow with the product of its users and its events.
_ACTIONS_PER_USER = 256
_LOOSE_ACTIONS = 4_000_000  # more are held compressed
# These bound a task's memory, to about a gigabyte, the time for which one shard's write occupies
# Redis, and the work that a failure undoes.
_MAX_HELD_BYTES = 700_000_000
_MAX_SHARD_ACTIONS = 6_000_000  # a shard's are decompressed together
_MAX_USERS = 600_000
_MAX_SECONDS = 150
_MAX_DEAD_LETTERS = 5_000
_SENDING_BYTES = 64  # with the copies made for the timings
_SKETCH_SIZE = 2**21 - 9  # a prime
_DTYPES = np.dtype(np.int64), ACTION, np.dtype(np.int64)  # of a share's columns


class Share(NamedTuple):
    """All that a chunk holds for some shards, in the order of its records."""

    shards: list[int]
    users: Longs
    actions: Records
    offsets: Longs


class _Column:
    """Grows in few steps, as room that is never used costs no memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._room, self._size = dtype, np.empty(0, np.uint8), 0

    @property
    def rows(self) -> Records:
        return self._room[: self._size].view(self._dtype)

    def extend(self, rows: Records) -> None:
        start, self._size = self._size, self._size + rows.nbytes
        if self._size > len(self._room):
            held, self._room = self._room[:start], np.empty(4 * self._size, np.uint8)
            self._room[:start] = held
        self._room[start : self._size] = rows.view(np.uint8)

    def clear(self) -> None:
        self._size = 0


class Chunk:
    def __init__(self, lane: Lane, start: int, keys: Keys) -> None:
        self.lane, self.start = lane, start  # the first record's offset
        self.end = start  # the offset after the last
        self.names: dict[int, Id] = {}
        self.dead_letters: list[DeadLetter] = []
        self._keys, self._begun, self._count = keys, time.monotonic(), 0
        self._loose = [_Column(dtype) for dtype in _DTYPES]
        self._packed = defaultdict[int, list[tuple[int, list[bytes]]]](list)  # by shard
        self._held_bytes = self._most_of_a_shard = 0
        self._sent_ms: list[Longs] = []
        self._sent: list[Longs] = []
        self._sketch, self._sketched = np.zeros(0, bool), 0

    def add(self, decoded: Decoded, offsets: Longs, sent_ms: Longs) -> None:
        """`offsets` and `sent_ms` are those of the records that were decoded."""
        if len(self._loose[0].rows) >= _LOOSE_ACTIONS:
            self._pack()
        self.end, self._count = int(offsets[-1]) + 1, self._count + len(decoded.users)
        columns = decoded.users, decoded.actions, offsets[decoded.records]
        for column, rows in zip(self._loose, columns, strict=True):
            column.extend(rows)
        firsts = np.flatnonzero(np.diff(sent_ms, prepend=0))
        sizes = np.bincount(decoded.records, minlength=len(offsets))
        self._sent_ms.append(sent_ms[firsts])
        self._sent.append(np.add.reduceat(sizes, firsts))
        self._held_bytes += _SENDING_BYTES * len(firsts)
        self.names |= decoded.names
        self.dead_letters += [
            reject.letter(self.lane, int(offsets[reject.record])) for reject in decoded.rejects
        ]

    def is_full(self) -> bool:
        users = self._distinct_users() if self._count >= _MAX_USERS else 0
        return (
            self._count >= max(_LOOSE_ACTIONS, _ACTIONS_PER_USER * users)
            or users >= _MAX_USERS
            or self._held_bytes >= _MAX_HELD_BYTES
            or self._most_of_a_shard >= _MAX_SHARD_ACTIONS
            or len(self.dead_letters) >= _MAX_DEAD_LETTERS
            or time.monotonic() - self._begun >= _MAX_SECONDS
        )

    def shares(self) -> Iterator[Share]:
        """Every shard is in one. Tasks begin at different shards, so that they seldom collide."""
        shards = random.sample(range(self._keys.shards), self._keys.shards)
        if not self._packed:
            yield Share(shards, *(column.rows for column in self._loose))
            return
        self._pack()
        for shard in shards:
            for count, packed in self._packed.pop(shard):
                for column, dtype, data in zip(self._loose, _DTYPES, packed, strict=True):
                    rows = pa.decompress(data, count * dtype.itemsize, "lz4_raw")
                    column.extend(np.frombuffer(rows, dtype))
            yield Share([shard], *(column.rows for column in self._loose))
            self._clear()

    def sendings(self) -> tuple[Longs, Longs]:
        """The records' Unix milliseconds, and the number of actions that were sent at each."""
        return np.concatenate(self._sent_ms), np.concatenate(self._sent)

    def _pack(self) -> None:
        self._distinct_users()
        columns = [column.rows for column in self._loose]
        starts, order = group_rows(self._keys.shards_of(columns[0]), self._keys.shards)
        for shard, own in enumerate(np.split(order, starts[1:-1])):
            parts = [column.take(own).view(np.uint8) for column in columns]
            packed = [pa.compress(part, "lz4_raw", asbytes=True) for part in parts]
            self._packed[shard].append((len(own), packed))
            self._held_bytes += sum(map(len, packed))
        self._most_of_a_shard = max(sum(n for n, _ in own) for own in self._packed.values())
        self._clear()

    def _clear(self) -> None:
        self._sketched = 0
        for column in self._loose:
            column.clear()

    def _distinct_users(self) -> int:
        """A little too few."""
        if not len(self._sketch):
            self._sketch = np.zeros(_SKETCH_SIZE, bool)
        users = self._loose[0].rows
        self._sketch[users[self._sketched :] % _SKETCH_SIZE] = True
        self._sketched = len(users)
        return int(np.count_nonzero(self._sketch))
