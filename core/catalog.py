"""The ads, and for each category and brand its list of ads, best first."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from freshrank.core.arrays import Floats, Ints, Longs, Records, Words, has_bit
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import Index, build_index, find_all, group_rows

PRICE_LEVELS = 20
MISSING = 0  # the row of "no category" or "no brand", and the level of "no price"

# All that the scorer reads for each candidate, kept small so that it stays in cache.
CARD = np.dtype(
    [
        ("category", "<i4"),
        ("brand", "<i4"),
        ("logit", "<f4"),  # the sum of the weights that depend on the ad alone
        ("price_level", "<i4"),
    ]
)
DETAIL = np.dtype(
    [
        ("campaign", "<i8"),
        ("advertiser", "<i8"),
        ("price", "<f8"),  # NaN if unknown
        ("bid", "<f8"),  # NaN if none
        ("shown", "<i8"),
        ("clicked", "<i8"),
    ]
)


class Axis(NamedTuple):
    """Every known category, or brand. Row r's ads are `ads[starts[r]:starts[r + 1]]`."""

    lookup: Index
    starts: Longs
    ads: Ints
    trained: int  # the rows from this one on were added live


class Catalog(NamedTuple):
    """Rows that were added live differ between processes, so only their keys may be stored."""

    lookup: Index
    cards: Records
    details: Records
    axes: tuple[Axis, Axis]
    price_edges: Floats
    popular: Ints  # every ad that is not removed, in the order that fills up a recall set
    segment_ads: Ints  # by segment (see profiles.py), its most popular ads, padded with -1
    # A bit for each paused or removed ad. It changes in place, so copies of a catalog share it.
    paused: Words
    trained: int  # the rows from this one on were added live
    has_bids: bool


@inner_kernel
def is_paused(catalog: Catalog, ad: int) -> bool:
    return has_bit(catalog.paused, ad)


def are_paused(catalog: Catalog, ads: Ints) -> Records:
    """For each row, whether it may not be served. An ABSENT one may not."""
    return (ads < 0) | (catalog.paused[ads >> 5] >> (ads & 31) & 1 == 1)


def build_catalog(ads: pa.Table, seen: tuple[Longs, Longs]) -> Catalog:
    """Row r is row r of `ads`, an ADS table. Sort that by category, so that a list lies together.

    `seen` are further category and brand keys to know: those that only the behaviour log has.
    """
    cards, details = np.zeros(len(ads), CARD), np.zeros(len(ads), DETAIL)
    for name in ("campaign", "advertiser", "price"):
        details[name] = ads[name].to_numpy()
    details["bid"] = ads["bid"].to_numpy() if "bid" in ads.column_names else np.nan
    known = details["price"][~np.isnan(details["price"])]
    steps = np.arange(1, PRICE_LEVELS) / PRICE_LEVELS
    edges = np.unique(np.quantile(known, steps) if len(known) else []).astype(np.float32)
    cards["price_level"] = price_levels(details["price"], edges)
    axes = []
    for name, others in zip(("category", "brand"), seen, strict=True):
        keys = ads[name].to_numpy()
        index = build_index(np.unique(np.concatenate([[NO_ID], keys, others]).astype(np.int64)))
        cards[name] = find_all(index, keys)
        axes.append(Axis(index, np.empty(0, np.int64), np.empty(0, np.int32), len(index.keys)))
    index, no_ads = build_index(ads["ad"].to_numpy()), np.empty((1, 0), np.int32)
    paused, both = np.zeros(len(ads) // 32 + 1, np.uint32), (axes[0], axes[1])
    rest = (no_ads[0], no_ads, paused, len(ads), has_bids(details))
    catalog = Catalog(index, cards, details, both, edges, *rest)
    return order_ads(catalog, np.zeros(len(ads), np.float32))


def has_bids(details: Records) -> bool:
    return not np.isnan(details["bid"]).all()


def price_levels(prices: Records, edges: Floats) -> Records:
    return np.where(np.isnan(prices), MISSING, 1 + np.searchsorted(edges, prices))


def order_ads(catalog: Catalog, quality: Floats) -> Catalog:
    """The catalog with every list, and `popular`, in falling order of each ad's quality."""
    best = np.argsort(-quality, kind="stable").astype(np.int32)
    axes = []
    for name, axis in zip(("category", "brand"), catalog.axes, strict=True):
        starts, order = group_rows(catalog.cards[name][best], len(axis.lookup.keys))
        axes.append(axis._replace(starts=starts, ads=best[order]))
    return catalog._replace(axes=(axes[0], axes[1]), popular=best)
