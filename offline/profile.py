"""What a dataset holds: missing values, time ranges, and how well its tables join."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from freshrank.core.ids import NO_ID
from freshrank.schemas.settings import Settings
from freshrank.stores.progress import progress
from freshrank.stores.tables import Dataset, Table
from freshrank.stores.tables.layouts import LAYOUTS

_JOINS = [
    ("behaviors", "user", "profiles"),
    ("behaviors", "category", "ads"),
    ("behaviors", "brand", "ads"),
    ("behaviors", "ad", "ads"),
    ("impressions", "user", "profiles"),
    ("impressions", "user", "behaviors"),
    ("impressions", "ad", "ads"),
]


class Column(Struct, omit_defaults=True):
    missing: int
    distinct: int
    # For time and price: the least, the 1st, 50th and 99th percentile, and the most.
    range: list[float] | None = None
    counts: dict[str, int] | None = None  # for behavior and clicked


class Join(Struct):
    """The shares of a column's filled rows, and of its distinct ids, that another table has."""

    column: str
    to: str
    rows: float
    ids: float


class TableProfile(Struct):
    table: str
    rows: int
    rejected: int
    duplicates: int
    fingerprint: str
    simulated: bool
    columns: dict[str, Column]
    joins: list[Join]


def profile(dataset: Dataset, settings: Settings) -> list[TableProfile]:
    found = (dataset.behaviors, dataset.impressions, dataset.ads, dataset.profiles)
    tables = [table for table in found if table]
    with progress("Profiling"):
        counts = {
            table.kind: {
                name: _count_values(table, name)
                for name in LAYOUTS[table.kind].schema.names
                if not name.endswith("_text") and name != "true_ctr"
            }
            for table in tables
        }
    behaviors = list(settings.interest.weights)
    return [
        TableProfile(
            table.kind,
            table.rows,
            table.rejected,
            table.duplicates,
            table.fingerprint,
            dataset.simulated,
            {n: _column(n, each, table.rows, behaviors) for n, each in counts[table.kind].items()},
            [
                _join(name, to, counts[kind][name], counts[to][name])
                for kind, name, to in _JOINS
                if kind == table.kind and to in counts and len(counts[kind][name])
            ],
        )
        for table in tables
    ]


def _count_values(table: Table, name: str) -> pa.Table:
    """Each value that is not missing, in rising order, and how many rows have it."""

    def merged(piles: list[pa.Table]) -> pa.Table:
        sums = pa.concat_tables(piles).group_by("values").aggregate([("counts", "sum")])
        return sums.rename_columns({"counts_sum": "counts"})

    piles: list[pa.Table] = []
    for part in table.scan([name]):
        column = part[name].drop_null()
        if pa.types.is_int64(column.type):
            column = column.filter(pc.not_equal(column, NO_ID))
        piles.append(pa.Table.from_struct_array(column.value_counts()))
        if len(piles) > 16:
            piles = [merged(piles)]
    return merged(piles).sort_by("values")


def _column(name: str, counted: pa.Table, rows: int, behaviors: list[str]) -> Column:
    values, counts = counted["values"], counted["counts"].to_numpy()
    column = Column(missing=rows - int(counts.sum()), distinct=len(counted))
    if name in ("time", "price") and len(counted):
        ranks = np.array([0, 0.01, 0.5, 0.99, 1]) * counts.sum()
        column.range = values.take(np.searchsorted(counts.cumsum(), ranks)).to_pylist()
    if name in ("behavior", "clicked"):
        names = behaviors if name == "behavior" else ["no", "yes"]
        column.counts = {names[v]: int(n) for v, n in zip(values.to_pylist(), counts, strict=True)}
    return column


def _join(name: str, to: str, ours: pa.Table, theirs: pa.Table) -> Join:
    counts = ours["counts"].to_numpy()
    known = np.isin(ours["values"].to_numpy(), theirs["values"].to_numpy())
    rows = float(counts[known].sum() / counts.sum())
    return Join(name, to, round(rows, 6), round(float(known.mean()), 6))
