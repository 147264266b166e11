"""When each event is due in a paced replay."""

import numpy as np
from numpy.typing import NDArray

from freshrank.stores.tables import Table
from freshrank.stores.tables.times import DAY

_SAMPLE_ROWS = 1_000_000


class Schedule:
    """Follows the log's own clock, but does not wait for stray times.

    The body of the log is all but the first and last 1% of events. Outside it, a silence of over
    100 usual gaps is skipped, and so is all time beyond a twentieth of the body's length. Within
    it, a silence must also last over a day to be skipped. One of over 30 days always is.
    """

    def __init__(self, sample: NDArray[np.int64], speed: float) -> None:
        times = np.sort(sample)
        edge = len(times) // 100
        self._first, self._last = int(times[edge]), int(times[-1 - edge])
        gaps = np.diff(np.unique(times))
        usual = int(np.sort(gaps)[(len(gaps) - 1) // 2]) if len(gaps) else 1
        self._outer_limit = min(100 * usual, 30 * DAY)
        self._inner_limit = max(self._outer_limit, DAY)
        self._margin = max((self._last - self._first) // 20, self._outer_limit)
        self._speed = speed
        self._previous: int | None = None
        self._elapsed = 0

    @classmethod
    def of(cls, table: Table, speed: float) -> "Schedule":
        step = table.rows // _SAMPLE_ROWS + 1
        parts = [part["time"].to_numpy()[::step].copy() for part in table.scan(["time"])]
        return cls(np.concatenate(parts), speed)

    def due(self, times: NDArray[np.int64]) -> NDArray[np.float64]:
        """For the next events in order, the seconds from the start of the replay."""
        before = np.insert(times[:-1], 0, times[0] if self._previous is None else self._previous)
        inside = (before >= self._first) & (times <= self._last)
        near = (before >= self._first - self._margin) & (times <= self._last + self._margin)
        gaps = times - before
        followed = near & (gaps <= np.where(inside, self._inner_limit, self._outer_limit))
        elapsed = self._elapsed + np.cumsum(gaps * followed)
        self._previous, self._elapsed = int(times[-1]), int(elapsed[-1])
        return np.asarray(elapsed / self._speed)
