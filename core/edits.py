"""What a run of changes comes to: for each id, the latest value of each field that was given.

It does not depend on a model version, and grows with the ids named, not with the changes.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from freshrank.core.arrays import Longs, Records
from freshrank.core.lookup import ABSENT, Index, build_index, find_all
from freshrank.schemas.tables import ADS, PROFILES

STATUSES = ("active", "paused", "removed")
ACTIVE, PAUSED, REMOVED = range(len(STATUSES))
# An ad that a model lacks is added by one of these. A price, bid or status alone must not add it,
# or an old price change would bring back an ad that has since left the ads table.
DESCRIBING = ("category", "brand", "campaign", "advertiser", "title")

# The first column is the id. `given` has a bit for each field that the row sets.
_GIVEN = pa.field("given", pa.uint16())
AD_CHANGES = ADS.append(pa.field("status", pa.int8())).append(_GIVEN)
PROFILE_CHANGES = PROFILES.append(_GIVEN)


def field_bits(schema: pa.Schema) -> dict[str, int]:
    """An id and its `_text` twin are one field."""
    names = [name for name in schema.names[:-1] if not name.endswith("_text")]
    return {name: 1 << place for place, name in enumerate(names)}


def gives(changes: pa.Table, *names: str) -> Records:
    """For each row, whether it sets any of these fields."""
    bits = field_bits(changes.schema)
    return changes["given"].to_numpy() & sum(bits[name] for name in names) != 0


@dataclass(frozen=True)
class Edits:
    rows: pa.Table  # one for each id, in the order that they were first named
    lookup: Index
    revision: int  # counts the merges
    revised: Longs  # by row, the last revision that set more than its status
    latest: dict[str, int]  # by field, the last revision that set it

    def sets_since(self, revision: int, *names: str) -> bool:
        return any(self.latest.get(name, 0) > revision for name in names)


def no_edits(schema: pa.Schema) -> Edits:
    nothing = np.zeros(0, np.int64)
    return Edits(schema.empty_table(), build_index(nothing), 0, nothing, {})


def merge(edits: Edits, parts: Sequence[pa.Table]) -> Edits:
    """Applies tables of changes, oldest first. Columns that they leave alone are not copied."""
    if not sum(map(len, parts)):
        return edits
    changes, held, revision = pa.concat_tables(parts), len(edits.rows), edits.revision + 1
    keys, given, lookup = changes.column(0).to_numpy(), changes["given"].to_numpy(), edits.lookup
    if ABSENT in (targets := find_all(lookup, keys)):
        lookup = build_index(np.concatenate([lookup.keys, keys[targets == ABSENT]]))
        targets = find_all(lookup, keys)
    both, places = pa.concat_tables([edits.rows, changes]), held + np.arange(len(changes))
    # A new id starts as one of its own changes, which holds blanks in the fields that it omits.
    start = np.arange(len(lookup.keys))
    start[targets[targets >= held]] = places[targets >= held]
    columns = dict(zip(edits.rows.column_names, edits.rows.columns, strict=True))
    bits, latest = field_bits(changes.schema), dict(edits.latest)
    for name, bit in bits.items():
        setting, sources = given & bit != 0, start
        if setting.any():
            last = np.full(len(start), -1)
            np.maximum.at(last, targets[setting], places[setting])
            sources, latest[name] = np.where(last < 0, start, last), revision
        if setting.any() or len(start) > held:
            columns |= {
                it: both[it].take(sources) for it in (name, f"{name}_text") if it in columns
            }
    columns["given"] = np.pad(edits.rows["given"].to_numpy(), (0, len(start) - held))
    np.bitwise_or.at(columns["given"], targets, given)
    revised = np.pad(edits.revised, (0, len(start) - held))
    revised[targets[given != bits.get("status", 0)]] = revision
    rows = pa.table(columns, schema=changes.schema)
    return Edits(rows, lookup, revision, revised, latest)


def edited_table(table: pa.Table, changes: pa.Table) -> pa.Table:
    """An ADS or PROFILES table with changes applied. Ids that it lacks come last."""
    schema, bits = changes.schema, field_bits(changes.schema)
    blanks = {"status": np.zeros(len(table), np.int8)}
    blanks["given"] = np.full(len(table), sum(bits.values()), np.uint16)
    whole = [blanks[name] if name in blanks else table[name] for name in schema.names]
    merged = merge(no_edits(schema), [pa.table(whole, schema=schema), changes])
    return merged.rows.select(table.column_names)


def mark_paused(paused: Records, lookup: Index, changes: pa.Table) -> None:
    """Sets and clears the bits of the ads whose status these changes give."""
    setting = gives(changes, "status")
    rows = find_all(lookup, changes["ad"].to_numpy()[setting])[::-1]
    stopped = changes["status"].to_numpy()[setting][::-1] != ACTIVE
    rows, last = np.unique(rows, return_index=True)
    rows, stopped = rows[rows != ABSENT], stopped[last][rows != ABSENT]
    words, bits = rows >> 5, np.uint32(1) << (rows & 31).astype(np.uint32)
    np.bitwise_or.at(paused, words[stopped], bits[stopped])
    np.bitwise_and.at(paused, words[~stopped], ~bits[~stopped])
