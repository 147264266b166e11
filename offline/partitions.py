"""Spark work over converted tables. Tasks read the Parquet parts with Arrow."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyspark import RDD
from pyspark.sql import SparkSession

from freshrank.core.arrays import Longs
from freshrank.stores.files import locate
from freshrank.stores.tables import Table

T = TypeVar("T")

_PARTS_PER_TASK = 32


def user_hashes(users: Longs) -> NDArray[np.uint64]:
    """Spreads user keys evenly over 64 bits, and never gives two users the same hash."""
    bits = (users.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(32)
    return np.asarray(bits * np.uint64(0xD6E8FEB86659FD93), np.uint64)


def in_share(users: Longs, share: float) -> NDArray[np.bool_]:
    """Marks a fair sample of the users, unrelated to the one that has the lowest `user_hashes`."""
    return np.asarray(user_hashes(~users) / 2.0**64 <= share)


def read_parquet(uri: str, columns: list[str] | None = None) -> pa.Table:
    filesystem, path = locate(uri)
    with pq.ParquetFile(path, filesystem=filesystem) as file:
        return file.read(columns, use_threads=False)


def map_parts(
    spark: SparkSession, table: Table, columns: list[str], work: Callable[[pa.Table], T]
) -> "RDD[T]":
    """What `work` makes of each part, in the table's order."""
    context = spark.sparkContext
    tasks = min(table.parts, max(context.defaultParallelism, table.parts // _PARTS_PER_TASK))
    parts = context.parallelize(table.part_uris(), tasks)
    return parts.map(lambda uri: work(read_parquet(uri, columns)))
