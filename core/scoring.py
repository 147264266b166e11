"""The logits of one request's candidates, with what they share computed once."""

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
    BY_BRAND_HISTORY,
    BY_CATEGORY,
    BY_PAIR,
    BY_PRICE,
    BY_USER,
    Linear,
    ad_logit,
    group_sum,
)
from freshrank.core.rules import Rules
from freshrank.core.state import BRAND, CATEGORY, User

_SLOW_FIELDS = (FIELDS.index("category_slow"), FIELDS.index("brand_slow"))
_MEMO = np.dtype([("row", "<i4"), ("slow", "<i4"), ("sum", "<f4")])
_MEMO_SIZE = 512


class Scorer(NamedTuple):
    """Room for scoring one request."""

    fields: Ints
    past: Past
    by_price: Floats
    memos: Records  # by axis: a direct-mapped cache of the sums of categories and brands


def new_scorer() -> Scorer:
    fields, by_price = np.zeros(len(FIELDS), np.int32), np.zeros(PRICE_LEVELS + 1, np.float32)
    return Scorer(fields, new_past(), by_price, np.zeros((2, _MEMO_SIZE), _MEMO))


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
    """Needs `fill_user` to have filled the scorer's fields and past."""
    fields, past, memos = scorer.fields, scorer.past, scorer.memos
    shared = group_sum(linear, as_int(BY_USER), fields)
    for level in range(len(scorer.by_price)):
        fields[PRICE] = level
        scorer.by_price[level] = shared + group_sum(linear, as_int(BY_PRICE), fields)
    for axis in range(BRAND + 1):
        for slot in range(_MEMO_SIZE):
            memos[axis, slot]["row"] = -1
    for i in range(len(ads)):
        ad = as_int(ads[i])
        card = catalog.cards[ad]
        fields[CATEGORY_ID] = axis_value(catalog, CATEGORY, as_int(card["category"]))
        fields[BRAND_ID] = axis_value(catalog, BRAND, as_int(card["brand"]))
        fields[PRICE] = card["price_level"]
        logit = ad_logit(catalog, linear, ad, fields) + scorer.by_price[card["price_level"]]
        for axis in range(BRAND + 1):
            row = as_int(card["category"] if axis == CATEGORY else card["brand"])
            met = row if has_bit(past.known[axis], row & FILTER_BITS - 1) else as_int(MISSING)
            if axis == BRAND:
                row = met  # all the brands that the user has never met share one sum
            memo = memos[axis, row & _MEMO_SIZE - 1]
            if memo["row"] != row:
                key = catalog.axes[axis].lookup.keys[met]
                fill_history(user, axis, met, key, now, rules, past, fields)
                group = as_int(BY_CATEGORY if axis == CATEGORY else BY_BRAND_HISTORY)
                memo["row"], memo["slow"] = row, fields[_SLOW_FIELDS[axis]]
                memo["sum"] = group_sum(linear, group, fields)
            fields[_SLOW_FIELDS[axis]] = memo["slow"]
            logit += memo["sum"]
        seen = has_bit(past.known[2], ad & FILTER_BITS - 1)
        fields[AD_SEEN] = times_seen(user, ad, past) if seen else 0
        logits[i] = logit + group_sum(linear, as_int(BY_PAIR), fields)
