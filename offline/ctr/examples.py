"""Turns the logs into examples: each impression with its fields as of strictly before it.

Impressions are shuffled by ad, to count each ad's past, and then by user, to meet that user's
events. A bucket of users is replayed by the code that serves.
"""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.asof import EVENT, IMPRESSION, Log, fields_as_of
from freshrank.core.catalog import Catalog
from freshrank.core.features import FIELDS
from freshrank.core.lookup import build_index, find_all, group_rows
from freshrank.core.profiles import Profiles, profile_codes
from freshrank.core.reranking import new_recent
from freshrank.core.rules import Rules
from freshrank.offline.blocks import (
    BLOCKS,
    BUCKET_ROWS,
    Batches,
    before,
    bucket_count,
    gather,
    scatter,
    scatter_events,
    to_blocks,
)
from freshrank.offline.ctr.counts import Timeline, with_ad_counts
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import IMPRESSIONS, PROFILE_FIELDS
from freshrank.stores.files import absolute, locate, storage_errors
from freshrank.stores.home import home_folder
from freshrank.stores.tables import Dataset

FOREVER = 2**63 - 1
FIELD_COLUMNS = [f"f_{name}" for name in FIELDS]
_KEPT = ("user", "user_text", "time", "ad", "ad_text", "clicked", "true_ctr")
# `row` is the impression's place in its table.
EXAMPLES = pa.schema(
    [
        ("row", pa.int64()),
        *((name, IMPRESSIONS.field(name).type) for name in _KEPT),
        *((name, pa.int32()) for name in FIELD_COLUMNS),
    ]
)
# A further column, for a ranker that reads it: the user's recent events, as their array's bytes.
RECENT = pa.field("recent", pa.binary(new_recent(1).nbytes))
_PROFILE_COLUMNS = [FIELDS.index(name) for name in PROFILE_FIELDS]
_EVENTS_PER_IMPRESSION = 4  # in memory
_BLOCK_ROWS = 2048  # that stay in cache while rows and columns swap


class World(NamedTuple):
    """What fields depend on besides the logs."""

    catalog: Catalog
    profiles: Profiles
    rules: Rules
    overall_ctr: Timeline | float  # as it stood at each time, or as a model fixed it
    recent: bool = False  # whether examples get the RECENT column


@dataclass(frozen=True)
class Examples:
    """A Parquet dataset in the EXAMPLES schema, with a file for each bucket of users."""

    files: dict[int, str]
    rows: int


def replayed(
    spark: SparkSession,
    dataset: Dataset,
    world: World,
    period: tuple[int, int],
    finish: Callable[[int, pa.Table, Ints], Batches],
    schema: Any,
) -> DataFrame:
    """Runs `finish(bucket, examples, their fields)` on the impressions from start to before end."""
    impressions, behaviors, (start, end) = dataset.impressions, dataset.behaviors, period
    assert impressions
    load = _EVENTS_PER_IMPRESSION * impressions.rows + (behaviors.rows if behaviors else 0)
    buckets, ad_buckets = bucket_count(load, BUCKET_ROWS), bucket_count(impressions.rows, 1 << 20)
    shared = spark.sparkContext.broadcast(world)

    def numbered(rows: pa.Table, first: int) -> pa.Table:
        return before(rows.append_column("row", pa.array(first + np.arange(len(rows)))), end)

    def count_ads(bucket: int, kinds: dict[str, pa.Table]) -> Batches:
        rows = with_ad_counts(kinds["impressions"])
        return to_blocks(rows, "user", buckets, "impressions", bucket)

    def replay(bucket: int, kinds: dict[str, pa.Table]) -> Batches:
        if "impressions" in kinds:
            rows, fields = _replay(
                kinds["impressions"], kinds.get("behaviors"), shared.value, start
            )
            if len(rows):
                yield from finish(bucket, rows, fields)

    by_ad = scatter(spark, impressions, [*_KEPT, "slot"], numbered, "ad", ad_buckets)
    blocks = gather(by_ad, ad_buckets, count_ads, BLOCKS)
    if behaviors:
        blocks = blocks.union(scatter_events(spark, behaviors, end, buckets))
    return gather(blocks, buckets, replay, schema)


def _replay(
    shown: pa.Table, events: pa.Table | None, world: World, start: int
) -> tuple[pa.Table, Ints]:
    shown = shown.sort_by([(name, "ascending") for name in ("user", "time", "row")])
    users, firsts = np.unique(shown["user"].to_numpy(), return_index=True)
    times, rows = shown["time"].to_numpy(), np.empty(len(shown), IMPRESSION)
    for name in ("ad", "slot", "time", "clicked", "ad_shown", "ad_clicked"):
        rows[name] = shown[name].to_numpy()
    overall = world.overall_ctr
    rows["overall_ctr"] = overall.rate_before(times) if isinstance(overall, Timeline) else overall
    logs = _event_log(events, users), Log(rows, np.append(firsts, len(rows)))
    profiles = profile_codes(world.profiles, users)
    kept = shown.select(["row", *_KEPT]).filter(times >= start)
    recent = new_recent(len(kept) if world.recent else 0)
    fields = fields_as_of(*logs, profiles, start, world.catalog, world.rules, recent)
    examples = pa.table([*kept.columns, *_transposed(fields)], schema=EXAMPLES)
    if len(recent):
        packed = pa.Array.from_buffers(RECENT.type, len(recent), [None, pa.py_buffer(recent)])
        examples = examples.append_column(RECENT, packed)
    return examples, fields


def _event_log(events: pa.Table | None, users: Longs) -> Log:
    """The events of `users`, by time and then in the order of their table."""
    if events is None:
        return Log(np.empty(0, EVENT), np.zeros(len(users) + 1, np.int64))
    rows = np.empty(len(events), EVENT)
    for name in EVENT.names or ():
        rows[name] = events[name].to_numpy()
    # Sorting values that carry their own place is several times quicker than a stable argsort.
    keys = rows["time"].astype(np.uint64) << np.uint64(32) | np.arange(len(rows), dtype=np.uint64)
    by_time = np.sort(keys).astype(np.uint32)
    # Group 0 takes the users who have no impressions.
    groups = 1 + find_all(build_index(users), events["user"].to_numpy())
    starts, order = group_rows(groups[by_time], 1 + len(users))
    return Log(rows.take(by_time[order]), starts[1:])


def _transposed(matrix: Ints) -> Ints:
    columns = np.empty(matrix.shape[::-1], np.int32)
    for at in range(0, len(matrix), _BLOCK_ROWS):
        columns[:, at : at + _BLOCK_ROWS] = matrix[at : at + _BLOCK_ROWS].T
    return columns


def field_matrix(examples: pa.Table | pa.RecordBatch, profiles: Profiles | None = None) -> Ints:
    """A row of FIELDS for each example. `profiles` replace those that it was made with."""
    columns: list[Records] = [np.asarray(examples[name]) for name in FIELD_COLUMNS]
    matrix = np.empty((len(examples), len(columns)), np.int32)
    for at in range(0, len(matrix), _BLOCK_ROWS):
        rows = slice(at, at + _BLOCK_ROWS)
        matrix[rows] = np.array([column[rows] for column in columns]).T
    if profiles:
        matrix[:, _PROFILE_COLUMNS] = profile_codes(profiles, examples["user"].to_numpy())
    return matrix


def write_examples(
    spark: SparkSession, dataset: Dataset, world: World, until: int, uri: str
) -> Examples:
    def write(bucket: int, rows: pa.Table, _: Ints) -> Batches:
        # A name for each attempt, so that a task which runs twice cannot spoil a file in use.
        file = f"{uri}/bucket-{bucket:05}-{secrets.token_hex(4)}.parquet"
        filesystem, path = locate(file)
        pq.write_table(rows, path, filesystem=filesystem, write_statistics=False)
        yield pa.record_batch({"bucket": [bucket], "file": [file], "rows": [len(rows)]})

    schema = "bucket long, file string, rows long"
    written = replayed(spark, dataset, world, (0, until), write, schema).collect()
    return Examples({row.bucket: row.file for row in written}, sum(row.rows for row in written))


@contextmanager
def examples_folder(settings: Settings) -> Iterator[str]:
    """A new folder that every executor can reach, removed when the block ends."""
    if not settings.data.work_dir:
        home_folder(settings.home_path, "work")
    uri = f"{absolute(settings.work_uri)}/examples/{secrets.token_hex(8)}"
    filesystem, path = locate(uri)
    with storage_errors(uri):
        filesystem.create_dir(path)
    try:
        yield uri
    finally:
        filesystem.delete_dir(path)
