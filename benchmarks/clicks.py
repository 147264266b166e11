"""Simulated impressions with their fields, which the click benchmarks share."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import SparkSession

from freshrank.cli.stack import with_spark
from freshrank.core.catalog import build_catalog
from freshrank.core.profiles import build_profiles
from freshrank.offline.ctr import learn_clicks, predictions
from freshrank.producers.simulator import World, simulate
from freshrank.producers.simulator.history import END
from freshrank.schemas.settings import Settings
from freshrank.stores.spark import spark_session
from freshrank.stores.tables import ingest

USERS = 20_000
LAST_DAY = END - 86_400


class Sample(NamedTuple):
    spark: SparkSession
    settings: Settings
    world: World
    rows: pa.Table  # in time order, with `ours` and `textbook` as learnt before the last day
    note: str


@contextmanager
def simulated_examples(users: int) -> Iterator[Sample]:
    with tempfile.TemporaryDirectory() as home:
        settings, folder = with_spark(Settings(home=home)), f"{home}/data"
        simulate(folder, users=users, format="parquet")
        dataset = ingest(folder, settings)
        assert dataset.behaviors
        assert dataset.ads
        assert dataset.profiles
        category, brand = dataset.behaviors.read(["category", "brand"]).columns
        seen = category.unique().to_numpy(), brand.unique().to_numpy()
        catalog = build_catalog(dataset.ads.read(), seen)
        inputs = (dataset, catalog, build_profiles(dataset.profiles.read())[0], settings)
        with spark_session(settings, "bench-clicks") as spark:
            clicks = learn_clicks(spark, *inputs, LAST_DAY, compare=True)
            linears = {"ours": clicks.linear, **clicks.baselines}
            rows = predictions(spark, *inputs, linears, 0).toArrow().sort_by("time")
            note = f"simulated: {users:,} users, {len(rows):,} impressions"
            yield Sample(spark, settings, World.load(folder), rows, note)
