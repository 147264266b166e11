"""Brings each user's events and impressions together, in one shuffle of the behaviour log."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.lookup import group_rows
from freshrank.offline.blocks import (
    BLOCKS,
    BUCKET_ROWS,
    Batches,
    Kinds,
    before,
    bucket_count,
    gather,
    gathered,
    scatter,
    to_blocks,
)
from freshrank.stores.tables import Table

FOREVER = 2**63 - 1
_EVENT = ["user", "time", "behavior", "category", "brand"]  # all that a state is made of
_IMPRESSION = ["user", "user_text", "time", "ad", "ad_text", "slot", "clicked", "true_ctr"]
_EVENTS_PER_IMPRESSION = 4  # in memory


class ByUser(NamedTuple):
    buckets: "RDD[Kinds]"  # one at most in each partition. A user lies wholly in one
    events: int  # how many the behaviour log has


@contextmanager
def by_user(
    spark: SparkSession, behaviors: Table | None, impressions: Table | None, end: int
) -> Iterator[ByUser]:
    """The rows of `user_blocks`. Every job within the block reads the same shuffle."""
    buckets = gathered(*user_blocks(spark, behaviors, impressions, end))
    yield ByUser(buckets, behaviors.rows if behaviors else 0)
    # Spark would keep this copy of the logs on disk until the JVM next collects its garbage.
    buckets.cleanShuffleDependencies(blocking=True)


def user_blocks(
    spark: SparkSession, behaviors: Table | None, impressions: Table | None, end: int
) -> tuple[DataFrame, int]:
    """Blocks of the rows before `end`, and the number of buckets.

    Impressions go by ad first, to get their `with_ad_counts`. `row` is their place in the table.
    """
    load = _EVENTS_PER_IMPRESSION * impressions.rows if impressions else 0
    count, blocks = bucket_count(load + (behaviors.rows if behaviors else 0), BUCKET_ROWS), []

    def timely(rows: pa.Table, _: int) -> pa.Table:
        rows = before(rows, end)
        return rows.set_column(1, "time", rows["time"].cast(pa.uint32()))

    def numbered(rows: pa.Table, first: int) -> pa.Table:
        return before(rows.append_column("row", pa.array(first + np.arange(len(rows)))), end)

    def count_ads(bucket: int, kinds: Kinds) -> Batches:
        rows = with_ad_counts(kinds["impressions"])
        return to_blocks(rows, "user", count, "impressions", bucket)

    if impressions:
        ad_buckets = bucket_count(impressions.rows, 1 << 20)
        by_ad = scatter(spark, impressions, _IMPRESSION, numbered, "ad", ad_buckets)
        blocks.append(gather(by_ad, ad_buckets, count_ads, BLOCKS))
    if behaviors:
        blocks.append(scatter(spark, behaviors, _EVENT, timely, "user", count))
    return reduce(DataFrame.union, blocks), count


def with_ad_counts(rows: pa.Table) -> pa.Table:
    """Adds how often each row's ad was shown and clicked before its second. Needs all its rows."""
    rows = rows.sort_by([("ad", "ascending"), ("time", "ascending")])
    ad, time = rows["ad"].to_numpy(), rows["time"].to_numpy()
    new_ad = np.append(True, ad[1:] != ad[:-1])
    new_second = new_ad | np.append(True, time[1:] != time[:-1])
    first, current = (
        np.maximum.accumulate(np.where(new, np.arange(len(ad)), 0)) for new in (new_ad, new_second)
    )
    clicks = np.append(0, rows["clicked"].to_numpy().cumsum())
    rows = rows.append_column("ad_shown", pa.array(current - first))
    return rows.append_column("ad_clicked", pa.array(clicks[current] - clicks[first]))


def group_in_time(groups: Ints, count: int, times: Records) -> tuple[Longs, Ints]:
    """As `group_rows`, with each group's rows by time. Ties keep their order."""
    # Sorting values that carry their own place is several times quicker than a stable argsort.
    stamps = times.astype(np.uint64) << np.uint64(32) | np.arange(len(times), dtype=np.uint64)
    by_time = np.sort(stamps).astype(np.int32)
    starts, order = group_rows(groups[by_time], count)
    return starts, by_time[order]
