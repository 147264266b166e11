"""Consecutive records of one Kafka partition, gathered to be applied together."""

import numpy as np
from numpy.typing import DTypeLike

from freshrank.core.arrays import Longs, Records
from freshrank.core.update import ACTION
from freshrank.schemas.messages import DeadLetter, Id
from freshrank.stores.decoding import Decoded
from freshrank.stores.ledger import Lane

# A user's state is read and written once a chunk, so bigger is cheaper. These bound a task's
# memory, to about a gigabyte, and the time for which one shard's write occupies Redis.
_MAX_ACTIONS = 16_000_000
_MAX_RECORDS = 4_000_000
_MAX_USERS = 400_000
_MAX_DEAD_LETTERS = 5_000
_SKETCH_SIZE = 2**21 - 9  # a prime


class _Column:
    """Grows in few steps, as room that is never used costs no memory."""

    def __init__(self, dtype: DTypeLike) -> None:
        self._dtype, self._room, self._size = dtype, np.empty(0, np.uint8), 0

    def extend(self, rows: Records) -> Records:
        """Gives all rows so far."""
        start, self._size = self._size, self._size + rows.nbytes
        if self._size > len(self._room):
            held, self._room = self._room[:start], np.empty(4 * self._size, np.uint8)
            self._room[:start] = held
        self._room[start : self._size] = rows.view(np.uint8)
        return self._room[: self._size].view(self._dtype)


class Chunk:
    def __init__(self, lane: Lane, start: int) -> None:
        self.lane, self.start = lane, start  # the first record's offset
        self.end = start  # the offset after the last
        self._users, self._actions = _Column(np.int64), _Column(ACTION)
        self.names: dict[int, Id] = {}
        self.dead_letters: list[DeadLetter] = []
        self._offsets: list[Longs] = []  # of each part's records
        self._sent_ms: list[Longs] = []
        self._sizes: list[Longs] = []  # the actions in each of them
        self._sketch, self._sketched = np.zeros(0, bool), 0

    def add(self, decoded: Decoded, offsets: Longs, sent_ms: Longs) -> None:
        """`offsets` and `sent_ms` are those of the records that were decoded."""
        self.end = int(offsets[-1]) + 1
        self.users: Longs = self._users.extend(decoded.users)
        self.actions: Records = self._actions.extend(decoded.actions)
        self._offsets.append(offsets.copy())  # a view would keep the whole Arrow batch
        self._sent_ms.append(sent_ms)
        self._sizes.append(np.bincount(decoded.records, minlength=len(offsets)))
        self.names |= decoded.names
        self.dead_letters += [
            reject.letter(self.lane, int(offsets[reject.record])) for reject in decoded.rejects
        ]

    def actions_before(self, offsets: Longs) -> Longs:
        """For each offset, how many actions came from the records before it."""
        before = np.cumsum(np.concatenate([[0], *self._sizes]))
        return before[np.searchsorted(np.concatenate(self._offsets), offsets)]

    def sendings(self) -> tuple[Longs, Longs]:
        """The records' Unix milliseconds, and the number of actions that were sent at each."""
        sent_ms = np.concatenate(self._sent_ms)
        firsts = np.flatnonzero(np.diff(sent_ms, prepend=0))
        return sent_ms[firsts], np.add.reduceat(np.concatenate(self._sizes), firsts)

    def is_full(self) -> bool:
        return (
            len(self.users) >= _MAX_ACTIONS
            or self.end - self.start >= _MAX_RECORDS
            or len(self.dead_letters) >= _MAX_DEAD_LETTERS
            or (len(self.users) >= _MAX_USERS and self._distinct_users() >= _MAX_USERS)
        )

    def _distinct_users(self) -> int:
        """A little too few."""
        if not self._sketched:
            self._sketch = np.zeros(_SKETCH_SIZE, bool)
        self._sketch[self.users[self._sketched :] % _SKETCH_SIZE] = True
        self._sketched = len(self.users)
        return int(np.count_nonzero(self._sketch))
