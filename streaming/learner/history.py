"""When the join table's rows arrived: to expire them, and to know where a rebuild must begin."""

from collections import deque
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Longs, Records
from freshrank.streaming.learner.table import ENTRIES, ITEMS, REQUESTS, JoinTable

_MARK_SECONDS, _MARKS_PER_RING = 10, 16


class _Mark(NamedTuple):
    clock: float
    offsets: dict[str, int]
    counts: Longs
    floors: Longs


class History:
    def __init__(self, table: JoinTable, seconds: float, offsets: dict[str, int]) -> None:
        self._table, self._seconds = table, seconds
        self._marks = deque([_Mark(0, dict(offsets), table.counts.copy(), table.floors.copy())])

    def passed(self, clock: float, offsets: dict[str, int]) -> None:
        """The table has taken all before these offsets. `clock` is by the records, not the wall."""
        table, last = self._table, self._marks[-1]
        filled = (table.counts - last.counts >= table.sizes // _MARKS_PER_RING).any()
        if clock < last.clock + _MARK_SECONDS and not filled:
            return
        for mark in self._marks:
            if mark.clock >= clock - self._seconds:
                break
            np.maximum(table.floors, mark.counts, out=table.floors)
        clock = max(clock, last.clock)
        self._marks.append(_Mark(clock, dict(offsets), table.counts.copy(), table.floors.copy()))
        for _ in range(min(self._starts())):
            self._marks.popleft()

    def starts(self) -> tuple[dict[str, int], dict[str, int]]:
        """The offsets from which to read `served`, and `feedback`, to fill the table again."""
        served, feedback = self._starts()
        return self._marks[served].offsets, self._marks[feedback].offsets

    def _starts(self) -> tuple[int, int]:
        counts = np.array([mark.counts for mark in self._marks])
        feedback = _last(counts[:, ENTRIES] <= self._table.floors[ENTRIES])
        # The oldest entry may have been joined to anything that was held when it came.
        gone = counts <= self._marks[feedback].floors
        return _last(gone[:, REQUESTS] | gone[:, ITEMS]), feedback


def _last(holds: Records) -> int:
    return int(np.flatnonzero(holds).max(initial=0))
