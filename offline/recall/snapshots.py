"""What Spark makes of the log at each cut: scores, totals by key, and a sample of users."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs, Records
from freshrank.core.ids import NO_ID
from freshrank.core.lookup import Index, find_all
from freshrank.core.rules import Rules
from freshrank.core.state import States, join_states, split_states
from freshrank.offline.catalog import AXES
from freshrank.offline.partitions import user_hashes
from freshrank.offline.recall.histories import Histories, fold_histories, read_histories
from freshrank.offline.recall.periods import Periods
from freshrank.offline.recall.scores import Block, Scores
from freshrank.offline.recall.visits import sequences_before, visits
from freshrank.offline.users import ByUser

# Trends add up in whole numbers, which gives the same total in any order.
_TREND_UNIT = 1 << 16
# Of more scores than this on an axis, the driver takes a sample of users who have about this many.
_MOST_PAIRS = 4_000_000


class Snapshot(NamedTuple):
    """One axis at one cut."""

    scores: Scores
    trend: Floats  # by row: its users, each halved for every period since they last came
    users: Longs  # the sample, in order
    states: States
    held: csr_matrix  # by sampled user: their scores
    touched: csr_matrix  # by sampled user: the rows that they touch in the following period

    @property
    def returning(self) -> Longs:
        """The places of the sampled users who have events on both sides of the cut."""
        return np.flatnonzero(self.held.getnnz(axis=1) * self.touched.getnnz(axis=1))


class _Summary(NamedTuple):
    totals: csr_matrix  # holders and trend, by row. A bucket names few of a large axis's keys
    states: dict[int, bytes]
    held: Block
    touched: Block


def touches(histories: Histories, axis: int, index: Index, start: int, end: int) -> csr_matrix:
    """By user and row, 1 if they have an event on it from `start` to just before `end`."""
    times, keys = histories.events["time"], histories.events[AXES[axis]]
    within = np.flatnonzero((times >= start) & (times < end) & (keys != NO_ID))
    cells = (np.searchsorted(histories.starts, within, "right") - 1, find_all(index, keys[within]))
    shape = (len(histories.users), len(index.keys))
    return csr_matrix((np.ones(len(within), np.float32), cells), shape).sign()


def _snap(
    histories: Histories,
    indexes: list[Index],
    periods: Periods,
    sample_limit: np.uint64,
    rules: Rules,
) -> dict[tuple[int, int], tuple[Block, _Summary]]:
    users, found = histories.users, {}
    sampled = user_hashes(users) <= sample_limit
    sample = histories.only(sampled)
    for cut, folded in enumerate(fold_histories(histories, periods.cuts, sampled, rules)):
        values, start = split_states(folded.states), periods.cuts[cut]
        states = {int(users[i]): bytes(values[i]) for i in np.flatnonzero(sampled)}
        for axis, (index, holdings) in enumerate(zip(indexes, folded.holdings, strict=True)):
            rows, size = find_all(index, holdings["key"]), len(index.keys)
            cells = (holdings["score"] / np.float32(rules.unit), (holdings["user"], rows))
            scores = csr_matrix(cells, (len(users), size))
            ages = np.maximum(min(start, periods.end) - holdings["time"].astype(np.int64), 0)
            trend = np.bincount(rows, np.round(_TREND_UNIT * 0.5 ** (ages / periods.length)), size)
            touched = touches(sample, axis, index, start, start + periods.length)
            samples = [Block(sample.users, matrix) for matrix in (scores[sampled], touched)]
            totals = csr_matrix(np.stack([np.bincount(rows, minlength=size), trend]))
            found[cut, axis] = Block(users, scores), _Summary(totals, states, *samples)
    return found


_Summaries = dict[tuple[int, int], _Summary]


def _merge(lefts: _Summaries, rights: _Summaries) -> _Summaries:
    return {
        key: _Summary(
            left.totals + right.totals,
            left.states | right.states,
            left.held.join(right.held),
            left.touched.join(right.touched),
        )
        for (key, left), right in zip(lefts.items(), rights.values(), strict=True)
    }


@contextmanager
def take_snapshots(
    spark: SparkSession,
    log: ByUser,
    indexes: list[Index],
    periods: Periods,
    sample_limit: np.uint64,
    rules: Rules,
) -> Iterator[list[list[Snapshot]]]:
    """By axis and cut. The scores stay on the executors until a source asks for a matrix."""
    shared, everyone = spark.sparkContext.broadcast(indexes), read_histories(log, periods.limit)
    taken = everyone.map(lambda own: _snap(own, shared.value, periods, sample_limit, rules))
    taken.persist(StorageLevel.DISK_ONLY)
    try:
        yield _snapshots(spark, everyone, taken, indexes, periods, log.events)
    finally:
        taken.unpersist()
        shared.destroy()


def _snapshots(
    spark: SparkSession,
    everyone: "RDD[Histories]",
    taken: "RDD[dict[tuple[int, int], tuple[Block, _Summary]]]",
    indexes: list[Index],
    periods: Periods,
    log_rows: int,
) -> list[list[Snapshot]]:
    # What follows is little work for each bucket, less than a task of its own would cost.
    grouped = taken.coalesce(spark.sparkContext.defaultParallelism)
    merged = grouped.map(lambda own: {key: pair[1] for key, pair in own.items()}).treeReduce(_merge)
    cuts = range(len(periods.cuts))

    @lru_cache(1)  # the axes are learnt one after the other
    def fetch_visits(axis: int) -> list[Records]:
        find = partial(visits, axis=axis, index=indexes[axis], log_rows=log_rows)
        return everyone.map(find).collect()

    @lru_cache(1)
    def fetch(axis: int) -> list[list[Block]]:
        share = _MOST_PAIRS / max(merged[cuts[-1], axis].totals[0].sum(), 1)
        return grouped.map(lambda own: [own[cut, axis][0].sample(share) for cut in cuts]).collect()

    def snapshot(cut: int, axis: int) -> Snapshot:
        summary = merged[cut, axis]
        holders, trend = summary.totals.toarray()
        scores = Scores(
            spark,
            taken.map(lambda own: own[cut, axis][0]),
            holders.astype(np.float32),
            lambda: Block.join(*(blocks[cut] for blocks in fetch(axis))).matrix,
            lambda: sequences_before(fetch_visits(axis), periods.cuts[cut]),
        )
        held, trend = summary.held.join(), (trend / _TREND_UNIT).astype(np.float32)
        states = join_states([summary.states[user] for user in held.users.tolist()])
        touched = summary.touched.join().matrix
        return Snapshot(scores, trend, held.users, states, held.matrix, touched)

    return [[snapshot(cut, axis) for cut in cuts] for axis in range(len(indexes))]
