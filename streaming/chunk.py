"""Consecutive records of one Kafka partition, gathered to be applied together."""

from dataclasses import dataclass, field

import numpy as np

from freshrank.core.arrays import Longs
from freshrank.schemas.messages import DeadLetter, Id
from freshrank.stores.decoding import Decoded
from freshrank.stores.ledger import Lane

# A user's state is read and written once a chunk, so bigger is cheaper. These bound a task's
# memory, and the time for which one shard's write occupies Redis.
_MAX_ACTIONS = 4_000_000
_MAX_USERS = 200_000
_MAX_DEAD_LETTERS = 5_000
_SKETCH_SIZE = 1_000_003


@dataclass
class Chunk:
    lane: Lane
    start: int  # the first record's offset
    end: int = 0  # the offset after the last
    parts: list[Decoded] = field(default_factory=list)
    offsets: list[Longs] = field(default_factory=list)  # of each part's actions
    sent_ms: list[Longs] = field(default_factory=list)  # of each part's records
    sizes: list[Longs] = field(default_factory=list)  # the actions in each of them
    names: dict[int, Id] = field(default_factory=dict)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    _sketch: np.ndarray = field(default_factory=lambda: np.zeros(_SKETCH_SIZE, bool))
    _actions: int = 0

    def add(self, decoded: Decoded, offsets: Longs, sent_ms: Longs) -> None:
        """`offsets` and `sent_ms` are those of the records that were decoded."""
        self.end = int(offsets[-1]) + 1
        self.parts.append(decoded)
        self.offsets.append(offsets[decoded.records])
        self.sent_ms.append(sent_ms)
        self.sizes.append(np.bincount(decoded.records, minlength=len(offsets)))
        self.names |= decoded.names
        self._actions += len(decoded.users)
        self._sketch[decoded.users % _SKETCH_SIZE] = True
        self.dead_letters += [
            reject.letter(self.lane, int(offsets[reject.record])) for reject in decoded.rejects
        ]

    @property
    def is_full(self) -> bool:
        return (
            self._actions >= _MAX_ACTIONS
            or len(self.dead_letters) >= _MAX_DEAD_LETTERS
            or (self._actions >= _MAX_USERS and int(np.count_nonzero(self._sketch)) >= _MAX_USERS)
        )
