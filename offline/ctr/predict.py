"""Models' predictions for the impressions of a period, each from what came before it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema
from scipy.special import expit

from freshrank.core.arrays import Ints
from freshrank.core.catalog import Catalog
from freshrank.core.linear import Linear
from freshrank.core.model import Model
from freshrank.core.profiles import Profiles
from freshrank.core.reranking import Reranker, open_reranker
from freshrank.core.rules import rules_from
from freshrank.offline.blocks import Batches, Kinds, gather
from freshrank.offline.ctr.examples import EXAMPLES, World, replay
from freshrank.offline.ctr.shortlists import logits_of, shortlist_of
from freshrank.offline.ctr.tally import BINS, metrics, tally_of
from freshrank.offline.users import FOREVER, user_blocks
from freshrank.schemas.settings import Settings
from freshrank.stores.tables import Dataset

_BATCH_ROWS = 1 << 16


def _reads_recent(*rerankers: Reranker | None) -> bool:
    return any(each and each.reads_recent for each in rerankers)


def _replayed(
    spark: SparkSession,
    dataset: Dataset,
    world: World,
    period: tuple[int, int],
    finish: Callable[[pa.Table, Ints], Batches],
    schema: Any,
) -> DataFrame:
    """Runs `finish(examples, their fields)` on the impressions from start to before end."""
    shared, (start, end) = spark.sparkContext.broadcast(world), period

    def work(_: int, kinds: Kinds) -> Batches:
        if "impressions" in kinds:
            rows, fields = replay(kinds, shared.value, start)
            if len(rows):
                yield from finish(rows, fields)

    return gather(*user_blocks(spark, dataset.behaviors, dataset.impressions, end), work, schema)


def predictions(
    spark: SparkSession,
    dataset: Dataset,
    catalog: Catalog,
    profiles: Profiles,
    settings: Settings,
    linears: dict[str, Linear],
    start: int,
    rerankers: Sequence[Reranker] = (),
) -> DataFrame:
    """The EXAMPLES from `start` on, with a column of click rates for each model.

    The models must come from one training run, and `rerankers` build on the first of `linears`.
    A user's rows lie together, in time order.
    """
    shared = spark.sparkContext.broadcast((linears, rerankers))

    def predict(examples: pa.Table, fields: Ints) -> Batches:
        regressions, others = shared.value
        logits = {name: logits_of(linear, fields) for name, linear in regressions.items()}
        if others:
            shortlist = shortlist_of(examples, fields, next(iter(regressions.values())))
            logits |= {each.name: open_reranker(each)(shortlist) for each in others}
        rows = examples.select(EXAMPLES.names)
        for name, own in logits.items():
            rows = rows.append_column(name, pa.array(expit(own)))
        yield from rows.combine_chunks().to_batches(_BATCH_ROWS)

    overall, recent = next(iter(linears.values())).overall_ctr, _reads_recent(*rerankers)
    world = World(catalog, profiles, rules_from(settings), overall, recent)
    names = [*linears, *(each.name for each in rerankers)]
    schema = from_arrow_schema(pa.schema([*EXAMPLES, *((name, pa.float32()) for name in names)]))
    return _replayed(spark, dataset, world, (start, FOREVER), predict, schema)


def validate(
    spark: SparkSession, dataset: Dataset, model: Model, settings: Settings, start: int, end: int
) -> dict[str, Any]:
    """Any version's metrics on a period, in the form of a report's `validation`."""
    shared = spark.sparkContext.broadcast((model.linear, model.reranker))

    def count(rows: pa.Table, fields: Ints) -> Batches:
        linear, reranker = shared.value
        shortlist = shortlist_of(rows, fields, linear)
        logits = open_reranker(reranker)(shortlist) if reranker else shortlist.logits
        tally = tally_of(logits, rows["clicked"].to_numpy()).ravel()
        yield pa.record_batch({"bin": np.flatnonzero(tally), "rows": tally[tally > 0]})

    overall, recent = model.linear.overall_ctr, _reads_recent(model.reranker)
    world = World(model.catalog, model.profiles, rules_from(settings), overall, recent)
    counts = _replayed(spark, dataset, world, (start, end), count, "bin long, rows long").toArrow()
    tally = np.bincount(counts["bin"].to_numpy(), counts["rows"].to_numpy(), 2 * BINS)
    return {"start": start, "end": end, **metrics(tally.astype(np.int64).reshape(2, BINS))}
