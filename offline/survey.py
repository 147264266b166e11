"""One pass over a log: which keys it names, when it happened and who is in it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import SparkSession

from freshrank.core.arrays import Longs
from freshrank.core.ids import NO_ID
from freshrank.core.lookup import build_index, number_keys
from freshrank.offline.blocks import before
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
    index, places = number_keys(rows[name].to_numpy())
    count, texts = len(index.keys), rows[f"{name}_text"]
    spelt, example = np.flatnonzero(texts.is_valid()), np.full(count, -1)
    example[places[spelt]] = spelt
    totals = {name: index.keys, f"{name}_text": texts.take(pa.array(example, mask=example < 0))}
    for axis in _ID_COLUMNS:
        if axis != name and axis in rows.column_names:
            totals[axis] = np.full(count, NO_ID)
            np.maximum.at(totals[axis], places, rows[axis].to_numpy())
    events = rows["events"].to_numpy() if "events" in rows.column_names else None
    totals["events"] = np.bincount(places, events, count).astype(np.int64)
    return pa.table(totals).filter(index.keys != NO_ID)


def _survey_part(rows: pa.Table, until: int | None) -> Survey:
    rows = rows if until is None else before(rows, until)
    keys: dict[str, pa.Table] = {}
    for name in _ID_COLUMNS:
        if name in rows.column_names:
            with_ad = ["category", "brand"] if name == "ad" and keys else []
            keys[name] = _totals(rows.select([name, f"{name}_text", *with_ad]), name)
    minutes, events = np.unique(rows["time"].to_numpy() // MINUTE * MINUTE, return_counts=True)
    hashes = np.sort(user_hashes(build_index(rows["user"].to_numpy()).keys))
    return Survey(keys, minutes, events, hashes[:_SKETCH])


def _merge(*parts: Survey) -> Survey:
    by_part, *arrays = zip(*parts, strict=True)
    keys = {
        name: _totals(pa.concat_tables(own[name] for own in by_part), name) for name in by_part[0]
    }
    times, events, hashes = map(np.concatenate, arrays)
    minutes, at = np.unique(times, return_inverse=True)
    hashes = np.unique(hashes)[:_SKETCH]
    return Survey(keys, minutes, np.bincount(at, events).astype(np.int64), hashes)


def survey(spark: SparkSession, log: Table, until: int | None = None) -> Survey:
    """Surveys the behaviour or impression rows that lie strictly before `until`."""
    ids = _ID_COLUMNS if log.kind == "behaviors" else ("ad",)
    columns = ["user", "time", *ids, *(f"{name}_text" for name in ids)]
    parts = map_parts(spark, log, columns, partial(_survey_part, until=until))
    # A merge costs as much as there are keys, so a task makes one, and the driver only a few.
    found = parts.mapPartitions(lambda own: [_merge(*own)]).treeReduce(_merge)
    return found._replace(keys={name: rows.sort_by(name) for name, rows in found.keys.items()})
