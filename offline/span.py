"""Where a log really lies in time, whatever its stray timestamps say."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import DAY, HOUR, Longs

# Shares of a typical day's events, below which a day, or an hour, holds only strays.
_REAL_DAY, _REAL_HOUR = 0.05, 0.002


class Span(NamedTuple):
    first: int  # 1% of the events come before this,
    last: int  # and 1% after this
    end: int  # the whole hour at which the log ends


def log_span(times: Longs, events: Longs) -> Span:
    """Of a log that has `events[i]` at `times[i]`."""
    early, late = np.quantile(times, (0.1, 0.9), weights=events, method="inverted_cdf")
    reach = max(late - early, DAY)
    near = (times >= early - reach) & (times <= late + reach)
    times, events = times[near], events[near]
    first, last = np.quantile(times, (0.01, 0.99), weights=events, method="inverted_cdf")
    hours, at = np.unique(times // HOUR, return_inverse=True)
    counts = np.bincount(at, events)
    running = np.concatenate([[0], counts.cumsum()])
    day_before = running[1:] - running[np.searchsorted(hours, hours - 23)]
    typical = np.quantile(day_before, 0.5, weights=counts, method="inverted_cdf")
    real = (day_before >= _REAL_DAY * typical) & (counts >= _REAL_HOUR * typical)
    return Span(int(first), int(last), int(hours[real][-1] + 1) * HOUR)
