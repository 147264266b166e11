"""The users that an export ranks, in buckets on Spark, and their states."""

from collections.abc import Iterator
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame, SparkSession

from freshrank.core.arrays import Longs, Records
from freshrank.core.exposure import CLICKED, SHOWN
from freshrank.core.ids import NO_ID
from freshrank.core.lookup import build_index, find_all
from freshrank.core.ranking import Ranker
from freshrank.core.state import States, join_states
from freshrank.core.update import ACTION, FEEDBACK, Updater
from freshrank.offline.blocks import (
    BLOCKS,
    BUCKET_ROWS,
    Batches,
    bucket_count,
    scatter,
    to_blocks,
)
from freshrank.offline.users import group_in_time
from freshrank.schemas.settings import Settings
from freshrank.stores.redis_client import Client, connect, get_many, primaries
from freshrank.stores.redis_keys import Keys
from freshrank.stores.tables import Dataset

_COLUMNS = {
    "behaviors": ["time", "behavior", "category", "brand"],
    "impressions": ["time", "ad", "clicked"],
    "profiles": [],
}
_STORED = "stored"  # the kind of block that lists users whose state is in Redis
_USERS_AT_ONCE = 4096
_KEYS_AT_ONCE = 100_000


def from_logs(spark: SparkSession, dataset: Dataset) -> tuple[DataFrame, int]:
    """Blocks of every row that names a user, and the number of buckets."""
    tables = [
        table for table in (dataset.behaviors, dataset.impressions, dataset.profiles) if table
    ]
    rows = sum(table.rows for table in tables)
    count = max(bucket_count(rows, BUCKET_ROWS), _least_buckets(spark))
    blocks = [
        scatter(spark, table, ["user", "user_text", *_COLUMNS[table.kind]], _as_read, "user", count)
        for table in tables
    ]
    return reduce(DataFrame.union, blocks), count


def from_redis(spark: SparkSession, settings: Settings) -> tuple[DataFrame, int]:
    """Blocks of the users who have a state, and the number of buckets. A task scans a server."""
    with connect(settings) as client:
        sizes = [server.dbsize() for server in primaries(client)]
    count = max(bucket_count(sum(sizes), _KEYS_AT_ONCE), _least_buckets(spark))

    def scan(batches: Batches) -> Iterator[pa.RecordBatch]:
        with connect(settings) as client:
            servers = sorted(primaries(client), key=_address)
            for number in [each for batch in batches for each in batch["id"].to_pylist()]:
                names = servers[number].scan_iter(Keys(settings).pattern + "u:*", count=10_000)
                while found := [int(n.rpartition(b":")[2]) for n in islice(names, _KEYS_AT_ONCE)]:
                    rows = pa.table({"user": found, "user_text": pa.nulls(len(found), pa.string())})
                    yield from to_blocks(rows, "user", count, _STORED, number)

    return spark.range(0, len(sizes), 1, len(sizes)).mapInArrow(scan, BLOCKS), count


def users_of(
    kinds: dict[str, pa.Table], ranker: Ranker, client: Client | None, settings: Settings
) -> Iterator[tuple[pa.Table, States]]:
    """A bucket's users and their states, some at a time. With Redis, not the forgotten ones."""
    named = pa.concat_tables(rows.select(["user", "user_text"]) for rows in kinds.values())
    everyone = named.group_by("user", use_threads=False).aggregate([("user_text", "max")])
    everyone = everyone.rename_columns(["user", "user_text"]).sort_by("user")
    if _STORED in kinds:
        for at in range(0, len(everyone), _USERS_AT_ONCE):
            users = everyone[at : at + _USERS_AT_ONCE]
            names = Keys(settings).states(users["user"].to_numpy())
            yield users, join_states(get_many(client, names))
        return
    if client:
        everyone = everyone.filter(~_forgotten(everyone["user"].to_numpy(), client, settings))
    owners, actions = _actions(kinds)
    # Group 0 takes the forgotten.
    groups = 1 + find_all(build_index(everyone["user"].to_numpy()), owners)
    starts, order = group_in_time(groups, 1 + len(everyone), actions["time"])
    updater = Updater(ranker.model, ranker.rules)
    for at in range(0, len(everyone), _USERS_AT_ONCE):
        users = everyone[at : at + _USERS_AT_ONCE]
        own = starts[1 + at : 2 + at + len(users)]
        yield users, updater.update(join_states([None] * len(users)), actions, order, own, 1)[0]


def _as_read(rows: pa.Table, _: int) -> pa.Table:
    return rows


def _least_buckets(spark: SparkSession) -> int:
    return bucket_count(spark.sparkContext.defaultParallelism, 1)


def _address(server: Client) -> tuple[str, int]:
    options = server.get_connection_kwargs()
    return options.get("host", ""), options.get("port", 0)


def _forgotten(users: Longs, client: Client, settings: Settings) -> Records:
    keys = Keys(settings)
    shards, found = keys.shards_of(users), np.zeros(len(users), bool)
    for shard in np.unique(shards).tolist():
        erased = client.hmget(keys.erased(shard), users[shards == shard].tolist())
        found[shards == shard] = [offsets is not None for offsets in erased]
    return found


def _actions(kinds: dict[str, pa.Table]) -> tuple[Longs, Records]:
    """What the stream would have been sent, and whose each action is."""
    owners, actions = [np.empty(0, np.int64)], [np.empty(0, ACTION)]

    def add(rows: pa.Table, **fields: object) -> None:
        own = np.zeros(len(rows), ACTION)
        for name, values in (fields | {"time": rows["time"]}).items():
            own[name] = values
        owners.append(rows["user"].to_numpy())
        actions.append(own)

    if rows := kinds.get("behaviors"):
        add(rows, kind=rows["behavior"], category=rows["category"], brand=rows["brand"], id=NO_ID)
    if rows := kinds.get("impressions"):
        # Each impression is a request of its own, which its click names.
        rows = rows.append_column("request", pa.array(np.arange(len(rows))))
        for kind, own in ((SHOWN, rows), (CLICKED, rows.filter(pc.field("clicked")))):
            add(own, kind=FEEDBACK + kind, category=own["ad"], id=own["request"])
    return np.concatenate(owners), np.concatenate(actions)
