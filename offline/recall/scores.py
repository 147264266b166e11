"""The users-by-keys scores that collaborative sources learn from."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pyspark import RDD
from pyspark.sql import DataFrame, SparkSession
from scipy.sparse import csr_matrix, vstack

from freshrank.core.arrays import Floats, Ints, Longs
from freshrank.offline.partitions import in_share

_ROWS_PER_LIST = 100_000


class Block(NamedTuple):
    """The scores of one partition's users."""

    users: Longs
    matrix: csr_matrix  # by user, and by row of the axis

    def join(self, *others: "Block") -> "Block":
        """In the order of the users' keys, so that it is the same however they were split."""
        blocks = (self, *others)
        users = np.concatenate([block.users for block in blocks])
        order = np.argsort(users)
        return Block(users[order], vstack([block.matrix for block in blocks], "csr")[order])

    def sample(self, share: float) -> "Block":
        chosen = in_share(self.users, share)
        return Block(self.users[chosen], self.matrix[chosen])


class Sequences(NamedTuple):
    """Sequence i is `rows[starts[i]:starts[i + 1]]`."""

    rows: Ints
    starts: Longs


@dataclass(frozen=True)
class Scores:
    """One axis's reference scores at one moment, in units of the least weighty behaviour."""

    spark: SparkSession
    blocks: "RDD[Block]"
    holders: Floats  # by row: how many users have a score for it
    matrix: Callable[[], csr_matrix]  # brings the scores to this machine: if many, of a sample
    sequences: Callable[[], Sequences]  # and the keys that users visited, in order; see visits.py

    @property
    def pairs(self) -> int:
        return int(self.holders.sum(dtype=np.float64))


def ranked_rows(totals: Floats) -> Longs:
    """The rows whose total is above 0, greatest first."""
    return np.argsort(-totals, kind="stable")[: np.count_nonzero(totals)]


def user_numbers(places: Longs, partition: int, partitions: int) -> Longs:
    """Spark ML needs ids of 32 bits, so users go by their places in their partitions."""
    return places * partitions + partition


def numbered_frame(spark: SparkSession, blocks: "RDD[Block]") -> DataFrame:
    """The scores as columns `user`, `row` and `score`."""
    partitions = blocks.getNumPartitions()

    def lists(number: int, own: Iterable[Block]) -> Iterator[tuple[list[float], ...]]:
        for block in own:
            cells = block.matrix.tocoo()
            columns = (user_numbers(cells.row, number, partitions), cells.col, cells.data)
            for at in range(0, cells.nnz, _ROWS_PER_LIST):
                yield tuple(column[at : at + _ROWS_PER_LIST].tolist() for column in columns)

    schema = "user array<int>, row array<int>, score array<float>"
    frame = spark.createDataFrame(blocks.mapPartitionsWithIndex(lists), schema, verifySchema=False)
    return frame.selectExpr("inline(arrays_zip(user, row, score))")
