"""A small model that needs no training, and stored states read in plain Python."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from freshrank.core.catalog import build_catalog
from freshrank.core.exposure import OUTCOMES
from freshrank.core.ids import NO_ID, id_keys
from freshrank.core.linear import new_linear
from freshrank.core.model import Model
from freshrank.core.profiles import build_profiles
from freshrank.core.rules import rules_from
from freshrank.core.state import EXPOSURE, HEADER, INTEREST, PLAN_ENTRY, join_states, split_states
from freshrank.core.taste import plain_taste
from freshrank.core.update import ACTION, FEEDBACK, Updater
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import PROFILES

PV, FAV, CART, BUY = range(4)
NOON = 1_500_000_000
ADS, CATEGORIES, BRANDS = 1200, 12, 50
DEFAULTS = Settings()


def shop(spell=lambda kind, number: number):
    """Ad n is in category n // 100, and of brand n % 50."""
    rows = range(ADS)
    ids = {
        "ad": [spell("ad", n) for n in rows],
        "category": [spell("category", n * CATEGORIES // ADS) for n in rows],
        "brand": [spell("brand", n % BRANDS) for n in rows],
    }
    keys = {kind: id_keys(own)[0] for kind, own in ids.items()}
    ones = np.ones(ADS, np.int64)
    ads = pa.table(keys | {"campaign": ones, "advertiser": ones, "price": np.arange(ADS) + 0.5})
    catalog = build_catalog(ads, (keys["category"], keys["brand"]))
    axis_labels = []
    for kind, axis in zip(("category", "brand"), catalog.axes, strict=True):
        by_key = dict(zip(keys[kind].tolist(), ids[kind], strict=True))
        axis_labels.append(_labels([by_key.get(key) for key in axis.lookup.keys.tolist()]))
    tastes = tuple(plain_taste(len(axis.lookup.keys)) for axis in catalog.axes)
    linear = new_linear([()], np.zeros(0, np.float32), 0.05)
    profiles = build_profiles(PROFILES.empty_table())
    return Model("v1", catalog, tastes, (), linear, *profiles, _labels(ids["ad"]), (*axis_labels,))


def _labels(ids):
    return pa.table({"id": ids, "name": pa.nulls(len(ids), pa.string())})


class Action(NamedTuple):
    category: int
    brand: int
    id: int
    time: int
    kind: int


def event(time, behavior=PV, category=NO_ID, brand=NO_ID, id_=NO_ID):
    return Action(category, brand, id_, time, behavior)


def feedback(time, kind, ad=1, request=1):
    return Action(ad, 0, request, time, FEEDBACK + kind)


class Folder:
    """Applies actions as the stream does: each batch to the bytes that the last one left."""

    def __init__(self, model, settings=DEFAULTS):
        self._updater = Updater(model, rules_from(settings))

    def many(self, stored, batches):
        """One batch for each user. Gives their new bytes, and the outcomes that occurred."""
        actions = np.concatenate([np.array(batch, ACTION) for batch in batches])
        starts = np.cumsum([0, *map(len, batches)])
        order = np.arange(len(actions), dtype=np.int32)
        new, counts = self._updater.update(join_states(stored), actions, order, starts, 1)
        return split_states(new), {k: n for k, n in zip(OUTCOMES, counts, strict=True) if n}

    def __call__(self, *batches):
        stored = [None]
        for batch in batches:
            stored, _ = self.many(stored, [batch])
        return stored[0]


class State:
    """A stored value, read as docs/formats.md describes it."""

    def __init__(self, stored):
        self.header, at, tables = np.frombuffer(stored, HEADER, 1)[0], HEADER.itemsize, []
        kinds = [INTEREST, INTEREST, EXPOSURE, np.dtype("<i8"), PLAN_ENTRY]
        sizes = self.header["sizes"].tolist()
        if len(stored) < at + np.dot(sizes, [kind.itemsize for kind in kinds]):
            kinds[:2] = [np.dtype([("key", "<u4"), *INTEREST.descr[1:]])] * 2
        for kind, size in zip(kinds, sizes, strict=True):
            tables.append(np.frombuffer(stored, kind, size, at))
            at += size * kind.itemsize
        assert at == len(stored)
        self.categories, self.brands = (table.astype(INTEREST) for table in tables[:2])
        self.exposures, self.event_ids, self.plan = tables[2:]

    def interests(self):
        """By axis and key: the time, each behaviour's count, and the fast and slow scores."""
        return {
            (axis, key): (time, [counts >> 5 * code & 31 for code in range(4)], fast, slow)
            for axis, table in enumerate((self.categories, self.brands))
            for key, time, counts, fast, slow in table.tolist()
        }
