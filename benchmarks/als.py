"""ALS and then every user's top ten: our local engine against Spark ML, on the same scores."""

import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from implicit.cpu.topk import topk
from pyspark.sql import DataFrame, SparkSession
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.result import Result
from freshrank.cli.stack import with_spark
from freshrank.core.arrays import Floats
from freshrank.core.ids import NO_ID
from freshrank.core.lookup import build_index
from freshrank.core.rules import rules_from
from freshrank.offline.recall.baselines import reference_scores
from freshrank.offline.recall.histories import arrange, encode_events
from freshrank.offline.recall.sources import als
from freshrank.offline.recall.weighing import TOP, hits_in
from freshrank.producers.simulator import simulate
from freshrank.schemas.settings import Settings
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import ingest

_USERS, _EVENTS_PER_USER = 40_000, 150


def _scores(settings: Settings, users: int) -> csr_matrix:
    folder = str(settings.home_path / "data")
    simulate(folder, users=users, events_per_user=_EVENTS_PER_USER, format="parquet")
    log, rules = ingest(folder, settings).behaviors, rules_from(settings)
    assert log
    histories = arrange(encode_events(log.read()))
    index = build_index(np.union1d([NO_ID], histories.events["category"]))
    return reference_scores(histories, 0, index, 2**32, rules) / rules.unit


class _Fit(NamedTuple):
    seconds: float  # for the factors and everyone's top ten
    users: Floats
    keys: Floats


def _ours(matrix: csr_matrix, settings: Settings) -> _Fit:
    started = time.perf_counter()
    with threadpool_limits(1, "blas"):
        model = als.fit_locally(matrix.astype(np.float32), settings.recall.als, seed=0)
        model.recommend(np.arange(matrix.shape[0]), None, TOP, filter_already_liked_items=False)
    return _Fit(time.perf_counter() - started, model.user_factors, model.item_factors)


def _spark_ml(
    spark: SparkSession, frame: DataFrame, matrix: csr_matrix, settings: Settings
) -> _Fit:
    per_key = matrix.nnz / np.count_nonzero(matrix.getnnz(axis=0))
    estimator, ratings = als.spark_problem(frame, settings.recall.als, matrix.nnz, per_key)
    started = time.perf_counter()
    with als.fit_on_spark(spark, estimator, ratings, settings) as model:
        model.recommendForAllUsers(TOP).toArrow()
        seconds = time.perf_counter() - started
        users, keys = (np.zeros((size, model.rank), np.float32) for size in matrix.shape)
        for factors, learnt in ((users, model.userFactors), (keys, model.itemFactors)):
            ids, vectors = als.collect_factors(learnt, model.rank)
            factors[ids] = vectors
    return _Fit(seconds, users, keys)


def _held_out_recall(fit: _Fit, matrix: csr_matrix, held_out: csr_matrix) -> float:
    lists, _ = topk(fit.keys, fit.users, TOP, filter_query_items=matrix)
    return float(hits_in(lists, held_out).sum() / held_out.count_nonzero())


def run(users: int = _USERS) -> list[Result]:
    with tempfile.TemporaryDirectory() as home:
        settings = with_spark(Settings(home=home))
        scores = _scores(settings, users)
        # A tenth of the pairs is held out, to compare what the two learn.
        matrix, held_out = scores.copy(), scores.copy()
        hidden = np.random.default_rng(0).random(scores.nnz) < 0.1
        matrix.data[hidden], held_out.data[~hidden] = 0, 0
        matrix.eliminate_zeros()
        cells, file = matrix.tocoo(), Path(home) / "scores.parquet"
        pq.write_table(pa.table({"user": cells.row, "row": cells.col, "score": cells.data}), file)
        ours = _ours(matrix, settings)
        with spark_session(settings, "bench-als") as spark:
            cores = spark.sparkContext.defaultParallelism
            frame = spark.read.parquet(str(file)).repartition(cores).cache()
            frame.count()
            _spark_ml(spark, frame.where("user < 500"), matrix, settings)  # warms up the JVM
            theirs = _spark_ml(spark, frame, matrix, settings)
    note = f"simulated: {users:,} users, {matrix.nnz:,} pairs; against Spark ML"
    found = [_held_out_recall(fit, matrix, held_out) for fit in (ours, theirs)]
    return [
        Result("als", users / ours.seconds, "users/s", users / theirs.seconds, note),
        Result("als-recall", found[0], "held-out recall@10", found[1], note),
    ]
