"""A sample of users with their whole past and their test period, and how lists score on it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from pyspark import RDD, StorageLevel
from pyspark.sql import SparkSession
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs, Records
from freshrank.core.intervals import estimate, leave_one_out
from freshrank.core.lookup import ABSENT, Index, build_index
from freshrank.core.rules import Rules
from freshrank.core.state import States
from freshrank.core.taste import Taste
from freshrank.offline.catalog import AXES
from freshrank.offline.partitions import user_hashes
from freshrank.offline.recall.baselines import reference_scores
from freshrank.offline.recall.histories import Histories, arrange, fold_histories, read_histories
from freshrank.offline.recall.scores import Block, user_numbers
from freshrank.offline.recall.snapshots import touches
from freshrank.offline.recall.weighing import TOP, Lists, hits_in, weigh_all
from freshrank.offline.users import by_user
from freshrank.stores.tables import Table

_GAINS = 1 / np.log2(2 + np.arange(TOP))


class Holdout(NamedTuple):
    """One axis and one period, for the sampled users who have events on both sides."""

    users: Longs  # places in the panel's histories
    held: csr_matrix  # by those users: the reference scores of their whole past
    touched: csr_matrix  # and 1 for what they touch in the period

    @property
    def new(self) -> csr_matrix:
        return self.touched > self.touched.multiply(self.held > 0)

    def new_recalls(self, lists: Lists) -> Records:
        """Of each user who touches a key for the first time."""
        new = self.new
        wanted = new.getnnz(axis=1)
        return np.asarray(hits_in(lists.new, new).sum(axis=1)[wanted > 0] / wanted[wanted > 0])

    def metrics(self, lists: Lists, keys: int) -> dict[str, Any]:
        hits, wanted = hits_in(lists.top, self.touched), self.touched.getnnz(axis=1)
        return {
            "recall": mean(hits.sum(axis=1) / wanted),
            "precision": mean(hits.mean(axis=1)),
            "ndcg": mean(hits @ _GAINS / _GAINS.cumsum()[np.minimum(wanted, TOP) - 1]),
            "new_recall": mean(self.new_recalls(lists)),
            "coverage": len(np.unique(lists.top[lists.top != ABSENT])) / keys,
        }


def ratio(
    tops: Records, bottoms: Records, least: float = 0, most: float = np.inf
) -> dict[str, float | None] | None:
    """Of two sums over users, with its interval."""
    if not len(tops):
        return None
    sums = leave_one_out(np.column_stack([tops, bottoms]))
    with np.errstate(invalid="ignore", divide="ignore"):
        return structs.asdict(estimate(sums[:, 0] / sums[:, 1], least, most))


def mean(by_user: Records, least: float = 0) -> dict[str, float | None] | None:
    return ratio(by_user, np.ones(len(by_user)), least, 1)


class Panel(NamedTuple):
    """The log up to the end of the test. Scores, totals and states are as of the split."""

    everyone: "RDD[Histories]"
    scores: "RDD[list[Block]]"  # by axis
    holders: list[Floats]  # by axis and row, of all users
    histories: Histories  # of the sample, as are the rest
    numbers: Longs  # in Spark ML
    states: States
    indexes: list[Index]
    rules: Rules

    def holdout(self, axis: int, start: int, end: int) -> Holdout:
        # Keys that the catalog lacks get rows too, and count as misses.
        seen = np.unique(self.histories.events[AXES[axis]])
        wider = build_index(np.concatenate([self.indexes[axis].keys, seen]))
        held = reference_scores(self.histories, axis, wider, start, self.rules)
        touched = touches(self.histories, axis, wider, start, end)
        users = np.flatnonzero(held.getnnz(axis=1) * touched.getnnz(axis=1))
        return Holdout(users, held[users], touched[users])

    def served(self, axis: int, taste: Taste, test: Holdout) -> Lists:
        weighed = weigh_all(self.states, test.users, axis, self.indexes[axis], taste, self.rules)
        return Lists(weighed.lists(taste), weighed.without(test.held).lists(taste))


class _Sample(NamedTuple):
    events: Records
    numbers: dict[int, int]  # by user
    holders: list[Longs]

    def join(self, other: "_Sample") -> "_Sample":
        holders = [ours + theirs for ours, theirs in zip(self.holders, other.holders, strict=True)]
        events = np.concatenate([self.events, other.events])
        return _Sample(events, self.numbers | other.numbers, holders)


def _score_partition(
    partition: int,
    own: Iterable[Histories],
    partitions: int,
    indexes: list[Index],
    split: int,
    sample_limit: np.uint64,
    rules: Rules,
) -> Iterator[tuple[list[Block], _Sample]]:
    for histories in own:
        users, sampled = histories.users, user_hashes(histories.users) <= sample_limit
        blocks = [
            Block(users, reference_scores(histories, axis, index, split, rules))
            for axis, index in enumerate(indexes)
        ]
        numbers = user_numbers(np.flatnonzero(sampled), partition, partitions)
        by_user = dict(zip(users[sampled].tolist(), numbers.tolist(), strict=True))
        holders = [block.matrix.getnnz(axis=0) for block in blocks]
        yield blocks, _Sample(histories.only(sampled).events, by_user, holders)


@contextmanager
def open_panel(
    spark: SparkSession,
    log: Table,
    indexes: list[Index],
    period: tuple[int, int],
    sample_limit: np.uint64,
    rules: Rules,
) -> Iterator[Panel]:
    split, end = period
    with by_user(spark, log, None, end) as users:
        everyone = read_histories(users, end)
        score = partial(
            _score_partition,
            partitions=everyone.getNumPartitions(),
            indexes=indexes,
            split=split,
            sample_limit=sample_limit,
            rules=rules,
        )
        scored = everyone.mapPartitionsWithIndex(score).persist(StorageLevel.DISK_ONLY)
        try:
            sample = scored.values().treeReduce(_Sample.join)
            histories = arrange(sample.events[np.argsort(sample.events["user"], kind="stable")])
            numbers = np.array([sample.numbers[user] for user in histories.users.tolist()])
            [(states, _)] = fold_histories(histories, [split], np.ones(len(numbers), bool), rules)
            holders = [each.astype(np.float32) for each in sample.holders]
            yield Panel(
                everyone, scored.keys(), holders, histories, numbers, states, indexes, rules
            )
        finally:
            scored.unpersist()
