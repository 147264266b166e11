"""Trains before a moment, and tests from that moment on."""

from collections import Counter

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from freshrank.core.arrays import HOUR
from freshrank.offline.ctr import Clicks
from freshrank.offline.evaluation.clicks import ClickScores, Curves, score_clicks
from freshrank.offline.evaluation.predictions import as_csv, predicted
from freshrank.offline.evaluation.results import Evaluation
from freshrank.offline.evaluation.split import last_day, parse_split
from freshrank.offline.evaluation.wording import moment
from freshrank.offline.outputs import check_writable, replacing
from freshrank.offline.partitions import map_parts
from freshrank.offline.rankers import with_ranker
from freshrank.offline.recall.evaluation import evaluate_recall
from freshrank.offline.span import log_span
from freshrank.offline.train import build_model
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.models.manifest import plain
from freshrank.stores.progress import progress
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import Dataset, Table, ingest


def evaluate(
    directory: str,
    settings: Settings,
    split: str | None = None,
    ranker: str | None = None,
    predictions: str | None = None,
) -> Evaluation:
    """Publishes nothing. `predictions` names a CSV file to write."""
    settings = with_ranker(settings, ranker)
    dataset = ingest(directory, settings)
    log = dataset.impressions or dataset.behaviors
    assert log
    zone = settings.data.table(log.kind).time_zone
    start = None if split is None else parse_split(split, zone)
    if predictions:
        if not dataset.impressions:
            raise UserError(f"--predictions needs an impression log, and {directory} has none.")
        check_writable(predictions)
    with spark_session(settings, "evaluate") as spark:
        start = last_day(end_of(spark, log), zone) if start is None else start
        testable = testable_logs(spark, dataset, start, must=log if predictions else None)
        built = build_model(spark, dataset, settings, start, compare=True)
        clicks: list[ClickScores] = []
        curves: dict[str, Curves] = {}
        recall = {}
        if "impressions" in testable:
            with progress("Predicting the test period's clicks"):
                clicks, curves = _clicks(spark, dataset, built.clicks, settings, start, predictions)
        if dataset.behaviors and "behaviors" in testable:
            with progress("Testing recall"):
                horizon = horizon_of(spark, dataset.behaviors, start)
                recall = evaluate_recall(spark, dataset, built.model, settings, start, horizon)
    notes = []
    if not clicks:
        notes.append("Click rates are not tested: that needs impressions on both sides.")
    if not recall:
        notes.append("Recall is not tested: that needs users with behaviour on both sides.")
    found = (plain(each) for each in (clicks, curves, recall, built.report, notes))
    return Evaluation(start, dataset.simulated, dataset.fingerprint, *found)


def end_of(spark: SparkSession, log: Table) -> int:
    def by_hour(rows: pa.Table) -> Counter[int]:
        hours, counts = np.unique(rows["time"].to_numpy() // HOUR * HOUR, return_counts=True)
        return Counter(dict(zip(hours.tolist(), counts.tolist(), strict=True)))

    hours = map_parts(spark, log, ["time"], by_hour).reduce(Counter.__iadd__)
    return log_span(np.array(list(hours)), np.array(list(hours.values()))).end


def horizon_of(spark: SparkSession, log: Table, split: int) -> int:
    """How many seconds the test lasts."""
    return max(end_of(spark, log) - split, HOUR)


def testable_logs(
    spark: SparkSession, dataset: Dataset, split: int, must: Table | None
) -> list[str]:
    """The kinds of log that have rows on both sides of the split."""

    def ends(rows: pa.Table) -> tuple[int, int]:
        times = rows["time"].to_numpy()
        return int(times.min()), int(times.max())

    kinds, spans = [], []
    for log in filter(None, (dataset.impressions, dataset.behaviors)):
        firsts, lasts = zip(*map_parts(spark, log, ["time"], ends).collect(), strict=True)
        spans.append(f"The {log.kind} run from {moment(min(firsts))} to {moment(max(lasts))}.")
        if min(firsts) < split <= max(lasts):
            kinds.append(log.kind)
    if not kinds or (must and must.kind not in kinds):
        raise UserError(
            f"A split at {moment(split)} leaves nothing to train on, or nothing to test on. "
            f"{' '.join(spans)} Give a --split in between."
        )
    return kinds


def _clicks(
    spark: SparkSession,
    dataset: Dataset,
    clicks: Clicks,
    settings: Settings,
    split: int,
    file: str | None,
) -> tuple[list[ClickScores], dict[str, Curves]]:
    with predicted(spark, dataset, clicks, settings, split) as (rows, size, methods):
        if file:
            with replacing(file) as output:
                for piece in as_csv(rows, methods[0], size):
                    output.write(piece)
        return score_clicks(rows, methods, clicks.linear.overall_ctr)
