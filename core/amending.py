"""A trained model with live edits applied.

Each result is a new Model that shares what did not change with the one before, so a request in
progress never sees half a change. Only the bitset of paused ads is written in place.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from freshrank.core.arrays import Ints, Records, as_int
from freshrank.core.catalog import CARD, DETAIL, Catalog, has_bids, price_levels
from freshrank.core.edits import DESCRIBING, REMOVED, Edits, gives
from freshrank.core.features import FIELDS, fill_ad
from freshrank.core.ids import NO_ID
from freshrank.core.jit import lean_kernel
from freshrank.core.linear import BY_AD, Linear, group_sum
from freshrank.core.lookup import ABSENT, build_index, find_all
from freshrank.core.model import Model
from freshrank.core.profiles import KEPT, Overrides, encode_values
from freshrank.core.relisting import (
    extended_labels,
    extended_lookup,
    lists_digest,
    relisted,
    renamed,
)
from freshrank.schemas.tables import PROFILE_FIELDS

MAX_ADDED = 4_000_000  # sizes the bitset, which cannot grow while it is shared
_AXES = ("category", "brand")
_BLANK_DETAILS = {"campaign": NO_ID, "advertiser": NO_ID, "price": np.nan, "bid": np.nan}


class Amender:
    """Keeps one version up with edits that only grow. Whoever reads statuses sets `paused`."""

    def __init__(self, trained: Model) -> None:
        paused = np.zeros((trained.catalog.trained + MAX_ADDED) // 32 + 1, np.uint32)
        self.trained = trained
        self.model = replace(trained, catalog=trained.catalog._replace(paused=paused))
        self.left_out = 0  # ads past MAX_ADDED
        self._ads_revision = self._profiles_revision = 0
        self._removed = np.zeros(0, np.int32)

    def amend(self, ads: Edits, profiles: Edits) -> Model:
        if ads.revision > self._ads_revision:
            self.model, self._removed = self._with_ads(ads)
            self._ads_revision = ads.revision
        if profiles.revision > self._profiles_revision:
            self.model, self._profiles_revision = self._with_profiles(profiles), profiles.revision
        return self.model

    def _with_ads(self, edits: Edits) -> tuple[Model, Ints]:
        model, catalog, seen = self.model, self.model.catalog, self._ads_revision
        rows = find_all(catalog.lookup, edits.lookup.keys)
        waiting = np.flatnonzero((rows == ABSENT) & gives(edits.rows, *DESCRIBING))
        new = waiting[: catalog.trained + MAX_ADDED - len(catalog.cards)]
        self.left_out = len(waiting) - len(new)
        if len(new):
            rows[new] = len(catalog.cards) + np.arange(len(new))
            keys = np.concatenate([catalog.lookup.keys, edits.lookup.keys[new]])
            catalog = catalog._replace(lookup=build_index(keys))
        known = rows != ABSENT
        touched = np.flatnonzero(known & (edits.revised > seen))
        removed = rows[known & (edits.rows["status"].to_numpy() == REMOVED)]
        relist = bool(len(new)) or edits.sets_since(seen, *_AXES)
        relist |= not np.array_equal(removed, self._removed)
        if not (len(touched) or relist):
            return model, removed
        catalog = _with_details(catalog, rows[touched], edits.rows.take(touched))
        model = replace(model, catalog=catalog)
        if relist:
            model = self._relisted(model, edits.rows, rows, removed)
        if len(new) or edits.sets_since(seen, "title"):
            model = replace(model, ad_labels=self._ad_labels(edits.rows, rows))
        if model.predicts_clicks:
            _price_in(model.catalog, model.linear, rows[touched], np.zeros(len(FIELDS), np.int32))
        return model, removed

    def _relisted(self, model: Model, edits: pa.Table, rows: Ints, removed: Ints) -> Model:
        """Also writes each edited ad's category and brand into its card."""
        trained, catalog = self.trained.catalog, model.catalog
        is_removed = np.zeros(len(catalog.cards), bool)
        is_removed[removed] = True
        newest_first = rows[(rows != ABSENT) & ~is_removed[rows]][::-1]
        is_added = newest_first >= trained.trained
        axes, labels = [], []
        for name, axis, names in zip(_AXES, trained.axes, self.trained.axis_labels, strict=True):
            setting = np.flatnonzero((rows != ABSENT) & gives(edits, name))
            lookup, lists, new = extended_lookup(axis.lookup, edits[name].to_numpy()[setting])
            catalog.cards[name][rows[setting]] = lists
            ids = edits.select([name, f"{name}_text"]).take(setting[new])
            labels.append(extended_labels(names, *ids.columns))
            own = catalog.cards[name][newest_first]
            arrives = is_added | (own != trained.cards[name][np.where(is_added, 0, newest_first)])
            gone = is_removed.copy()
            gone[newest_first[arrives]] = True
            axes.append(relisted(axis, lookup, gone, newest_first[arrives], own[arrives]))
        kept = trained.popular[~is_removed[trained.popular]]
        popular, both = np.concatenate([kept, newest_first[is_added]]), (axes[0], axes[1])
        return replace(
            model,
            catalog=catalog._replace(axes=both, popular=popular),
            axis_labels=(labels[0], labels[1]),
            lists_digest=lists_digest(trained.axes, both),
        )

    def _ad_labels(self, edits: pa.Table, rows: Ints) -> pa.Table:
        added = np.flatnonzero(rows >= self.trained.catalog.trained)
        ids = edits.select(["ad", "ad_text"]).take(added[np.argsort(rows[added])])
        titled = np.flatnonzero((rows != ABSENT) & gives(edits, "title"))
        labels = extended_labels(self.trained.ad_labels, *ids.columns)
        return renamed(labels, rows[titled], edits["title"].take(titled))

    def _with_profiles(self, edits: Edits) -> Model:
        profiles = self.model.profiles
        codes = np.full((len(edits.rows) + 1, len(PROFILE_FIELDS)), KEPT, np.int16)
        if profiles.overrides:
            codes[: len(profiles.overrides.codes)] = profiles.overrides.codes
        touched = np.flatnonzero(edits.revised > self._profiles_revision)
        changes = edits.rows.take(touched)
        for column, name in enumerate(PROFILE_FIELDS):
            trained = self.trained.profile_values.get(name, [])
            own = encode_values(changes[name].combine_chunks(), trained)
            codes[touched, column] = np.where(gives(changes, name), own, KEPT)
        overrides = Overrides(edits.lookup, codes)
        return replace(self.model, profiles=profiles._replace(overrides=overrides))


def compile_amending(model: Model) -> None:
    """So that the first change does not compile while requests are served."""
    if model.predicts_clicks:
        _price_in(model.catalog, model.linear, np.zeros(0, np.int32), np.zeros(0, np.int32))


def _with_details(catalog: Catalog, ads: Ints, changes: pa.Table) -> Catalog:
    """A catalog with cards and details of its own, as long as its lookup."""
    size = len(catalog.lookup.keys)
    cards, details = _grown(catalog.cards, size, CARD), _grown(catalog.details, size, DETAIL)
    for name, blank in _BLANK_DETAILS.items():
        details[name][len(catalog.details) :] = blank
        setting = gives(changes, name)
        details[name][ads[setting]] = changes[name].to_numpy()[setting]
    cards["price_level"][ads] = price_levels(details["price"][ads], catalog.price_edges)
    bids = has_bids(details) if gives(changes, "bid").any() else catalog.has_bids
    return catalog._replace(cards=cards, details=details, has_bids=bids)


def _grown(records: Records, size: int, dtype: Records) -> Records:
    grown = np.zeros(size, dtype)
    # As bytes, the copy is several times quicker, and lets requests run meanwhile.
    grown[: len(records)].view(np.uint8)[:] = records.view(np.uint8)
    return grown


@lean_kernel
def _price_in(catalog: Catalog, linear: Linear, ads: Ints, fields: Ints) -> None:
    for ad in ads:
        shown, clicked = catalog.details[ad]["shown"], catalog.details[ad]["clicked"]
        fill_ad(catalog, as_int(ad), shown, clicked, linear.overall_ctr, fields)
        catalog.cards[ad]["logit"] = group_sum(linear, as_int(BY_AD), fields)
