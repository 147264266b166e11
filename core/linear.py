"""Logistic regression over hashed terms, each of which crosses up to three fields.

Terms are grouped by what they depend on, so that the scorer sums a group once for all the
candidates that share it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, as_int, as_single, mix
from freshrank.core.catalog import Catalog
from freshrank.core.features import (
    AD_FIELDS,
    BRAND_FIELDS,
    CATEGORY_FIELDS,
    FIELDS,
    USER_FIELDS,
    fill_ad,
)
from freshrank.core.jit import inner_kernel, lean_kernel

Term = tuple[str, ...]
_unsigned = np.uint64  # spares the check for a negative index, in the hottest loop

ID_FIELDS = frozenset({"category", "brand", "ad", "campaign", "advertiser"})  # the rest are levels
BY_USER, BY_AD, BY_PRICE, BY_CATEGORY, BY_BRAND_HISTORY, BY_PAIR = range(6)
_GROUP_FIELDS = (
    {*USER_FIELDS},
    {*AD_FIELDS},
    {*USER_FIELDS, "price"},
    {*USER_FIELDS, *CATEGORY_FIELDS, "category"},
    {*USER_FIELDS, *BRAND_FIELDS},
    # Summed for every candidate, so keep these few.
    {*USER_FIELDS, "category", "brand", "price", "category_slow", "brand_slow", "ad_seen"},
)


class Linear(NamedTuple):
    terms: Ints  # three field numbers for each term, by group
    groups: Longs  # group g is terms[groups[g]:groups[g + 1]]
    weights: Floats  # a power of two long; empty if no click rate was learnt
    overall_ctr: float
    # Once the weights or counts have moved on from the cards' logits: by ad, a sum to use in their
    # place, which is NaN until the scorer first needs it.
    ad_logits: Floats = np.zeros(0, np.float32)


def new_linear(terms: Sequence[Term], weights: Floats, overall_ctr: float) -> Linear:
    """The empty term is the intercept."""

    def group(term: Term) -> int:
        for number, fields in enumerate(_GROUP_FIELDS):
            if fields.issuperset(term):
                return number
        raise ValueError(f"The scorer cannot cross {term}")

    terms = sorted(terms, key=group)
    numbers = [[FIELDS.index(name) for name in (*term, *["none"] * 3)[:3]] for term in terms]
    groups = np.searchsorted([group(term) for term in terms], np.arange(len(_GROUP_FIELDS) + 1))
    table = np.array(numbers, np.int32).reshape(-1, 3)
    return Linear(table, groups.astype(np.int64), weights, float(overall_ctr))


def term_names(linear: Linear) -> list[Term]:
    return [tuple(FIELDS[field] for field in term if field) for term in linear.terms]


@inner_kernel
def weight_index(terms: Ints, term: int, fields: Ints, size: int) -> int:
    at = _unsigned(term)
    first, second = fields[_unsigned(terms[at, 0])], fields[_unsigned(terms[at, 1])]
    third = fields[_unsigned(terms[at, 2])]
    return mix(term + (first << 8) + (second << 36) + third * 0x2545F4914F6CDD1D) & size - 1


@inner_kernel
def group_sum(linear: Linear, group: int, fields: Ints) -> float:
    total = as_single(0)
    for term in range(linear.groups[group], linear.groups[group + 1]):
        index = weight_index(linear.terms, term, fields, len(linear.weights))
        total += linear.weights[_unsigned(index)]
    return total


@lean_kernel
def _fill_indices(terms: Ints, fields: Ints, size: int, indices: Ints) -> None:
    for row in range(len(fields)):
        for term in range(len(terms)):
            indices[row, term] = weight_index(terms, term, fields[row], size)


def weight_indices(linear: Linear, fields: Ints) -> Ints:
    """For each row of fields, the weights whose sum is its logit."""
    indices = np.empty((len(fields), len(linear.terms)), np.int32)
    _fill_indices(linear.terms, fields, len(linear.weights), indices)
    return indices


@inner_kernel
def _ad_sum(catalog: Catalog, linear: Linear, ad: int, fields: Ints) -> float:
    detail = catalog.details[ad]
    fill_ad(catalog, ad, detail["shown"], detail["clicked"], linear.overall_ctr, fields)
    return group_sum(linear, as_int(BY_AD), fields)


@inner_kernel
def ad_logit(catalog: Catalog, linear: Linear, ad: int, fields: Ints) -> float:
    """The sum of the weights that depend on the ad alone. It may fill the ad's own fields."""
    if len(linear.ad_logits) == 0:
        return as_single(catalog.cards[ad]["logit"])
    # Threads that race here write the same value.
    if np.isnan(linear.ad_logits[ad]):
        linear.ad_logits[ad] = _ad_sum(catalog, linear, ad, fields)
    return as_single(linear.ad_logits[ad])


@lean_kernel
def _price_in(catalog: Catalog, linear: Linear, fields: Ints) -> None:
    for ad in range(len(catalog.cards)):
        catalog.cards[ad]["logit"] = _ad_sum(catalog, linear, ad, fields)


def refresh_ad_logits(catalog: Catalog, linear: Linear) -> None:
    """Call it whenever the weights, or the ads' counts, have changed."""
    _price_in(catalog, linear, np.zeros(len(FIELDS), np.int32))
