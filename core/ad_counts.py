"""Ads' impressions and clicks since a model was trained, by key."""

import numpy as np

from freshrank.core.arrays import Ints, Longs, Records
from freshrank.core.catalog import Catalog
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT, Index, find, slot_of

AD_COUNT = np.dtype([("ad", "<i8"), ("shown", "<i8"), ("clicked", "<i8")])
MAX_ADS = 1 << 23  # feedback can name any id, so the table needs an end


@lean_kernel
def _enter(index: Index, held: int, ads: Longs, rows: Ints) -> int:
    for i in range(len(ads)):
        slot = slot_of(index.keys, index.slots, ads[i])
        if index.slots[slot] == ABSENT and held < len(index.keys):
            index.slots[slot], index.keys[held] = held, ads[i]
            held += 1
        rows[i] = index.slots[slot]
    return held


@lean_kernel
def _add_to(details: Records, lookup: Index, counts: Records) -> None:
    for count in counts:
        row = find(lookup, count["ad"])
        if row != ABSENT:
            details[row]["shown"] += count["shown"]
            details[row]["clicked"] += count["clicked"]


class AdCounts:
    def __init__(self) -> None:
        self._index = Index(np.empty(0, np.int64), np.full(1, ABSENT, np.int32))
        self._table, self._changed = np.zeros(0, AD_COUNT), np.zeros(0, bool)
        self._held = 0

    def __len__(self) -> int:
        return self._held

    def all(self) -> Records:
        return self._table[: self._held]

    def add(self, ads: Longs, shown: Records, clicked: Records) -> None:
        rows, kept = self._rows(ads)
        np.add.at(self._table["shown"], rows, shown[kept].astype(np.int64))
        np.add.at(self._table["clicked"], rows, clicked[kept].astype(np.int64))
        self._changed[rows] = True

    def put(self, counts: Records) -> None:
        rows, kept = self._rows(counts["ad"])
        self._table[rows] = counts[kept]

    def take_changed(self) -> Records:
        """The totals of the ads that `add` has touched since the last call."""
        rows = np.flatnonzero(self._changed)
        self._changed[rows] = False
        return self._table[rows]

    def added_to(self, catalog: Catalog) -> Records:
        """A copy of the catalog's details, with these counts on top of its own."""
        details = catalog.details.view(np.uint8).copy().view(catalog.details.dtype)
        _add_to(details, catalog.lookup, self.all())
        return details

    def _rows(self, ads: Longs) -> tuple[Ints, Records]:
        """The rows of those ads for which there is room, and which they are."""
        if len(self._table) < min(self._held + len(ads), MAX_ADS):
            self._grow(min(1 << (self._held + len(ads)).bit_length(), MAX_ADS))
        rows, before = np.empty(len(ads), np.int32), self._held
        self._held = _enter(self._index, before, np.array(ads, np.int64), rows)
        self._table["ad"][before : self._held] = self._index.keys[before : self._held]
        kept = rows != ABSENT
        return rows[kept], kept

    def _grow(self, size: int) -> None:
        keys, more = self._index.keys[: self._held], size - len(self._table)
        self._index = Index(np.empty(size, np.int64), np.full(2 * size, ABSENT, np.int32))
        _enter(self._index, 0, keys, np.empty(len(keys), np.int32))
        self._table = np.concatenate([self._table, np.zeros(more, AD_COUNT)])
        self._changed = np.concatenate([self._changed, np.zeros(more, bool)])
