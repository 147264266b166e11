"""ALS and then every user's top ten: our local engine against Spark ML, on the same scores."""

import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.result import Result
from freshrank.cli.stack import with_spark
from freshrank.core.arrays import Longs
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
    histories = arrange(encode_events(log.read(), limit=2**32))
    index = build_index(np.union1d([NO_ID], histories.events["category"]))
    return reference_scores(histories, 0, index, 2**32, rules) / rules.unit


def _ours(matrix: csr_matrix, settings: Settings) -> Longs:
    with threadpool_limits(1, "blas"):
        model = als.fit_locally(matrix.astype(np.float32), settings.recall.als, seed=0)
        users = np.arange(matrix.shape[0])
        lists: Longs = model.recommend(users, None, TOP, filter_already_liked_items=False)[0]
    return lists


def _spark_ml(
    spark: SparkSession, frame: DataFrame, matrix: csr_matrix, settings: Settings
) -> Longs:
    per_key = matrix.nnz / np.count_nonzero(matrix.getnnz(axis=0))
    estimator, ratings = als.spark_problem(frame, settings.recall.als, matrix.nnz, per_key)
    with als.fit_on_spark(spark, estimator, ratings, settings) as model:
        found = model.recommendForAllUsers(TOP).select("user", "recommendations.row").toArrow()
    lists = np.full((matrix.shape[0], TOP), -1)
    rows = found["row"].combine_chunks().flatten().to_numpy()
    lists[found["user"].to_numpy()] = rows.reshape(-1, TOP)
    return lists


def run(users: int = _USERS) -> list[Result]:
    with tempfile.TemporaryDirectory() as home:
        settings = with_spark(Settings(home=home))
        scores = _scores(settings, users)
        # A tenth of the pairs is held out, to show that both learn equally well.
        matrix, held_out = scores.copy(), scores.copy()
        hidden = np.random.default_rng(0).random(scores.nnz) < 0.1
        matrix.data[hidden], held_out.data[~hidden] = 0, 0
        matrix.eliminate_zeros()
        cells, file = matrix.tocoo(), Path(home) / "scores.parquet"
        pq.write_table(pa.table({"user": cells.row, "row": cells.col, "score": cells.data}), file)
        started = time.perf_counter()
        ours = _ours(matrix, settings)
        our_seconds = time.perf_counter() - started
        with spark_session(settings, "bench-als") as spark:
            cores = spark.sparkContext.defaultParallelism
            frame = spark.read.parquet(str(file)).repartition(cores).cache()
            frame.count()
            _spark_ml(spark, frame.where("user < 500"), matrix, settings)  # warms up the JVM
            started = time.perf_counter()
            theirs = _spark_ml(spark, frame, matrix, settings)
            their_seconds = time.perf_counter() - started
    note = f"simulated: {users:,} users, {matrix.nnz:,} pairs; against Spark ML"
    found = [float(hits_in(lists, held_out).sum() / hidden.sum()) for lists in (ours, theirs)]
    return [
        Result("als", users / our_seconds, "users/s", users / their_seconds, note),
        Result("als-recall", found[0], "held-out recall@10", found[1], note),
    ]
