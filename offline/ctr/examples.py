"""Turns the logs into examples: each impression with its fields as of strictly before it.

A bucket of users is replayed by the code that serves.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.asof import EVENT, IMPRESSION, Log, fields_as_of
from freshrank.core.catalog import Catalog
from freshrank.core.features import FIELDS
from freshrank.core.lookup import build_index, find_all
from freshrank.core.profiles import Profiles, profile_codes
from freshrank.core.reranking import new_recent
from freshrank.core.rules import Rules
from freshrank.offline.blocks import Kinds
from freshrank.offline.ctr.counts import Timeline
from freshrank.offline.scratch import write_parquet
from freshrank.offline.users import ByUser, group_in_time
from freshrank.schemas.tables import IMPRESSIONS, PROFILE_FIELDS

FIELD_COLUMNS = [f"f_{name}" for name in FIELDS]
_KEPT = ("user", "user_text", "time", "ad", "ad_text", "clicked", "true_ctr")
# `row` is the impression's place in its table.
EXAMPLES = pa.schema(
    [
        ("row", pa.int64()),
        *((name, IMPRESSIONS.field(name).type) for name in _KEPT),
        *((name, pa.int32()) for name in FIELD_COLUMNS),
    ]
)
# A further column, for a ranker that reads it: the user's recent events, as their array's bytes.
RECENT = pa.field("recent", pa.binary(new_recent(1).nbytes))
_PROFILE_COLUMNS = [FIELDS.index(name) for name in PROFILE_FIELDS]
_BLOCK_ROWS = 2048  # that stay in cache while rows and columns swap


class World(NamedTuple):
    """What fields depend on besides the logs."""

    catalog: Catalog
    profiles: Profiles
    rules: Rules
    overall_ctr: Timeline | float  # as it stood at each time, or as a model fixed it
    recent: bool = False  # whether examples get the RECENT column


@dataclass(frozen=True)
class Examples:
    """A Parquet file in the EXAMPLES schema for each bucket of users."""

    files: dict[int, str]
    rows: int


def replay(kinds: Kinds, world: World, start: int) -> tuple[pa.Table, Ints]:
    """The examples from `start` on of a bucket that has impressions, and their fields."""
    shown, events = kinds["impressions"], kinds.get("behaviors")
    shown = shown.sort_by([(name, "ascending") for name in ("user", "time", "row")])
    users, firsts = np.unique(shown["user"].to_numpy(), return_index=True)
    times, rows = shown["time"].to_numpy(), np.empty(len(shown), IMPRESSION)
    for name in ("ad", "slot", "time", "clicked", "ad_shown", "ad_clicked"):
        rows[name] = shown[name].to_numpy()
    overall = world.overall_ctr
    rows["overall_ctr"] = overall.rate_before(times) if isinstance(overall, Timeline) else overall
    logs = _event_log(events, users), Log(rows, np.append(firsts, len(rows)))
    profiles = profile_codes(world.profiles, users)
    kept = shown.select(["row", *_KEPT]).filter(times >= start)
    recent = new_recent(len(kept) if world.recent else 0)
    fields = fields_as_of(*logs, profiles, start, world.catalog, world.rules, recent)
    examples = pa.table([*kept.columns, *_transposed(fields)], schema=EXAMPLES)
    if len(recent):
        packed = pa.Array.from_buffers(RECENT.type, len(recent), [None, pa.py_buffer(recent)])
        examples = examples.append_column(RECENT, packed)
    return examples, fields


def _event_log(events: pa.Table | None, users: Longs) -> Log:
    """The events of `users`, by time and then in the order of their table."""
    if events is None:
        return Log(np.empty(0, EVENT), np.zeros(len(users) + 1, np.int64))
    rows = np.empty(len(events), EVENT)
    for name in EVENT.names or ():
        rows[name] = events[name].to_numpy()
    # Group 0 takes the users who have no impressions.
    groups = 1 + find_all(build_index(users), events["user"].to_numpy())
    starts, order = group_in_time(groups, 1 + len(users), rows["time"])
    return Log(rows.take(order), starts[1:])


def _transposed(matrix: Ints) -> Ints:
    columns = np.empty(matrix.shape[::-1], np.int32)
    for at in range(0, len(matrix), _BLOCK_ROWS):
        columns[:, at : at + _BLOCK_ROWS] = matrix[at : at + _BLOCK_ROWS].T
    return columns


def field_matrix(examples: pa.Table | pa.RecordBatch, profiles: Profiles | None = None) -> Ints:
    """A row of FIELDS for each example. `profiles` replace those that it was made with."""
    columns: list[Records] = [np.asarray(examples[name]) for name in FIELD_COLUMNS]
    matrix = np.empty((len(examples), len(columns)), np.int32)
    for at in range(0, len(matrix), _BLOCK_ROWS):
        rows = slice(at, at + _BLOCK_ROWS)
        matrix[rows] = np.array([column[rows] for column in columns]).T
    if profiles:
        matrix[:, _PROFILE_COLUMNS] = profile_codes(profiles, examples["user"].to_numpy())
    return matrix


def write_examples(users: ByUser, world: World, uri: str) -> Examples:
    shared = users.buckets.context.broadcast(world)

    def write(bucket: int, own: Iterable[Kinds]) -> Iterator[tuple[int, str, int]]:
        for kinds in own:
            if "impressions" in kinds:
                rows, _ = replay(kinds, shared.value, 0)
                yield bucket, write_parquet(rows, uri), len(rows)

    written = users.buckets.mapPartitionsWithIndex(write).collect()
    shared.destroy()
    return Examples({bucket: file for bucket, file, _ in written}, sum(it[2] for it in written))
