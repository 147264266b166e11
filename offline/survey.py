"""One pass over a log: which keys it names, when it happened and who is in it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from freshrank.core.arrays import Longs
from freshrank.core.ids import NO_ID
from freshrank.offline.partitions import map_parts, user_hashes
from freshrank.stores.tables import Table

MINUTE = 60
_SKETCH = 20_000
_ID_COLUMNS = ("category", "brand", "ad")


class Survey(NamedTuple):
    # By id column, sorted by key: the key, its `_text` twin and the number of `events`.
    keys: dict[str, pa.Table]
    minutes: Longs  # those with events, as Unix seconds, in order
    events: Longs  # by minute
    hashes: NDArray[np.uint64]  # the lowest hashes of distinct users, in order

    @property
    def users(self) -> int:
        """Exact while they are few, and otherwise within about 1%."""
        if len(self.hashes) < _SKETCH:
            return len(self.hashes)
        return round(_SKETCH * 2.0**64 / float(self.hashes[-1]))

    def sample_limit(self, users: int) -> np.uint64:
        """Users whose hash is at most this make a fair sample of that size."""
        return np.uint64(self.hashes[min(users, len(self.hashes)) - 1])


def _totals(rows: pa.Table, name: str) -> pa.Table:
    """Adds up the events of each key. An ad also keeps a category and brand that it came with."""
    rest = [column for column in rows.column_names if column not in (name, "events")]
    sums = [*((column, "max") for column in rest), ("events", "sum")]
    totals = rows.group_by(name, use_threads=False).aggregate(sums)
    return totals.rename_columns([name, *rest, "events"])


def _survey_part(rows: pa.Table, until: int | None) -> Survey:
    if until is not None:
        rows = rows.filter(pc.less(rows["time"], until))
    rows = rows.append_column("events", pa.array(np.ones(len(rows), np.int64)))
    keys: dict[str, pa.Table] = {}
    for name in _ID_COLUMNS:
        if name in rows.column_names:
            with_ad = ["category", "brand"] if name == "ad" and keys else []
            named = rows.select([name, f"{name}_text", *with_ad, "events"])
            keys[name] = _totals(named.filter(pc.not_equal(rows[name], NO_ID)), name)
    minutes, events = np.unique(rows["time"].to_numpy() // MINUTE * MINUTE, return_counts=True)
    hashes = np.sort(user_hashes(pc.unique(rows["user"]).to_numpy()))
    return Survey(keys, minutes, events, hashes[:_SKETCH])


def _merge(left: Survey, right: Survey) -> Survey:
    keys = {
        name: _totals(pa.concat_tables([left.keys[name], right.keys[name]]), name)
        for name in left.keys
    }
    minutes, at = np.unique(np.concatenate([left.minutes, right.minutes]), return_inverse=True)
    events = np.bincount(at, np.concatenate([left.events, right.events])).astype(np.int64)
    return Survey(keys, minutes, events, np.union1d(left.hashes, right.hashes)[:_SKETCH])


def survey(spark: SparkSession, log: Table, until: int | None = None) -> Survey:
    """Surveys the behaviour or impression rows that lie strictly before `until`."""
    ids = _ID_COLUMNS if log.kind == "behaviors" else ("ad",)
    columns = ["user", "time", *ids, *(f"{name}_text" for name in ids)]
    parts = map_parts(spark, log, columns, partial(_survey_part, until=until))
    # Each task's answer names most keys, so the driver takes only a few.
    found = parts.treeReduce(_merge)
    return found._replace(keys={name: rows.sort_by(name) for name, rows in found.keys.items()})
