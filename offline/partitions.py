"""Spark work over converted tables. Tasks read the Parquet parts with Arrow, and trade arrays."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyspark import RDD
from pyspark.sql import SparkSession

from freshrank.core.arrays import Longs, Records
from freshrank.stores.files import locate
from freshrank.stores.tables import Table

T = TypeVar("T")

_PARTS_PER_TASK = 8
_ROWS_PER_BUCKET = 2_000_000


def user_hashes(users: Longs) -> NDArray[np.uint64]:
    """Spreads user keys evenly over 64 bits, and never gives two users the same hash."""
    bits = (users.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    return np.asarray(bits * np.uint64(0xD6E8FEB86659FD93), np.uint64)


def _read(uri: str, columns: list[str]) -> pa.Table:
    filesystem, path = locate(uri)
    with pq.ParquetFile(path, filesystem=filesystem) as part:
        return part.read(columns, use_threads=False)


def _parts(spark: SparkSession, table: Table) -> "RDD[tuple[int, str]]":
    context = spark.sparkContext
    tasks = min(table.parts, max(context.defaultParallelism, table.parts // _PARTS_PER_TASK))
    return context.parallelize(list(enumerate(table.part_uris())), tasks)


def map_parts(
    spark: SparkSession, table: Table, columns: list[str], work: Callable[[pa.Table], T]
) -> "RDD[T]":
    """What `work` makes of each part, in the table's order."""
    return _parts(spark, table).map(lambda part: work(_read(part[1], columns)))


def _split(records: Records, buckets: int) -> Iterator[tuple[int, bytes]]:
    homes = (user_hashes(records["user"]) >> np.uint64(16)) % np.uint64(buckets)
    order = np.argsort(homes.astype(np.uint16), kind="stable")
    ends = np.cumsum(np.bincount(homes.astype(np.int64), minlength=buckets))
    for bucket, rows in enumerate(np.split(order, ends[:-1])):
        yield bucket, records.take(rows).tobytes()


def _join(pieces: Iterable[tuple[int, tuple[int, bytes]]], dtype: np.dtype) -> list[Records]:
    numbered = sorted((piece for _, piece in pieces), key=lambda piece: piece[0])
    return [np.frombuffer(bytearray().join(data for _, data in numbered), dtype)]


def by_user(
    spark: SparkSession,
    table: Table,
    columns: list[str],
    encode: Callable[[pa.Table], Records],
    dtype: np.dtype,
) -> "RDD[Records]":
    """One array a partition, which holds all the records of its users, in the table's order.

    `encode` turns a part into records of `dtype`, which has a `user` field.
    """
    cores = spark.sparkContext.defaultParallelism
    buckets = min(max(cores, table.rows // _ROWS_PER_BUCKET), 2**16)

    def scatter(part: tuple[int, str]) -> Iterator[tuple[int, tuple[int, bytes]]]:
        number, uri = part
        for bucket, data in _split(encode(_read(uri, columns)), buckets):
            yield bucket, (number, data)

    pieces = _parts(spark, table).flatMap(scatter)
    return pieces.partitionBy(buckets, int).mapPartitions(partial(_join, dtype=dtype))
