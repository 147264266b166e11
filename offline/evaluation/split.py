"""Where training ends and the test begins."""

import math
from collections import Counter
from datetime import UTC, datetime, timedelta, tzinfo
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from freshrank.core.arrays import DAY, HOUR
from freshrank.offline.evaluation.wording import moment
from freshrank.offline.partitions import map_parts
from freshrank.offline.span import log_span
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset, Table

_SHORTEST_DAY = 6 * HOUR


class Split(NamedTuple):
    start: int
    clicks: bool  # whether impressions lie on both sides
    horizon: int | None  # how many seconds recall's test lasts, if behaviour lies on both sides


class _Extent(NamedTuple):
    first: int
    last: int
    end: int  # the whole hour at which the log ends, strays aside


def given_start(text: str | None, dataset: Dataset, settings: Settings) -> int | None:
    """Reads --split, so that a mistake is found before Spark starts."""
    return None if text is None else parse_split(text, _log_zone(dataset, settings))


def choose_split(
    spark: SparkSession, dataset: Dataset, settings: Settings, start: int | None, clicks: bool
) -> Split:
    """At `start`, or else before the last day. `clicks` demands impressions on both sides."""
    logs = filter(None, (dataset.impressions, dataset.behaviors))
    extents = {log.kind: _extent(spark, log) for log in logs}
    if start is None:
        start = last_day(next(iter(extents.values())).end, _log_zone(dataset, settings))
    both = [kind for kind, extent in extents.items() if extent.first < start <= extent.last]
    if not both or (clicks and "impressions" not in both):
        spans = (
            f"The {kind} run from {moment(extent.first)} to {moment(extent.last)}."
            for kind, extent in extents.items()
        )
        raise UserError(
            f"A split at {moment(start)} leaves nothing to train on, or nothing to test on. "
            f"{' '.join(spans)} Give a --split in between."
        )
    horizon = max(extents["behaviors"].end - start, HOUR) if "behaviors" in both else None
    return Split(start, "impressions" in both, horizon)


def _extent(spark: SparkSession, log: Table) -> _Extent:
    def of_part(rows: pa.Table) -> tuple[int, int, Counter[int]]:
        times = rows["time"].to_numpy()
        hours, counts = np.unique(times // HOUR * HOUR, return_counts=True)
        by_hour = Counter(dict(zip(hours.tolist(), counts.tolist(), strict=True)))
        return int(times.min()), int(times.max()), by_hour

    first, last, hours = map_parts(spark, log, ["time"], of_part).reduce(
        lambda one, other: (min(one[0], other[0]), max(one[1], other[1]), one[2] + other[2])
    )
    return _Extent(first, last, log_span(np.array(list(hours)), np.array(list(hours.values()))).end)


def _log_zone(dataset: Dataset, settings: Settings) -> str:
    return settings.data.table("impressions" if dataset.impressions else "behaviors").time_zone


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
            given = datetime.fromisoformat(text)
            seconds = given.replace(tzinfo=given.tzinfo or _zone(zone)).timestamp()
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
