"""From a folder of tables to a published model version."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from pyspark.sql import SparkSession

from freshrank.core.catalog import order_ads
from freshrank.core.linear import new_linear
from freshrank.core.model import Model
from freshrank.core.profiles import build_profiles, profile_codes, segments
from freshrank.offline.catalog import (
    ads_from_logs,
    browsing_quality,
    labelled_catalog,
    order_by_browsing,
)
from freshrank.offline.recall import learn_recall
from freshrank.offline.survey import survey
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import PROFILES
from freshrank.stores.models import ModelStore, Published
from freshrank.stores.progress import progress
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import Dataset, ingest


class Built(NamedTuple):
    model: Model
    report: dict[str, Any]


@contextmanager
def _step(label: str, name: str, seconds: dict[str, float]) -> Iterator[None]:
    started = time.monotonic()
    with progress(label):
        yield
    seconds[name] = round(time.monotonic() - started, 2)


def build_model(
    spark: SparkSession, dataset: Dataset, settings: Settings, until: int | None = None
) -> Built:
    """Learns a model from the rows that lie strictly before `until`. It has no version yet."""
    seconds: dict[str, float] = {}
    report: dict[str, Any] = {"until": until, "simulated": dataset.simulated, "seconds": seconds}
    with _step("Building the catalog", "catalog", seconds):
        behavior = dataset.behaviors and survey(spark, dataset.behaviors, until)
        if dataset.ads:
            ads = dataset.ads.read()
        else:
            shown = dataset.impressions and survey(spark, dataset.impressions, until)
            ads = ads_from_logs([log for log in (behavior, shown) if log])
        catalog, ad_labels, axis_labels = labelled_catalog(dataset, ads, behavior)
        people = dataset.profiles.read() if dataset.profiles else PROFILES.empty_table()
        profiles, profile_values = build_profiles(people)
        report["ads"] = len(ads)
    with _step("Learning what users come back to", "recall", seconds):
        recall = learn_recall(spark, dataset.behaviors, behavior, catalog, settings, until)
        report["recall"] = recall.report
        fans = [(segments(profile_codes(profiles, users)), rows) for users, rows in recall.fans]
        browsing = browsing_quality(catalog, recall.holders, behavior)
        catalog = order_by_browsing(catalog, browsing, fans)
    linear = new_linear([], np.zeros(0, np.float32), 0.0)
    if dataset.impressions:
        try:
            from freshrank.offline.ctr import learn_clicks
        except ImportError:
            learn_clicks = None
    if dataset.impressions and learn_clicks:
        with _step("Learning click rates", "clicks", seconds):
            clicks = learn_clicks(spark, dataset, catalog, profiles, settings, until)
            linear, profiles, report["ctr"] = clicks.linear, clicks.profiles, clicks.report
        if len(linear.weights):
            catalog = order_ads(clicks.catalog, clicks.quality)
            catalog = catalog._replace(segment_ads=clicks.segment_ads)
    learnt = (catalog, recall.tastes, recall.sources, linear, profiles, profile_values)
    return Built(Model("", *learnt, ad_labels, axis_labels), report)


def train(directory: str, settings: Settings) -> tuple[Published, dict[str, Any]]:
    """Reads a data folder, builds a model and publishes it. Also gives the report."""
    dataset = ingest(directory, settings)
    with spark_session(settings, "train") as spark:
        model, report = build_model(spark, dataset, settings)
    return ModelStore(settings).publish(model, settings, dataset.fingerprint, report), report
