"""Training logistic regression: ours against Vowpal Wabbit and Spark ML, on the same terms.

Each peer gets the settings that do best on our validation period, from a small grid whose time is
not counted, and starts from its own ready-hashed input. Our time includes hashing, the loss
curve, early stopping and calibration. All are then tested on the last day.
"""

import itertools
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.ml.classification import LogisticRegression
from pyspark.sql import DataFrame, SparkSession
from scipy.special import expit

from benchmarks.clicks import LAST_DAY, USERS, simulated_examples
from benchmarks.result import Result
from freshrank.core.arrays import Ints, Records
from freshrank.core.linear import Linear, weight_indices
from freshrank.offline.ctr.examples import field_matrix
from freshrank.offline.ctr.learn import blank_model
from freshrank.offline.ctr.shards import in_memory, new_shard
from freshrank.offline.ctr.shortlists import logits_of
from freshrank.offline.ctr.trainer import fit
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings.ctr import CtrSettings

_VW_GRID = {"learning_rate": (0.01, 0.03, 0.1), "passes": (1, 4), "l2": (0, 1e-6)}
_SPARK_PENALTIES = (30, 100, 300)


class Problem(NamedTuple):
    """Rows in time order: for training, then validation, then from `test` on for the test."""

    blank: Linear
    fields: Ints
    clicked: Records
    validation: int
    test: int

    def loss(self, logits: Records, start: int, end: int | None = None) -> float:
        rows = slice(start, end)
        return float((np.logaddexp(0, logits[rows]) - self.clicked[rows] * logits[rows]).mean())


class Trained(NamedTuple):
    seconds: float
    rows: int  # that it stepped through, over all passes
    logits: Records  # of every row of the problem


def _ours(problem: Problem, **settings: int) -> Trained:
    blank, fields, clicked, validation, test = problem
    started = time.perf_counter()
    shard = new_shard(0, blank, fields[:test], clicked[:test], validation)
    result = fit(in_memory([shard]), blank, CtrSettings(**settings), seed=0)
    seconds = time.perf_counter() - started
    # Every pass counts as one over the training rows alone, though the last ones are longer.
    return Trained(seconds, result.epochs * validation, logits_of(result.linear, fields))


def _vowpal_wabbit(problem: Problem, folder: Path) -> Trained:
    from vowpalwabbit import Workspace

    indices, size = weight_indices(problem.blank, problem.fields), len(problem.blank.weights)
    common = f"--quiet --loss_function logistic --noconstant -b {size.bit_length() - 1}"
    for end in (problem.validation, problem.test):
        with (folder / f"{end}.txt").open("w") as text:
            for row in np.random.default_rng(0).permutation(end):
                features = " ".join(map(str, indices[row].tolist()))
                text.write(f"{1 if problem.clicked[row] else -1} | {features}\n")
        Workspace(f"{common} -d {folder}/{end}.txt --cache_file {folder}/{end}.cache").finish()
    used, places = np.unique(indices, return_inverse=True)

    def train(end: int, options: dict[str, Any]) -> Trained:
        flags = " ".join(f"--{name} {value}" for name, value in options.items())
        source = f"-d {folder}/{end}.txt --cache_file {folder}/{end}.cache --holdout_off"
        started = time.perf_counter()
        learner = Workspace(f"{common} {source} {flags} -f {folder}/model")
        seconds = time.perf_counter() - started
        assert learner.get_weighted_examples() == end * options["passes"]
        learner.finish()
        # Saving applies the L2 shrinkage that the learner keeps aside.
        saved = Workspace(f"--quiet -t -i {folder}/model")
        weights = np.array([saved.get_weight(int(index), 0) for index in used])
        saved.finish()
        return Trained(seconds, end * options["passes"], weights[places].sum(axis=1))

    grid = [
        dict(zip(_VW_GRID, each, strict=True)) for each in itertools.product(*_VW_GRID.values())
    ]
    period = problem.validation, problem.test
    best = min(grid, key=lambda each: problem.loss(train(period[0], each).logits, *period))
    print(f"Vowpal Wabbit: {best}")
    return min((train(problem.test, best) for _ in range(3)), key=lambda each: each.seconds)


def _cached(spark: SparkSession, columns: Ints, clicked: Records, file: Path) -> DataFrame:
    """Rows of ones at `columns`, in the JVM's memory. Terms that collide in a row count once."""
    with file.open("w") as text:
        for row, label in zip(np.sort(columns + 1), clicked, strict=True):
            text.write(f"{int(label)} {':1 '.join(map(str, dict.fromkeys(row.tolist())))}:1\n")
    frame = spark.read.format("libsvm").load(str(file), numFeatures=str(columns.max() + 1))
    frame = frame.repartition(spark.sparkContext.defaultParallelism).cache()
    frame.count()
    return frame


def _spark_ml(problem: Problem, spark: SparkSession, folder: Path) -> Trained:
    # It has an intercept of its own, and need carry no weight that no row uses.
    indices = weight_indices(problem.blank, problem.fields)[:, problem.blank.terms.any(axis=1)]
    used, columns = np.unique(indices, return_inverse=True)
    period = problem.validation, problem.test
    frames = {
        end: _cached(spark, columns[:end], problem.clicked[:end], folder / f"{end}.svm")
        for end in period
    }

    def train(end: int, penalty: float) -> Trained:
        learner = LogisticRegression(regParam=penalty / end, standardization=False, maxIter=30)
        started = time.perf_counter()
        model = learner.fit(frames[end])
        seconds = time.perf_counter() - started
        weights = np.pad(model.coefficients.toArray(), (0, len(used) - model.numFeatures))
        logits = model.intercept + weights[columns].sum(axis=1)
        return Trained(seconds, end * model.summary.totalIterations, logits)

    best = min(_SPARK_PENALTIES, key=lambda l2: problem.loss(train(period[0], l2).logits, *period))
    print(f"Spark ML: L2 of {best}")
    return train(problem.test, best)


def compare(rows: pa.Table, spark: SparkSession, folder: Path, note: str) -> list[Result]:
    test = int(np.searchsorted(rows["time"].to_numpy(), LAST_DAY))
    clicked, validation = rows["clicked"].to_numpy(), test * 7 // 8
    blank = blank_model("full", test, clicked[:validation].mean())
    problem = Problem(blank, field_matrix(rows), clicked, validation, test)
    ours = min((_ours(problem) for _ in range(3)), key=lambda each: each.seconds)
    brief = min((_ours(problem, epochs=1) for _ in range(3)), key=lambda each: each.seconds)
    rates = expit(ours.logits[test:]).mean() / clicked[test:].mean()
    vw, ml = _vowpal_wabbit(problem, folder), _spark_ml(problem, spark, folder)
    our_loss, vw_loss, ml_loss = (problem.loss(each.logits, test) for each in (ours, vw, ml))
    note += f", {len(blank.terms)} terms; against "
    by_vw, by_ml = f"{note}Vowpal Wabbit from its cache", f"{note}Spark ML"
    return [
        Result(
            "lr", ours.rows / ours.seconds, "rows/s over all passes", vw.rows / vw.seconds, by_vw
        ),
        Result("lr-seconds-vw", ours.seconds, "s to a model", vw.seconds, by_vw),
        Result("lr-log-loss-vw", our_loss, "log loss on the last day", vw_loss, by_vw),
        Result("lr-seconds-spark", ours.seconds, "s to a model", ml.seconds, by_ml),
        Result("lr-log-loss-spark", our_loss, "log loss on the last day", ml_loss, by_ml),
        Result("lr-seconds-one-epoch", brief.seconds, "s to a model", ml.seconds, by_ml),
        Result(
            "lr-log-loss-one-epoch", problem.loss(brief.logits, test), "log loss", ml_loss, by_ml
        ),
        Result("lr-calibration", float(rates), "predicted over observed on the last day"),
    ]


def run(users: int = USERS) -> list[Result]:
    if not find_spec("vowpalwabbit"):
        raise UserError("This benchmark needs vowpalwabbit: install the `bench` dependency group.")
    with simulated_examples(users) as sample:
        return compare(sample.rows, sample.spark, sample.settings.home_path, sample.note)
