"""Where a log really ends, and which of its last stretches validate the blend."""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import DAY, HOUR, Longs
from freshrank.offline.survey import MINUTE, Survey

_LENGTHS = (10 * MINUTE, HOUR, 6 * HOUR, DAY, 7 * DAY)
_LENGTHS_IN_LOG = 5  # the log is at least this many periods long
_HISTORY_PERIODS = 2  # how much of the log comes before the first validation period
_WANTED_USER_PERIODS = 4000


class Periods(NamedTuple):
    length: int
    starts: list[int]  # of the validation periods, which follow one another
    end: int  # of the last one, and of the log but for its last stragglers
    limit: int  # events from here on are left out

    @property
    def cuts(self) -> list[int]:
        """The moments at which users' states are taken. The last serves the model itself."""
        return [*self.starts, self.limit]


def _quantile(minutes: Longs, events: Longs, share: float) -> int:
    so_far = np.cumsum(events)
    return int(minutes[np.searchsorted(so_far, share * so_far[-1])])


def plan_periods(log: Survey, most: int, until: int | None) -> Periods:
    """Goes by quantiles throughout, so that stray timestamps move nothing."""
    minutes, events = log.minutes, log.events
    early, late = (_quantile(minutes, events, share) for share in (0.1, 0.9))
    reach = max(late - early, DAY)
    near = (minutes >= early - reach) & (minutes <= late + reach)
    first, last = (_quantile(minutes[near], events[near], share) for share in (0.01, 0.99))
    fitting = [length for length in _LENGTHS if length * _LENGTHS_IN_LOG <= last - first]
    length = max(fitting, default=_LENGTHS[0])
    limit = min(last + max(length, DAY), math.inf if until is None else until)
    near &= minutes < last + length
    end = min(_quantile(minutes[near], events[near], 0.999) + MINUTE, limit)
    room = round((end - first) / length) - _HISTORY_PERIODS
    count = min(most, room, math.ceil(_WANTED_USER_PERIODS / log.users))
    starts = [int(end) - back * length for back in range(count, 0, -1)]
    return Periods(length, starts, int(end), int(limit))
