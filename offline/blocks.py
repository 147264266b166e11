"""Moves rows through Spark's shuffle as blocks of Arrow bytes, so the JVM handles no single row."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import RDD
from pyspark.sql import DataFrame, Row, SparkSession

from freshrank.core.arrays import Ints, Longs
from freshrank.core.lookup import group_rows
from freshrank.offline.partitions import read_parquet
from freshrank.stores.tables import Table
from freshrank.stores.tables.store import PART_ROWS

BLOCKS = "bucket int, kind string, origin int, rows binary"
BUCKET_ROWS = 1 << 21
# Each task makes a block for every bucket, so with many buckets it reads more, to keep them few.
_BUCKETS_PER_PART, _LEAST_PARTS, _MOST_PARTS = 64, 4, 16
# Compressed here, a block is small in each of the copies that the way through the JVM makes.
_PACKED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ON_THIS_THREAD = pa.ipc.IpcReadOptions(use_threads=False)

Batches = Iterable[pa.RecordBatch]
Kinds = dict[str, pa.Table]  # a bucket's rows, by the kind of their table


def bucket_count(rows: int, size: int) -> int:
    """A power of two, so that a bucket of a smaller count is a union of those of a larger."""
    return 1 << (max(rows - 1, 0) // size).bit_length()


def bucket_of(keys: Longs, count: int) -> Ints:
    spread = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(40)
    return (spread & np.uint64(count - 1)).astype(np.int32)


def before(rows: pa.Table, until: int) -> pa.Table:
    early = pc.less(rows["time"], until)
    return rows if pc.all(early).as_py() else rows.filter(early)


def to_blocks(rows: pa.Table, key: str, count: int, kind: str, origin: int) -> Batches:
    """Splits rows by the bucket of a key. `origin` orders the blocks that meet in one bucket."""
    if not len(rows):
        return
    starts, order = group_rows(bucket_of(rows[key].to_numpy(), count), count)
    rows = rows.take(order) if count > 1 else rows
    buckets, blocks = np.flatnonzero(np.diff(starts)).astype(np.int32), []
    for bucket in buckets:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema, options=_PACKED) as stream:
            stream.write_table(rows[starts[bucket] : starts[bucket + 1]])
        blocks.append(sink.getvalue().to_pybytes())
    kinds, origins = [kind] * len(blocks), np.full(len(blocks), origin, np.int32)
    yield pa.record_batch({"bucket": buckets, "kind": kinds, "origin": origins, "rows": blocks})


def _from_blocks(blocks: Iterable[Row]) -> Kinds:
    """A bucket's rows, in an order that the cluster has no say in."""
    kinds: dict[str, list[pa.Table]] = {}
    for block in sorted(blocks, key=itemgetter("kind", "origin")):
        rows = pa.ipc.open_stream(block.rows, options=_ON_THIS_THREAD).read_all()
        kinds.setdefault(block.kind, []).append(rows)
    return {kind: pa.concat_tables(tables) for kind, tables in kinds.items()}


def scatter(
    spark: SparkSession,
    table: Table,
    columns: list[str],
    choose: Callable[[pa.Table, int], pa.Table],
    key: str,
    count: int,
) -> DataFrame:
    """Blocks of `choose(rows, number of the first row)`, from tasks that each read a few parts."""
    uris, kind = table.part_uris(), table.kind
    step = min(max(count // _BUCKETS_PER_PART, _LEAST_PARTS), _MOST_PARTS)

    def read(batches: Batches) -> Iterator[pa.RecordBatch]:
        for first in [part for batch in batches for part in batch["id"].to_pylist()]:
            parts = [read_parquet(uri, columns) for uri in uris[first : first + step]]
            rows = choose(pa.concat_tables(parts), first * PART_ROWS)
            yield from to_blocks(rows, key, count, kind, first)

    return spark.range(0, len(uris), step, -(-len(uris) // step)).mapInArrow(read, BLOCKS)


def gather(
    blocks: DataFrame, count: int, work: Callable[[int, Kinds], Batches], schema: Any
) -> DataFrame:
    """Runs `work` on each bucket that has rows, in a partition of its own."""

    def run(batches: Batches) -> Iterator[pa.RecordBatch]:
        if found := [Row(**row) for batch in batches for row in batch.to_pylist()]:
            yield from work(found[0].bucket, _from_blocks(found))

    return blocks.repartitionById(count, "bucket").mapInArrow(run, schema)


def gathered(blocks: DataFrame, count: int) -> "RDD[Kinds]":
    """As `gather`, for work whose results are not rows. The blocks are made at once."""

    def run(rows: Iterable[Row]) -> Iterator[Kinds]:
        if kinds := _from_blocks(rows):
            yield kinds

    return blocks.repartitionById(count, "bucket").rdd.mapPartitions(run)
