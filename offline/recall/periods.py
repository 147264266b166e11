"""Which of a log's last stretches validate the blend."""

import math
from typing import NamedTuple

from freshrank.core.arrays import DAY, HOUR
from freshrank.offline.span import log_span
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


def plan_periods(log: Survey, most: int, until: int | None) -> Periods:
    first, last, hour = log_span(log.minutes, log.events)
    fitting = [length for length in _LENGTHS if length * _LENGTHS_IN_LOG <= last - first]
    length = max(fitting, default=_LENGTHS[0])
    # A period may be shorter than an hour, so the end is wanted to the minute.
    end = log.minutes[log.minutes < hour][-1] + MINUTE
    limit = min(max(last, end) + max(length, DAY), math.inf if until is None else until)
    end = min(end, limit)
    room = round((end - first) / length) - _HISTORY_PERIODS
    count = min(most, room, math.ceil(_WANTED_USER_PERIODS / log.users))
    starts = [int(end) - back * length for back in range(count, 0, -1)]
    return Periods(length, starts, int(end), int(limit))
