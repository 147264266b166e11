"""Alternating least squares, on the `implicit` library or on Spark ML."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from pyspark.ml.recommendation import ALS, ALSModel
from pyspark.sql import DataFrame, SparkSession, functions
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Longs
from freshrank.offline.recall.scores import Scores, numbered_frame
from freshrank.offline.recall.sources.learnt import Embedding, folded_in
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.training import AlsSettings
from freshrank.stores.files import absolute, locate

# Up to here one machine beats a modest cluster, in about 3 GB.
_MOST_LOCAL_PAIRS = 50_000_000
_PAIRS_PER_BLOCK = 2_000_000
_CHECKPOINT_INTERVAL = 5
_EXPLICIT_REGULARIZATION = 0.1  # for each rating, as Spark ML counts it


def engine(pairs: int, als: AlsSettings) -> str:
    if als.engine != "auto":
        return als.engine
    return "local" if als.feedback == "implicit" and pairs <= _MOST_LOCAL_PAIRS else "spark"


def learn(scores: Scores, settings: Settings) -> Embedding:
    als = settings.recall.als
    if not scores.pairs:
        factors = np.zeros((len(scores.holders), als.rank), np.float32)
    elif engine(scores.pairs, als) == "local":
        factors = np.zeros((len(scores.holders), als.rank), np.float32)
        held, matrix = scores.holders > 0, scores.matrix()
        matrix = matrix[np.diff(matrix.indptr) > 0][:, held]
        factors[held] = fit_locally(matrix, als, settings.train.seed).item_factors
    else:
        factors = _spark_factors(scores, settings)
    return folded_in(factors, als.regularization)


def fit_locally(matrix: csr_matrix, als: AlsSettings, seed: int) -> AlternatingLeastSquares:
    confidences = matrix.copy()
    confidences.data = als.confidence * (1 + np.log1p(matrix.data))
    model = AlternatingLeastSquares(
        als.rank, als.regularization, iterations=als.iterations, random_state=seed
    )
    model.fit(confidences, show_progress=False)
    return model


def _spark_factors(scores: Scores, settings: Settings) -> Floats:
    als, spark = settings.recall.als, scores.spark
    frame = numbered_frame(spark, scores.blocks)
    estimator = ALS(rank=als.rank, maxIter=als.iterations, regParam=_EXPLICIT_REGULARIZATION)
    if als.feedback == "implicit":
        # Spark ML multiplies its penalty by a row's number of scores, and adds 1 to a confidence.
        per_key = scores.pairs / np.count_nonzero(scores.holders)
        estimator.setImplicitPrefs(True).setAlpha(1).setRegParam(
            als.regularization / (per_key + 40)
        )
        confidence = als.confidence * (1 + functions.log1p("score")) - 1
        frame = frame.withColumn("score", functions.greatest(confidence, functions.lit(1e-3)))
    estimator.setNumBlocks(max(4, scores.pairs // _PAIRS_PER_BLOCK))
    with fit_on_spark(spark, estimator, frame, settings) as model:
        rows, learnt = collect_factors(model.itemFactors, als.rank)
    factors = np.zeros((len(scores.holders), als.rank), np.float32)
    factors[rows] = learnt
    return factors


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
