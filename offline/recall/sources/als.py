"""Alternating least squares, on the `implicit` library or on Spark ML."""

import math
import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.sql import DataFrame, SparkSession, functions
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs
from freshrank.core.state import MAX_INTERESTS
from freshrank.offline.recall.scores import Scores, numbered_frame
from freshrank.offline.recall.sources.learnt import Embedding, folded_in
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.training import AlsSettings
from freshrank.stores.files import absolute, locate

_PAIRS_PER_BLOCK = 2_000_000
_CHECKPOINT_INTERVAL = 5
_EXPLICIT_REGULARIZATION = 0.1  # for each rating, as Spark ML counts it


def learn(scores: Scores, settings: Settings) -> Embedding:
    als = settings.recall.als
    on_spark = als.engine == "spark" or als.feedback == "explicit"
    rows, learnt = (_spark_factors if on_spark else _local_factors)(scores, settings)
    factors = np.zeros((len(scores.holders), als.rank), np.float32)
    factors[rows] = learnt
    return folded_in(factors, als.regularization)


def fit_locally(
    matrix: csr_matrix, als: AlsSettings, seed: int, *, graded: bool = False
) -> AlternatingLeastSquares:
    """Every pair has the same confidence, unless it is `graded` by the log of its score."""
    confidences = matrix.copy()
    confidences.data = als.confidence * (1 + graded * np.log1p(matrix.data))
    model = AlternatingLeastSquares(
        als.rank, als.regularization, iterations=als.iterations, random_state=seed
    )
    model.fit(confidences, show_progress=False)
    return model


def spark_problem(
    frame: DataFrame, als: AlsSettings, pairs: int, per_key: float
) -> tuple[ALS, DataFrame]:
    """An estimator and its ratings, as near to the local engine's problem as Spark ML allows."""
    estimator = ALS(rank=als.rank, maxIter=als.iterations, regParam=_EXPLICIT_REGULARIZATION)
    estimator.setNumBlocks(max(2, pairs // _PAIRS_PER_BLOCK))
    if als.feedback == "explicit":
        return estimator, frame
    # Spark ML multiplies the penalty by each user's or key's number of scores.
    penalty = als.regularization / math.sqrt(MAX_INTERESTS * per_key)
    # It also adds 1 to a confidence, and takes a rating of 0 for a dislike.
    ratings = frame.withColumn("score", functions.lit(max(als.confidence - 1, 1e-3)))
    return estimator.setImplicitPrefs(True).setRegParam(penalty), ratings


def _spark_factors(scores: Scores, settings: Settings) -> tuple[Longs, Floats]:
    als, frame = settings.recall.als, numbered_frame(scores.spark, scores.blocks)
    per_key = scores.pairs / np.count_nonzero(scores.holders)
    problem = spark_problem(frame, als, scores.pairs, per_key)
    with fit_on_spark(scores.spark, *problem, settings) as model:
        return collect_factors(model.itemFactors, als.rank)


def _local_factors(scores: Scores, settings: Settings) -> tuple[Longs, Floats]:
    matrix = scores.matrix()
    rows = np.flatnonzero(matrix.getnnz(axis=0))
    matrix = matrix[matrix.getnnz(axis=1) > 0][:, rows]
    return rows, fit_locally(matrix, settings.recall.als, settings.train.seed).item_factors


@contextmanager
def fit_on_spark(
    spark: SparkSession, estimator: ALS, frame: DataFrame, settings: Settings
) -> Iterator[ALSModel]:
    """Fits a `numbered_frame`, seeded. Checkpoints cut the lineage, and last for the block."""
    folder = f"{absolute(settings.work_uri)}/checkpoints/als-{secrets.token_hex(4)}"
    spark.sparkContext.setCheckpointDir(folder)
    estimator.setParams(userCol="user", itemCol="row", ratingCol="score", seed=settings.train.seed)
    try:
        yield estimator.setCheckpointInterval(_CHECKPOINT_INTERVAL).fit(frame)
    finally:
        filesystem, path = locate(folder)
        filesystem.delete_dir(path)


def collect_factors(factors: DataFrame, rank: int) -> tuple[Longs, Floats]:
    """The ids and vectors of Spark ML's user or item factors."""
    table = factors.toArrow()
    vectors = table["features"].combine_chunks().flatten().to_numpy().reshape(-1, rank)
    return table["id"].to_numpy().astype(np.int64), vectors
