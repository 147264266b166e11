"""Trains before a moment, and tests from that moment on."""

from pyspark.sql import SparkSession

from freshrank.offline.ctr import Clicks
from freshrank.offline.evaluation.clicks import ClickScores, Curves, score_clicks
from freshrank.offline.evaluation.predictions import as_csv, predicted
from freshrank.offline.evaluation.results import Evaluation
from freshrank.offline.evaluation.split import choose_split, given_start
from freshrank.offline.outputs import check_writable, replacing
from freshrank.offline.rankers import with_ranker
from freshrank.offline.recall.evaluation import evaluate_recall
from freshrank.offline.train import build_model
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.models.manifest import plain
from freshrank.stores.progress import progress
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import Dataset, ingest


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
    given = given_start(split, dataset, settings)
    if predictions:
        if not dataset.impressions:
            raise UserError(f"--predictions needs an impression log, and {directory} has none.")
        check_writable(predictions)
    with spark_session(settings, "evaluate") as spark:
        inputs = (spark, dataset, settings)
        start, has_clicks, horizon = choose_split(*inputs, given, bool(predictions))
        built = build_model(*inputs, start, compare=True)
        clicks: list[ClickScores] = []
        curves: dict[str, Curves] = {}
        recall = {}
        if has_clicks:
            with progress("Predicting the test period's clicks"):
                clicks, curves = _clicks(spark, dataset, built.clicks, settings, start, predictions)
        if horizon:
            with progress("Testing recall"):
                recall = evaluate_recall(spark, dataset, built.model, settings, start, horizon)
    notes = []
    if not clicks:
        notes.append("Click rates are not tested: that needs impressions on both sides.")
    if not recall:
        notes.append("Recall is not tested: that needs users with behaviour on both sides.")
    found = (plain(each) for each in (notes, clicks, curves, recall, built.report))
    return Evaluation(start, dataset.simulated, dataset.fingerprint, *found)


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
