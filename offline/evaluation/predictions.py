"""Every method's click rate for each test impression, and the file that holds the ranker's."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import csv
from pyspark.sql import DataFrame, SparkSession

from freshrank.core.lookup import ABSENT, find_all
from freshrank.offline.ctr import predictions
from freshrank.offline.ctr.blocks import Batches
from freshrank.offline.train import Built
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset, labels

_KEPT = ("row", "user", "user_text", "time", "ad", "ad_text", "clicked")
_PRIOR = 60  # impressions at the overall rate that are mixed into an ad's own
_ROWS_PER_PART = 1_000_000


def predict(
    spark: SparkSession, dataset: Dataset, built: Built, settings: Settings, ranker: str, split: int
) -> DataFrame:
    """Has a column for the ranker, then for each baseline, `popularity` and `ceiling`."""
    model = built.model
    catalog, overall = model.catalog, model.linear.overall_ctr
    linears = {ranker: model.linear, **built.baselines}
    rows = predictions(spark, dataset, catalog, model.profiles, settings, linears, split)
    rates = (catalog.details["clicked"] + _PRIOR * overall) / (catalog.details["shown"] + _PRIOR)
    shared = spark.sparkContext.broadcast((catalog.lookup, rates))

    def add_popularity(batches: Batches) -> Iterator[pa.RecordBatch]:
        index, rates = shared.value
        for batch in batches:
            ads = find_all(index, batch["ad"].to_numpy())
            popularity = rates[ads]
            popularity[ads == ABSENT] = overall
            yield batch.append_column("popularity", pa.array(popularity))

    rows = rows.select(*_KEPT, *linears, rows["true_ctr"].alias("ceiling"))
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
