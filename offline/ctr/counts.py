"""Counts of impressions and clicks over all users: by minute, by ad, and by segment and ad."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import SparkSession

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.lookup import ABSENT, Index, find_all
from freshrank.core.profiles import SEGMENTS, Profiles, profile_codes, segments
from freshrank.offline.blocks import BUCKET_ROWS, Batches, before, bucket_count, gather, scatter
from freshrank.offline.survey import MINUTE
from freshrank.stores.tables import Table

SEGMENT_ADS = 50
# The `group` of a count is a segment, or one of these.
_BY_AD, _BY_MINUTE = -1, -2
_COUNTS = "`group` long, key long, shown long, clicked long"
_SHOWN_PER_CLICK = 20  # a first guess at the overall rate, which weighs as much as one click


class Timeline(NamedTuple):
    """`shown[i]` and `clicked[i]` count all before `starts[i]`. Their last items count all."""

    starts: Longs  # of the minutes that have impressions
    shown: Longs
    clicked: Longs

    def rate_before(self, times: Records) -> Records:
        """The overall click rate up to the minute of each time."""
        at = np.searchsorted(self.starts, times // MINUTE * MINUTE)
        return self._rate(at)

    def final_rate(self) -> float:
        return float(self._rate(-1))

    def _rate(self, at: Records) -> Records:
        return (self.clicked[at] + 1) / (self.shown[at] + _SHOWN_PER_CLICK)

    def start_of_last(self, share: float) -> int | None:
        """Where about the last `share` of the rows start, if that leaves rows on both sides."""
        if not share or len(self.starts) < 2:
            return None
        misses = np.abs(self.shown[1:-1] - (1 - share) * self.shown[-1])
        at = 1 + int(misses.argmin())
        return int(self.starts[at]) if 2 * self.shown[at] >= self.shown[-1] else None

    def end(self) -> int:
        return int(self.starts[-1]) + MINUTE


class Counts(NamedTuple):
    timeline: Timeline
    shown: Longs  # by catalog row
    clicked: Longs
    segment_ads: Ints


def count_clicks(
    spark: SparkSession, impressions: Table, ads: Index, profiles: Profiles, until: int
) -> Counts:
    shared = spark.sparkContext.broadcast((ads, profiles))

    def count(_: int, kinds: dict[str, pa.Table]) -> Batches:
        rows, (index, known) = kinds["impressions"], shared.value
        clicked, ad = rows["clicked"].to_numpy(), find_all(index, rows["ad"].to_numpy())
        segment = segments(profile_codes(known, rows["user"].to_numpy()))
        listed = ad != ABSENT
        minutes = rows["time"].to_numpy() // MINUTE * MINUTE
        yield from _sums(np.full(len(ad), _BY_MINUTE), minutes, clicked).to_batches()
        ad, clicked = ad[listed], clicked[listed]
        yield from _sums(np.full(len(ad), _BY_AD), ad, clicked).to_batches()
        yield from _most_popular(_sums(segment[listed], ad, clicked))[0].to_batches()

    buckets = bucket_count(impressions.rows, BUCKET_ROWS)
    columns = ["user", "time", "ad", "clicked"]
    blocks = scatter(spark, impressions, columns, lambda r, _: before(r, until), "ad", buckets)
    counts = gather(blocks, buckets, count, _COUNTS).toArrow()
    shared.destroy()

    by_minute = counts.filter(pc.equal(counts["group"], _BY_MINUTE))
    starts, minute = np.unique(by_minute["key"].to_numpy(), return_inverse=True)
    by_ad = counts.filter(pc.equal(counts["group"], _BY_AD))
    running, totals = [], np.zeros((2, len(ads.keys)), np.int64)
    for total, name in zip(totals, ("shown", "clicked"), strict=True):
        sums = np.bincount(minute + 1, by_minute[name].to_numpy(), 1)
        running.append(sums.cumsum().astype(np.int64))
        total[by_ad["key"].to_numpy()] = by_ad[name].to_numpy()
    best, places = _most_popular(counts.filter(pc.greater_equal(counts["group"], 0)))
    segment_ads = np.full((SEGMENTS, SEGMENT_ADS), ABSENT, np.int32)
    segment_ads[best["group"].to_numpy(), places] = best["key"].to_numpy()
    return Counts(Timeline(starts, *running), totals[0], totals[1], segment_ads)


def _sums(groups: Records, keys: Records, clicked: Records) -> pa.Table:
    columns = {"group": groups, "key": keys, "shown": np.ones(len(keys)), "clicked": clicked}
    rows = pa.table({name: column.astype(np.int64) for name, column in columns.items()})
    sums = rows.group_by(["group", "key"], use_threads=False)
    return sums.aggregate([("shown", "sum"), ("clicked", "sum")]).rename_columns(list(columns))


def _most_popular(sums: pa.Table) -> tuple[pa.Table, Longs]:
    """Each group's best keys, and their places in it."""
    group, key, shown, clicked = (column.to_numpy() for column in sums.columns)
    order = np.lexsort((key, -(clicked * _SHOWN_PER_CLICK + shown), group))
    places = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    return sums.take(order[places < SEGMENT_ADS]), places[places < SEGMENT_ADS]
