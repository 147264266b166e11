"""Trains several models on one split, from examples that are built once, and tests them alike."""

from collections.abc import Sequence

from pyspark.sql import SparkSession

from freshrank.offline.ctr import learn_clicks
from freshrank.offline.evaluation.clicks import score_clicks
from freshrank.offline.evaluation.predictions import predicted
from freshrank.offline.evaluation.split import choose_split, given_start
from freshrank.offline.evaluation.standings import RIVALS, Comparison
from freshrank.offline.evaluation.wording import Row
from freshrank.offline.rankers import ready_ranker, with_ranker
from freshrank.offline.recall.comparison import compare_recall
from freshrank.offline.train import Stock, take_stock
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.ranker import RankerName
from freshrank.schemas.settings.training import SOURCE_NAMES
from freshrank.stores.models.manifest import plain
from freshrank.stores.progress import progress
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import Dataset, ingest

_QUALITY = ("impressions", "users", "auc", "auc_over", "user_auc", "log_loss", "calibration")


def compare(
    directory: str,
    settings: Settings,
    rankers: Sequence[str],
    sources: Sequence[str],
    split: str | None = None,
) -> Comparison:
    """Publishes nothing. With any ranker comes `lr`, since the others build on it."""
    settings, names = with_ranker(settings, "lr"), list(map(ready_ranker, dict.fromkeys(rankers)))
    if wrong := [name for name in sources if name not in SOURCE_NAMES]:
        raise UserError(f"There is no source {wrong[0]!r}. Choose from: {', '.join(SOURCE_NAMES)}.")
    dataset = ingest(directory, settings)
    given = given_start(split, dataset, settings)
    clicks: list[Row] = []
    recall: list[Row] = []
    notes = []
    with spark_session(settings, "compare") as spark:
        start, has_clicks, horizon = choose_split(spark, dataset, settings, given, clicks=False)
        with progress("Building the catalog"):
            stock = take_stock(spark, dataset, start)
        if sources and horizon:
            assert dataset.behaviors
            assert stock.behavior
            period = (start, start + horizon)
            inputs = (spark, dataset.behaviors, stock.behavior, stock.catalog, settings)
            recall = plain(compare_recall(*inputs, period, list(dict.fromkeys(sources))))
        if names and has_clicks:
            clicks = _compare_rankers(spark, dataset, stock, settings, start, names)
    if names and not clicks:
        notes.append("Rankers are not compared: that needs impressions on both sides.")
    if sources and not recall:
        notes.append("Sources are not compared: that needs users with behaviour on both sides.")
    return Comparison(start, dataset.simulated, dataset.fingerprint, notes, clicks, recall)


def _compare_rankers(
    spark: SparkSession,
    dataset: Dataset,
    stock: Stock,
    settings: Settings,
    split: int,
    names: Sequence[RankerName],
) -> list[Row]:
    inputs = (spark, dataset, stock.catalog, stock.profiles, settings, split)
    clicks = learn_clicks(*inputs, rankers=names)
    with (
        progress("Predicting the test period's clicks"),
        predicted(spark, dataset, clicks, settings, split) as (rows, _, methods),
    ):
        rivals = [name for name in RIVALS if name in methods]
        scores = plain(score_clicks(rows, methods, clicks.linear.overall_ctr, rivals)[0])
    regression = {"bytes": clicks.linear.weights.nbytes, "serve_microseconds": 0}
    reports = {each["name"]: each for each in clicks.report["rankers"]}
    reports["lr"] = clicks.report | regression
    found = []
    for each in scores:
        row = {"kind": "ranker", "method": each["method"]}
        row |= {name: each.get(name, {}) for name in _QUALITY}
        if report := reports.get(each["method"]):
            row["train_seconds"] = report["cpu_seconds"]
            row |= {name: report[name] for name in ("wall_seconds", "bytes", "serve_microseconds")}
        found.append(row)
    return sorted(found, key=lambda row: -(row["auc"]["value"] or 0))
