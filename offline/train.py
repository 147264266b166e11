"""From a folder of tables to a published model version."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from statistics import fmean
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from freshrank.core.catalog import Catalog, order_ads
from freshrank.core.model import Model
from freshrank.core.profiles import Profiles, build_profiles, profile_codes, segments
from freshrank.offline.catalog import (
    ads_from_logs,
    browsing_quality,
    labelled_catalog,
    order_by_browsing,
)
from freshrank.offline.ctr import Clicks, learn_clicks, validate
from freshrank.offline.evaluation import training_page
from freshrank.offline.rankers import with_ranker
from freshrank.offline.recall.learning import compile_kernels, learn_recall
from freshrank.offline.survey import Survey, survey
from freshrank.offline.users import FOREVER, by_user
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import PROFILES
from freshrank.stores.models import ModelStore, Published, RefusedVersion
from freshrank.stores.progress import progress
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import Dataset, ingest


class Built(NamedTuple):
    model: Model
    report: dict[str, Any]
    clicks: Clicks


class Stock(NamedTuple):
    """The ads and users that there are, before anything is learnt about them."""

    behavior: Survey | None
    catalog: Catalog
    labels: tuple[pa.Table, tuple[pa.Table, pa.Table]]  # of the ads, and by axis
    profiles: Profiles
    profile_values: dict[str, list[str]]


def take_stock(spark: SparkSession, dataset: Dataset, until: int | None) -> Stock:
    behavior = survey(spark, dataset.behaviors, until) if dataset.behaviors else None
    if dataset.ads:
        ads = dataset.ads.read()
    else:
        shown = survey(spark, dataset.impressions, until) if dataset.impressions else None
        ads = ads_from_logs([log for log in (behavior, shown) if log])
    catalog, ad_labels, axis_labels = labelled_catalog(dataset, ads, behavior)
    people = dataset.profiles.read() if dataset.profiles else PROFILES.empty_table()
    return Stock(behavior, catalog, (ad_labels, axis_labels), *build_profiles(people))


@contextmanager
def _step(label: str, name: str, seconds: dict[str, float]) -> Iterator[None]:
    started = time.monotonic()
    with progress(label):
        yield
    seconds[name] = round(time.monotonic() - started, 2)


def build_model(
    spark: SparkSession,
    dataset: Dataset,
    settings: Settings,
    until: int | None = None,
    compare: bool = False,
) -> Built:
    """Learns a model from the rows that lie strictly before `until`. It has no version yet."""
    seconds: dict[str, float] = {}
    report: dict[str, Any] = {"until": until, "simulated": dataset.simulated, "seconds": seconds}
    with _step("Building the catalog", "catalog", seconds):
        behavior, catalog, labels, profiles, profile_values = take_stock(spark, dataset, until)
        report["ads"] = len(catalog.cards)
    end = FOREVER if until is None else until
    with ExitStack() as shuffled:
        with _step("Grouping the logs by user", "shuffle", seconds):
            logs = by_user(spark, dataset.behaviors, dataset.impressions, end)
            users = shuffled.enter_context(logs)
        with _step("Learning what users come back to", "recall", seconds):
            recall = learn_recall(spark, users, behavior, catalog, settings, until)
            report["recall"] = recall.report
            fans = [(segments(profile_codes(profiles, who)), rows) for who, rows in recall.fans]
            browsing = browsing_quality(catalog, recall.holders, behavior)
            catalog = order_by_browsing(catalog, browsing, fans)
        timed = _step("Learning click rates", "clicks", seconds)
        with timed if dataset.impressions else nullcontext():
            inputs = (spark, dataset, catalog, profiles, settings, until)
            clicks = learn_clicks(*inputs, compare, [settings.ranker.name], users)
    if len(clicks.linear.weights):
        report["ctr"] = clicks.report
        catalog = order_ads(clicks.catalog, clicks.quality)._replace(segment_ads=clicks.segment_ads)
    recalls = [axis["recall"] for axis in recall.report.values() if "recall" in axis]
    reranker = next(iter(clicks.rerankers), None)
    report["validation"] = {
        **(clicks.report.get("validation") or {}),
        **(clicks.report["rankers"][0]["validation"] if reranker else {}),
        "recall": fmean(recalls) if recalls else None,
    }
    learnt = (catalog, recall.tastes, recall.sources, clicks.linear, clicks.profiles)
    model = Model("", *learnt, profile_values, *labels, reranker)
    return Built(model, report, clicks)


def _validate_live(
    spark: SparkSession, dataset: Dataset, store: ModelStore, settings: Settings, built: Built
) -> dict[str, Any] | None:
    """The live click model on the new one's validation rows, unless it may have learnt them."""
    version, period = store.live_version(), built.report["validation"]
    if not version or "start" not in period:
        return None
    try:
        known = store.manifest(version).report.get("validation") or {}
        if known.get("end", math.inf) > period["start"]:
            return None
        live = store.load(version, ranks=True)
    except RefusedVersion:
        return None
    with progress(f"Testing {version} on the same rows"):
        found = validate(spark, dataset, live, settings, period["start"], period["end"])
    return {"version": version, **found}


def train(
    directory: str, settings: Settings, ranker: str | None = None
) -> tuple[Published, dict[str, Any]]:
    """Reads a data folder, builds a model and publishes it. Also gives the report."""
    settings = with_ranker(settings, ranker)
    return train_on(ingest(directory, settings), settings)


def train_on(dataset: Dataset, settings: Settings) -> tuple[Published, dict[str, Any]]:
    store = ModelStore(settings)
    with ThreadPoolExecutor(1) as meanwhile, ExitStack() as running:
        if dataset.behaviors:
            meanwhile.submit(compile_kernels, settings)
        with progress("Starting Spark"):
            spark = running.enter_context(spark_session(settings, "train"))
        model, report, _ = built = build_model(spark, dataset, settings)
        report["live_validation"] = _validate_live(spark, dataset, store, settings, built)
    page = training_page(report)
    return store.publish(model, settings, dataset.fingerprint, report, page), report
