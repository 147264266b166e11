"""Every method's click rate for each test impression, and the file that holds the ranker's."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
from pyarrow import csv
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from freshrank.core.catalog import Catalog
from freshrank.core.lookup import ABSENT, find_all
from freshrank.offline.blocks import Batches
from freshrank.offline.ctr import Clicks, predictions
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset, labels

_KEPT = ("row", "user", "user_text", "time", "ad", "ad_text", "clicked")
_PRIOR = 60  # impressions at the overall rate that are mixed into an ad's own
_ROWS_PER_PART = 1_000_000


class Predicted(NamedTuple):
    rows: DataFrame  # with a column of click rates for each method
    size: int
    methods: list[str]


@contextmanager
def predicted(
    spark: SparkSession, dataset: Dataset, clicks: Clicks, settings: Settings, split: int
) -> Iterator[Predicted]:
    """The methods are the rerankers, the regression, its baselines and the two yardsticks."""
    linears = {"lr" if settings.ctr.model == "full" else "textbook": clicks.linear}
    linears |= clicks.baselines
    methods = [*(each.name for each in clicks.rerankers), *linears]
    inputs = (spark, dataset, clicks.catalog, clicks.profiles, settings, linears)
    rows = predictions(*inputs, split, rerankers=clicks.rerankers)
    rows = rows.select(*_KEPT, *methods, rows["true_ctr"].alias("ceiling"))
    rows = _with_popularity(spark, rows, clicks.catalog, clicks.linear.overall_ctr).persist()
    try:
        count, known = rows.select(sql.count("*"), sql.count("ceiling")).head(1)[0]
        methods += ["popularity", *["ceiling"] * (dataset.simulated and known == count)]
        yield Predicted(rows, count, methods)
    finally:
        rows.unpersist()


def _with_popularity(
    spark: SparkSession, rows: DataFrame, catalog: Catalog, overall: float
) -> DataFrame:
    rates = (catalog.details["clicked"] + _PRIOR * overall) / (catalog.details["shown"] + _PRIOR)
    shared = spark.sparkContext.broadcast((catalog.lookup, rates))

    def add_popularity(batches: Batches) -> Iterator[pa.RecordBatch]:
        index, rates = shared.value
        for batch in batches:
            ads = find_all(index, batch["ad"].to_numpy())
            popularity = rates[ads]
            popularity[ads == ABSENT] = overall
            yield batch.append_column("popularity", pa.array(popularity))

    return rows.mapInArrow(add_popularity, f"{rows.schema.toDDL()}, popularity double")


def as_csv(rows: DataFrame, ranker: str, count: int) -> Iterator[bytes]:
    """The file, piece by piece, in the order of the impression log."""

    def encode(batches: Batches) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            own, sink = pa.table(batch), pa.BufferOutputStream()
            columns = [labels(own, "user"), own["time"], labels(own, "ad"), own[ranker]]
            options = csv.WriteOptions(include_header=False)
            csv.write_csv(pa.table(columns, names=["user", "time", "ad", "ctr"]), sink, options)
            yield pa.record_batch({"lines": [sink.getvalue().to_pybytes()]})

    yield b"user,time_stamp,adgroup_id,ctr\n"
    ordered = rows.repartitionByRange(1 + count // _ROWS_PER_PART, "row").sortWithinPartitions(
        "row"
    )
    for piece in ordered.mapInArrow(encode, "lines binary").toLocalIterator():
        yield bytes(piece.lines)
