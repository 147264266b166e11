"""What recall is compared with. Each sees a user's whole history, not the bounded state."""

import numpy as np
from implicit.cpu.topk import topk
from pyspark import RDD
from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs
from freshrank.core.fold import COUNT_CAP
from freshrank.core.lookup import ABSENT, Index, find_all
from freshrank.core.rules import Rules
from freshrank.offline.catalog import AXES
from freshrank.offline.recall.histories import Histories
from freshrank.offline.recall.scores import Block, numbered_frame, ranked_rows
from freshrank.offline.recall.sources.als import collect_factors, fit_on_spark
from freshrank.offline.recall.weighing import TOP, Lists, top_lists
from freshrank.schemas.settings import Settings


def reference_scores(
    histories: Histories, axis: int, index: Index, until: int, rules: Rules
) -> csr_matrix:
    """By user and row, from the events strictly before `until`."""
    events, owners = histories.events, histories.owners
    rows = find_all(index, events[AXES[axis]])
    counted = (events["time"] < until) & (rows > 0)  # row 0 is "none"
    scores = csr_matrix((len(histories.users), len(index.keys)))
    for behavior, weight in enumerate(rules.weights):
        chosen = counted & (events["behavior"] == behavior)
        counts = csr_matrix((np.ones(chosen.sum()), (owners[chosen], rows[chosen])), scores.shape)
        scores += float(weight) * counts.minimum(COUNT_CAP)
    # Rounded, so that equal scores tie whatever they are made of.
    scores.data = scores.data.round(5)
    return scores.astype(np.float32)


def _padded(lists: Longs) -> Longs:
    return np.pad(lists, ((0, 0), (0, TOP - lists.shape[1])), constant_values=ABSENT)


def popular(held: csr_matrix, holders: Floats) -> Lists:
    best = ranked_rows(holders)
    new = np.full((held.shape[0], TOP), ABSENT)
    for user, own in enumerate(np.split(held.indices, held.indptr[1:-1])):
        rows = np.setdiff1d(best[: TOP + len(own)], own, assume_unique=True)[:TOP]
        new[user, : len(rows)] = rows
    return Lists(_padded(np.tile(best[:TOP], (len(new), 1))), new)


def best_rows(
    users: Floats, rows: Longs, keys: Floats, unwanted: csr_matrix | None = None
) -> Longs:
    """By dot product. `keys` are the vectors of `rows`."""
    filtered = None if unwanted is None else unwanted[:, rows]
    count = min(TOP, len(rows))
    places, scores = topk(keys, users, count, filter_query_items=filtered, num_threads=1)
    # The library gives what it filters the least float.
    return _padded(np.where(scores > np.finfo(np.float32).min, rows[places], ABSENT))


def factor_lists(users: Floats, rows: Longs, keys: Floats, held: csr_matrix) -> Lists:
    return Lists(best_rows(users, rows, keys), best_rows(users, rows, keys, held))


def reference_lists(scores: csr_matrix, holders: Floats) -> Longs:
    """A user with fewer than ten keys has the rest filled from the most popular."""
    users, best = scores.shape[0], ranked_rows(holders)[:TOP]
    filler = csr_matrix((np.full(len(best), 1e-9), (0 * best, best)), (1, len(holders)))
    cells = scores.maximum(filler[np.zeros(users, int)]).tocoo()
    return top_lists(users, cells.row, cells.col, cells.data, holders)


def textbook_lists(
    spark: SparkSession, blocks: "RDD[Block]", numbers: Longs, held: csr_matrix, settings: Settings
) -> Lists:
    """Spark ML's explicit ALS with its defaults, for the users that have those `user_numbers`."""
    estimator = ALS().setNumBlocks(max(2, blocks.getNumPartitions()))
    with fit_on_spark(spark, estimator, numbered_frame(spark, blocks), settings) as model:
        rows, items = collect_factors(model.itemFactors, model.rank)
        wanted = spark.createDataFrame([(number,) for number in numbers.tolist()], "id int")
        found, users = collect_factors(model.userFactors.join(wanted, "id"), model.rank)
    by_row, by_number = np.argsort(rows), np.argsort(found)
    users = users[by_number[np.searchsorted(found[by_number], numbers)]]
    return factor_lists(users, rows[by_row], items[by_row], held)
