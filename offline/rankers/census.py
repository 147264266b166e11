"""Chooses the values that are common enough to learn about."""

import numpy as np

from freshrank.core.arrays import Longs, Records
from freshrank.core.features import FIELDS
from freshrank.core.lookup import number_keys
from freshrank.core.rerankers.vocabulary import RARE, Vocabulary, value_keys
from freshrank.offline.rankers.rows import Rows

_LEAST_ROWS = 30  # the regression's own weights cover rarer values
_MOST_VALUES = 20_000  # of a field
_BATCH_ROWS = 1 << 17


def take_census(rows: Rows) -> tuple[Vocabulary, Longs]:
    """The vocabulary, and how many rows have each code."""
    keys: Longs = np.empty(0, np.int64)
    counts: Records = np.empty(0)
    for batch in rows.batches(_BATCH_ROWS):
        more = value_keys(batch.rows.fields).ravel()
        index, places = number_keys(np.concatenate([keys, more]))
        keys, counts = index.keys.copy(), np.bincount(places, np.append(counts, np.ones(len(more))))
    order = np.lexsort((keys, -counts))
    keys, counts = keys[order], counts[order]
    kept_keys: list[Records] = []
    kept_counts: list[Records] = []
    for field in range(len(FIELDS)):
        own = np.flatnonzero(keys >> 32 == field)
        common = own[counts[own] >= _LEAST_ROWS][:_MOST_VALUES]
        kept_keys += [[field << 32 | RARE], keys[common]]
        kept_counts += [[counts[own].sum() - counts[common].sum()], counts[common]]
    vocabulary = Vocabulary({"keys": np.concatenate(kept_keys)})
    return vocabulary, np.concatenate(kept_counts).astype(np.int64)
