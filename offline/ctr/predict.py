"""Models' predictions for the impressions of a period, each from what came before it."""

from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from scipy.special import expit

from freshrank.core.arrays import Floats, Ints
from freshrank.core.catalog import Catalog
from freshrank.core.descent import row_logits
from freshrank.core.linear import Linear, weight_indices
from freshrank.core.model import Model
from freshrank.core.profiles import Profiles
from freshrank.core.rules import rules_from
from freshrank.offline.ctr.blocks import Batches
from freshrank.offline.ctr.examples import EXAMPLES, FOREVER, World, replayed
from freshrank.offline.ctr.tally import BINS, metrics, tally_of
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset

_BATCH_ROWS = 1 << 16


def logits_of(linear: Linear, fields: Ints) -> Floats:
    return row_logits(linear.weights, weight_indices(linear, fields))


def predictions(
    spark: SparkSession,
    dataset: Dataset,
    catalog: Catalog,
    profiles: Profiles,
    settings: Settings,
    linears: dict[str, Linear],
    start: int,
    end: int | None = None,
) -> DataFrame:
    """The EXAMPLES from `start` to before `end`, with a column of click rates for each model.

    The models must come from one training run. A user's rows lie together, in time order.
    """
    shared = spark.sparkContext.broadcast(linears)

    def predict(_: int, rows: pa.Table, fields: Ints) -> Batches:
        for name, linear in shared.value.items():
            rows = rows.append_column(name, pa.array(expit(logits_of(linear, fields))))
        yield from rows.combine_chunks().to_batches(_BATCH_ROWS)

    world = World(catalog, profiles, rules_from(settings), next(iter(linears.values())).overall_ctr)
    schema = from_arrow_schema(pa.schema([*EXAMPLES, *((name, pa.float32()) for name in linears)]))
    period = (start, FOREVER if end is None else end)
    return replayed(spark, dataset, world, period, predict, schema)


def validate(
    spark: SparkSession, dataset: Dataset, model: Model, settings: Settings, start: int, end: int
) -> dict[str, Any]:
    """Any version's metrics on a period, in the form of a report's `validation`."""
    shared = spark.sparkContext.broadcast(model.linear)

    def count(_: int, rows: pa.Table, fields: Ints) -> Batches:
        tally = tally_of(logits_of(shared.value, fields), rows["clicked"].to_numpy()).ravel()
        yield pa.record_batch({"bin": np.flatnonzero(tally), "rows": tally[tally > 0]})

    world = World(model.catalog, model.profiles, rules_from(settings), model.linear.overall_ctr)
    counts = replayed(spark, dataset, world, (start, end), count, "bin long, rows long").toArrow()
    tally = np.bincount(counts["bin"].to_numpy(), counts["rows"].to_numpy(), 2 * BINS)
    return {"start": start, "end": end, **metrics(tally.astype(np.int64).reshape(2, BINS))}
