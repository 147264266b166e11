"""Tests a model's order of categories and brands on a later period, beside the baselines."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs
from pyspark import StorageLevel
from pyspark.sql import SparkSession
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Longs, Records
from freshrank.core.intervals import estimate, leave_one_out
from freshrank.core.lookup import ABSENT, Index, build_index
from freshrank.core.model import Model
from freshrank.core.rules import Rules, rules_from
from freshrank.offline.catalog import AXES
from freshrank.offline.partitions import user_hashes
from freshrank.offline.recall import baselines
from freshrank.offline.recall.histories import Histories, arrange, fold_histories, read_histories
from freshrank.offline.recall.learning import SAMPLE_USERS
from freshrank.offline.recall.next_event import EVENTS, FROZEN, LIVE, count_hits
from freshrank.offline.recall.scores import Block, user_numbers
from freshrank.offline.recall.snapshots import touches
from freshrank.offline.recall.weighing import TOP, hits_in, weigh_all
from freshrank.offline.survey import survey
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset

_GAINS = 1 / np.log2(2 + np.arange(TOP))


class _Sample(NamedTuple):
    events: Records
    numbers: dict[int, int]  # by user: their number in Spark ML
    holders: list[Longs]  # by axis and row, of all users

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
            Block(users, baselines.reference_scores(histories, axis, index, split, rules))
            for axis, index in enumerate(indexes)
        ]
        numbers = user_numbers(np.flatnonzero(sampled), partition, partitions)
        by_user = dict(zip(users[sampled].tolist(), numbers.tolist(), strict=True))
        holders = [block.matrix.getnnz(axis=0) for block in blocks]
        yield blocks, _Sample(histories.events[sampled[histories.owners]], by_user, holders)


def _mean(by_user: Records, least: float = 0) -> dict[str, float | None] | None:
    if not len(by_user):
        return None
    sums = leave_one_out(np.column_stack([by_user, np.ones(len(by_user))]))
    with np.errstate(invalid="ignore"):
        return structs.asdict(estimate(sums[:, 0] / sums[:, 1], least, 1))


def list_metrics(lists: Longs, held: csr_matrix, touched: csr_matrix, keys: int) -> dict[str, Any]:
    """`lists` are the users' top rows, `held` their past and `touched` their test period."""
    hits, wanted = hits_in(lists, touched), touched.getnnz(axis=1)
    new = touched > touched.multiply(held > 0)
    new_wanted = new.getnnz(axis=1)
    return {
        "recall": _mean(hits.sum(axis=1) / wanted),
        "precision": _mean(hits.mean(axis=1)),
        "ndcg": _mean(hits @ _GAINS / _GAINS.cumsum()[np.minimum(wanted, TOP) - 1]),
        "new_recall": _mean(
            hits_in(lists, new).sum(axis=1)[new_wanted > 0] / new_wanted[new_wanted > 0]
        ),
        "coverage": len(np.unique(lists[lists != ABSENT])) / keys,
    }


def _next_event(counts: Longs) -> dict[str, Any]:
    live, frozen = (counts[:, kind] / counts[:, EVENTS] for kind in (LIVE, FROZEN))
    return {
        "users": len(counts),
        "events": int(counts[:, EVENTS].sum()),
        "live": _mean(live),
        "frozen": _mean(frozen),
        "gain": _mean(live - frozen, least=-1),
    }


def evaluate_recall(
    spark: SparkSession,
    dataset: Dataset,
    model: Model,
    settings: Settings,
    split: int,
    horizon: int,
) -> dict[str, dict[str, Any]]:
    """By axis, over users with events both before `split` and in the `horizon` seconds from it.

    The model must have been built until `split`. Many users are sampled.
    """
    log = dataset.behaviors
    if not log or not (before := survey(spark, log, split)).users:
        return {}
    indexes, rules = [axis.lookup for axis in model.catalog.axes], rules_from(settings)
    everyone = read_histories(spark, log, split + horizon)
    score = partial(
        _score_partition,
        partitions=everyone.getNumPartitions(),
        indexes=indexes,
        split=split,
        sample_limit=before.sample_limit(SAMPLE_USERS),
        rules=rules,
    )
    scored = everyone.mapPartitionsWithIndex(score).persist(StorageLevel.DISK_ONLY)
    sample = scored.values().treeReduce(_Sample.join)
    histories = arrange(sample.events[np.argsort(sample.events["user"], kind="stable")])
    all_users = np.ones(len(histories.users), bool)
    states, results = fold_histories(histories, [split], all_users, rules)[0].states, {}
    for axis, (index, taste) in enumerate(zip(indexes, model.tastes, strict=True)):
        # Keys that first appear in the test period get rows too, and count as misses.
        wider = build_index(np.concatenate([index.keys, np.unique(histories.events[AXES[axis]])]))
        held = baselines.reference_scores(histories, axis, wider, split, rules)
        touched = touches(histories, axis, wider, split, split + horizon)
        users = np.flatnonzero(held.getnnz(axis=1) * touched.getnnz(axis=1))
        if not len(users):
            continue
        held, touched, holders = held[users], touched[users], sample.holders[axis].astype("f4")
        numbers = np.array([sample.numbers[user] for user in histories.users[users].tolist()])
        blocks = scored.map(lambda pair, axis=axis: pair[0][axis])  # type: ignore[misc]
        lists = {
            "ours": weigh_all(states, users, axis, index, taste, rules).lists(taste),
            "textbook": baselines.textbook_lists(spark, blocks, numbers, settings),
            "popular": baselines.popular_lists(len(users), holders),
            "reference": baselines.reference_lists(held[:, : len(holders)], holders),
        }
        keys = int(np.count_nonzero(holders))
        results[AXES[axis]] = {
            "users": len(users),
            "k": TOP,
            "methods": {
                name: list_metrics(top, held, touched, keys) for name, top in lists.items()
            },
            "next_event": _next_event(
                count_hits(histories, split, axis, index, taste, rules)[users]
            ),
        }
    scored.unpersist()
    return results
