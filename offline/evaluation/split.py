"""Where training ends and the test begins."""

import math
from datetime import UTC, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from freshrank.core.arrays import DAY, HOUR
from freshrank.schemas.errors import UserError

_SHORTEST_DAY = 6 * HOUR


def _zone(name: str) -> tzinfo:
    if name.startswith(("+", "-")):
        return datetime.strptime(name.ljust(5, "0"), "%z").tzinfo or UTC
    return ZoneInfo(name) if name else UTC


def parse_split(text: str, zone: str) -> int:
    """A date or time that names no zone is in `zone`."""
    try:
        # Eight digits are a date: as seconds, they would lie in the early 1970s.
        if text.isdecimal() and len(text) != 8:
            seconds = float(text)
        else:
            moment = datetime.fromisoformat(text)
            seconds = moment.replace(tzinfo=moment.tzinfo or _zone(zone)).timestamp()
    except ValueError:
        seconds = -1
    if not 0 <= seconds < 2**32:
        raise UserError(
            f"--split is {text!r}. Give Unix seconds such as 1494604800, or an ISO date such as "
            "2017-05-13 or 2017-05-13T00:00+08:00."
        )
    return math.ceil(seconds)


def last_day(end: int, zone: str) -> int:
    """The start of the last day in `zone`; with no zone known, of the last 24 hours.

    A last day that has hardly begun joins the day before it.
    """
    if not zone:
        return end - DAY
    local = datetime.fromtimestamp(end, _zone(zone))
    day = local - timedelta(seconds=_SHORTEST_DAY)
    return int(day.replace(hour=0, minute=0, second=0).timestamp())
