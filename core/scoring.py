"""The logits of one request's candidates, with what they share computed once.

Most of the time goes to waiting for scattered memory. So cards and weights are read in short loops
of their own, where the waits overlap.
"""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Records, as_int, has_bit
from freshrank.core.catalog import MISSING, PRICE_LEVELS, Catalog
from freshrank.core.features import (
    AD_SEEN,
    BRAND_ID,
    CATEGORY_ID,
    FIELDS,
    FILTER_BITS,
    PRICE,
    Past,
    axis_value,
    fill_history,
    new_past,
    times_seen,
)
from freshrank.core.jit import inner_kernel
from freshrank.core.linear import (
    BY_CATEGORY,
    BY_PAIR,
    BY_PRICE,
    BY_USER,
    Linear,
    ad_logit,
    group_sum,
    weight_index,
)
from freshrank.core.rules import Rules
from freshrank.core.state import BRAND, CATEGORY, User
from freshrank.schemas.messages import MAX_LISTED

_SLOW_FIELDS = (FIELDS.index("category_slow"), FIELDS.index("brand_slow"))
_MEMO = np.dtype([("row", "<i4"), ("slow", "<i4"), ("part", "<i4")])
_MEMO_SIZE = 512
# Kinds of partial sum are the axes, then the pair: the groups of terms from BY_CATEGORY on.
_PAIR = BY_PAIR - BY_CATEGORY
_unsigned = np.uint64  # spares the check for a negative index


class Scorer(NamedTuple):
    """Room for scoring one request."""

    fields: Ints
    past: Past
    by_price: Floats
    memos: Records  # by axis: a direct-mapped cache of categories' and brands' parts
    parts: Ints  # by ad and axis, the part that it shares with others
    places: Ints  # by kind, then part and term: the weights to sum
    sums: Floats  # by kind and part


def new_scorer(linear: Linear) -> Scorer:
    fields, by_price = np.zeros(len(FIELDS), np.int32), np.zeros(PRICE_LEVELS + 1, np.float32)
    memos, parts = np.zeros((2, _MEMO_SIZE), _MEMO), np.empty((MAX_LISTED, 2), np.int32)
    places = np.empty((_PAIR + 1, MAX_LISTED * int(np.diff(linear.groups).max())), np.int32)
    sums = np.empty((_PAIR + 1, MAX_LISTED), np.float32)
    return Scorer(fields, new_past(), by_price, memos, parts, places, sums)


@inner_kernel
def _locate(linear: Linear, group: int, fields: Ints, places: Ints, part: int) -> None:
    first, terms = linear.groups[group], linear.groups[group + 1] - linear.groups[group]
    for term in range(terms):
        place = weight_index(linear.terms, first + term, fields, len(linear.weights))
        places[_unsigned(part * terms + term)] = place


@inner_kernel
def _add_up(linear: Linear, group: int, places: Ints, sums: Floats) -> None:
    terms = linear.groups[group + 1] - linear.groups[group]
    for part in range(len(sums)):
        total = np.float32(0)
        for term in range(terms):
            total += linear.weights[_unsigned(places[_unsigned(part * terms + term)])]
        sums[part] = total


@inner_kernel
def score_ads(
    user: User,
    ads: Ints,
    now: int,
    catalog: Catalog,
    linear: Linear,
    rules: Rules,
    scorer: Scorer,
    logits: Floats,
) -> None:
    """Needs `fill_user` to have filled the scorer's fields and past. Takes MAX_LISTED ads."""
    fields, past, memos = scorer.fields, scorer.past, scorer.memos
    parts, places, sums = scorer.parts, scorer.places, scorer.sums
    shared = group_sum(linear, as_int(BY_USER), fields)
    for level in range(len(scorer.by_price)):
        fields[PRICE] = level
        scorer.by_price[level] = shared + group_sum(linear, as_int(BY_PRICE), fields)
    for axis in range(BRAND + 1):
        for slot in range(_MEMO_SIZE):
            memos[axis, slot]["row"] = -1
    for i in range(len(ads)):
        level = catalog.cards[_unsigned(ads[i])]["price_level"]
        logits[i] = ad_logit(catalog, linear, as_int(ads[i]), fields) + scorer.by_price[level]
    categories = brands = 0
    for i in range(len(ads)):
        ad = as_int(ads[i])
        card = catalog.cards[_unsigned(ad)]
        fields[CATEGORY_ID] = axis_value(catalog, CATEGORY, as_int(card["category"]))
        fields[BRAND_ID] = axis_value(catalog, BRAND, as_int(card["brand"]))
        fields[PRICE] = card["price_level"]
        for axis in range(BRAND + 1):
            row = as_int(card["category"] if axis == CATEGORY else card["brand"])
            met = row if has_bit(past.known[axis], row & FILTER_BITS - 1) else as_int(MISSING)
            if axis == BRAND:
                row = met  # all the brands that the user has never met share one sum
            memo = memos[axis, row & _MEMO_SIZE - 1]
            if memo["row"] != row:
                key = catalog.axes[axis].lookup.keys[met]
                fill_history(user, axis, met, key, now, rules, past, fields)
                memo["row"], memo["slow"] = row, fields[_SLOW_FIELDS[axis]]
                memo["part"] = categories if axis == CATEGORY else brands
                categories, brands = categories + (axis == CATEGORY), brands + (axis == BRAND)
                _locate(linear, BY_CATEGORY + axis, fields, places[axis], as_int(memo["part"]))
            fields[_SLOW_FIELDS[axis]], parts[i, axis] = memo["slow"], memo["part"]
        seen = has_bit(past.known[2], ad & FILTER_BITS - 1)
        fields[AD_SEEN] = times_seen(user, ad, past) if seen else 0
        _locate(linear, as_int(BY_PAIR), fields, places[_PAIR], i)
    for kind, count in enumerate((categories, brands, len(ads))):
        _add_up(linear, BY_CATEGORY + kind, places[kind], sums[kind, :count])
    for i in range(len(ads)):
        logits[i] += sums[CATEGORY, parts[i, CATEGORY]] + sums[BRAND, parts[i, BRAND]]
        logits[i] += sums[_PAIR, i]
