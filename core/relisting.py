"""A trained catalog's lists of ads and its labels, once ads have come, moved and gone."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh32

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.catalog import Axis
from freshrank.core.lookup import ABSENT, Index, build_index, find_all, group_rows

# No click says yet how good a newcomer is. They take places 2, 6, 10 and so on of their list.
_TRAINED_BETWEEN = 3


def extended_lookup(trained: Index, keys: Longs) -> tuple[Index, Ints, Longs]:
    """A lookup that knows these keys too, their rows, and where among them each new one is.

    New keys are added in their own order, so that equal edits give equal rows in every process.
    """
    rows = find_all(trained, keys)
    unknown = np.flatnonzero(rows == ABSENT)
    if not len(unknown):
        return trained, rows, unknown
    new, first, places = np.unique(keys[unknown], return_index=True, return_inverse=True)
    rows[unknown] = len(trained.keys) + places
    return build_index(np.concatenate([trained.keys, new])), rows, unknown[first]


def relisted(trained: Axis, lookup: Index, gone: Records, newcomers: Ints, lists: Ints) -> Axis:
    """The lists without the ads that `gone` marks, and with each newcomer in its list."""
    leaving = np.flatnonzero(gone[trained.ads])
    starts = np.pad(trained.starts, (0, len(lookup.keys) - trained.trained), "edge")
    starts -= np.searchsorted(leaving, starts)
    before, order = group_rows(lists, len(lookup.keys))
    lists = lists[order]
    depths = 1 + _TRAINED_BETWEEN * (np.arange(len(order)) - before[lists])
    places = np.minimum(starts[lists] + depths, starts[lists + 1])
    ads = np.insert(np.delete(trained.ads, leaving), places, newcomers[order])
    return Axis(lookup, starts + before, ads, trained.trained)


def lists_digest(trained: tuple[Axis, Axis], axes: tuple[Axis, Axis]) -> int:
    """Differs if a row means another key, or if a list that a plan left out now has ads."""
    digest, differs = xxh32(), False
    for old, new in zip(trained, axes, strict=True):
        had, has = np.diff(old.starts) > 0, np.diff(new.starts) > 0
        has[: old.trained] &= ~had
        added, gained = new.lookup.keys[old.trained :], np.flatnonzero(has)
        digest.update(np.concatenate([[len(added), len(gained)], added, gained]).tobytes())
        differs |= bool(len(added) or len(gained))
    return digest.intdigest() if differs else 0


def are_integers(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Which ids are integers, going by their `_text` twins. Only a negative integer has one."""
    return pc.match_substring_regex(texts, r"^-[1-9][0-9]{0,18}$").fill_null(True)


def extended_labels(labels: pa.Table, keys: pa.ChunkedArray, texts: pa.ChunkedArray) -> pa.Table:
    """The labels with further rows, from an id column and its `_text` twin."""
    if not len(keys):
        return labels
    old, columns = labels["id"], {}
    was_text = pa.types.is_string(old.type)
    if not was_text and texts.null_count == len(texts):
        columns["id"] = _joined(old.cast(pa.int64()), keys)
    else:
        columns["id"] = _joined(old.cast(pa.string()), pc.coalesce(texts, keys.cast(pa.string())))
        is_mixed = "integer" in labels.column_names
        integers = labels["integer"] if is_mixed else pc.and_(old.is_valid(), not was_text)
        columns["integer"] = _joined(integers, are_integers(texts))
    columns["name"] = _joined(labels["name"], pa.chunked_array([pa.nulls(len(keys), pa.string())]))
    return pa.table(columns)


def renamed(labels: pa.Table, rows: Ints, names: pa.ChunkedArray) -> pa.Table:
    if not len(rows):
        return labels
    sources = np.arange(len(labels))
    sources[rows] = len(labels) + np.arange(len(rows))
    column = _joined(labels["name"], names).take(sources)
    return labels.set_column(labels.column_names.index("name"), "name", column)


def _joined(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.Array:
    # In one piece, or each `take` of a request would join the pieces again.
    return pa.concat_arrays([*first.chunks, *second.chunks])
