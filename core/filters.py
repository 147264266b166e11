"""Which ads one request may get, and how many of each category, brand and campaign."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Ints, Records, Words, as_int, has_bit, set_bit
from freshrank.core.catalog import MISSING, Catalog, is_paused
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel
from freshrank.core.state import BRAND, CATEGORY, MAX_EXPOSURES
from freshrank.core.tally import Tally, count_of, empty, enter, new_tally
from freshrank.core.wishes import EXCLUDED, EXCLUDED_ADS, INCLUDED, NOT_GIVEN, listed
from freshrank.schemas.messages import MAX_LISTED

# Marks on a category or brand.
_INCLUDED, _EXCLUDED, DAMPED = 1, 2, 4
_TERMS = np.dtype(
    [
        ("prices", "<f8", 2),
        ("price_levels", "<i4", 2),
        ("limits", "<i4", 2),
        ("wanted", "<i4", 2),  # by axis: _INCLUDED if only included rows pass
        ("campaign_cap", "<i4"),
        ("filtered", "<i4"),  # whether anything but its bit can keep an ad out
        ("damped", "<i4"),
        ("barred", "<i4"),  # how much of each log is in use
        ("marked", "<i4"),
    ],
    align=True,
)


class Sieve(NamedTuple):
    """Room for one request's conditions. The logs let it be cleared without a scan."""

    terms: Records
    barred: Words  # a bit for each ad that may not be taken, or already is
    marks: Records  # by axis and row
    held: Records  # by axis and row, how many of its ads the list has
    campaigns: Tally  # recent impressions, plus the ads that the list has
    barred_log: Ints
    marked_log: Ints  # a row, times two, plus the axis


def new_sieve(catalog: Catalog) -> Sieve:
    rows = max(len(axis.lookup.keys) for axis in catalog.axes)
    return Sieve(
        np.zeros(1, _TERMS),
        np.zeros(len(catalog.cards) // 32 + 1, np.uint32),
        np.zeros((2, rows), np.uint8),
        np.zeros((2, rows), np.int16),
        new_tally(2 * MAX_LISTED + MAX_EXPOSURES),
        np.zeros(MAX_LISTED + MAX_EXPOSURES, np.int32),
        np.zeros(4 * MAX_LISTED + MAX_EXPOSURES, np.int32),
    )


@inner_kernel
def bar(sieve: Sieve, ad: int) -> None:
    set_bit(sieve.barred, ad)
    sieve.barred_log[sieve.terms[0]["barred"]] = ad
    sieve.terms[0]["barred"] += 1


@inner_kernel
def unbar(sieve: Sieve, ads: Ints) -> None:
    for ad in ads:
        sieve.barred[ad >> 5] &= ~np.uint32(1 << (ad & 31))


@inner_kernel
def mark(sieve: Sieve, axis: int, row: int, flag: int) -> None:
    sieve.marks[axis, row] |= flag
    sieve.marked_log[sieve.terms[0]["marked"]] = 2 * row + axis
    sieve.terms[0]["marked"] += 1


@inner_kernel
def set_sieve(sieve: Sieve, wish: Records, rows: Ints) -> None:
    """Replaces the last request's conditions with those of a wish."""
    terms = sieve.terms[0]
    unbar(sieve, sieve.barred_log[: terms["barred"]])
    for code in sieve.marked_log[: terms["marked"]]:
        sieve.marks[code & 1, code >> 1] = 0
    empty(sieve.campaigns)
    terms["barred"] = terms["marked"] = terms["damped"] = terms["campaign_cap"] = 0
    for end in range(2):
        terms["prices"][end] = wish["prices"][end]
        terms["price_levels"][end] = wish["price_levels"][end]
    for axis in range(BRAND + 1):
        terms["limits"][axis] = wish["limits"][axis]
        terms["wanted"][axis] = _INCLUDED * (wish["sizes"][INCLUDED + axis] != NOT_GIVEN)
        for row in rows[listed(wish, INCLUDED + axis)]:
            mark(sieve, axis, as_int(row), as_int(_INCLUDED))
        for row in rows[listed(wish, EXCLUDED + axis)]:
            mark(sieve, axis, as_int(row), as_int(_EXCLUDED))
    for ad in rows[listed(wish, as_int(EXCLUDED_ADS))]:
        bar(sieve, as_int(ad))
    terms["filtered"] = has_included(sieve) or terms["marked"] + terms["price_levels"][1] > 0


@inner_kernel
def has_included(sieve: Sieve) -> bool:
    """Whether only listed categories, or brands, pass."""
    return bool(sieve.terms[0]["wanted"][CATEGORY] + sieve.terms[0]["wanted"][BRAND] > 0)


@inner_kernel
def row_passes(sieve: Sieve, axis: int, row: int) -> bool:
    return bool(sieve.marks[axis, row] & (_INCLUDED | _EXCLUDED) == sieve.terms[0]["wanted"][axis])


@inner_kernel
def _campaign_has_room(sieve: Sieve, catalog: Catalog, ad: int) -> bool:
    cap = sieve.terms[0]["campaign_cap"]
    return bool(cap == 0 or count_of(sieve.campaigns, catalog.details[ad]["campaign"]) < cap)


@inner_kernel
def _passes(sieve: Sieve, catalog: Catalog, ad: int) -> bool:
    terms, card = sieve.terms[0], catalog.cards[ad]
    lowest, highest = terms["price_levels"][0], terms["price_levels"][1]
    # The level settles most prices, and spares a read of the ad's details.
    if highest and not lowest <= card["price_level"] <= highest:
        return False
    for axis in range(BRAND + 1):
        if not row_passes(sieve, axis, row_of(catalog, ad, axis)):
            return False
    on_edge = highest and (card["price_level"] == lowest or card["price_level"] == highest)
    if on_edge and not terms["prices"][0] <= catalog.details[ad]["price"] <= terms["prices"][1]:
        return False
    return _campaign_has_room(sieve, catalog, ad)


@inner_kernel
def row_of(catalog: Catalog, ad: int, axis: int) -> int:
    card = catalog.cards[ad]
    return as_int(card["category"] if axis == CATEGORY else card["brand"])


@inner_kernel
def admits(sieve: Sieve, catalog: Catalog, ad: int) -> bool:
    """Every source of ads asks this."""
    if sieve.terms[0]["filtered"] and not _passes(sieve, catalog, ad):
        return False
    return not has_bit(sieve.barred, ad) and not is_paused(catalog, ad)


@inner_kernel
def is_limited(sieve: Sieve) -> bool:
    """Whether the ads of a list can crowd one another out."""
    terms = sieve.terms[0]
    return bool(terms["limits"][CATEGORY] + terms["limits"][BRAND] + terms["campaign_cap"] > 0)


@inner_kernel
def row_has_room(sieve: Sieve, axis: int, row: int) -> bool:
    limit = sieve.terms[0]["limits"][axis]
    return bool(limit == 0 or row == MISSING or sieve.held[axis, row] < limit)


@inner_kernel
def has_room(sieve: Sieve, catalog: Catalog, ad: int) -> bool:
    """Whether the ad can join those that are held."""
    for axis in range(BRAND + 1):
        if not row_has_room(sieve, axis, row_of(catalog, ad, axis)):
            return False
    return _campaign_has_room(sieve, catalog, ad)


@inner_kernel
def hold(sieve: Sieve, catalog: Catalog, ad: int, change: int) -> None:
    """Counts an ad against the limits, with a change of 1; or no longer, with -1."""
    for axis in range(BRAND + 1):
        if sieve.terms[0]["limits"][axis]:
            sieve.held[axis, row_of(catalog, ad, axis)] += change
    if sieve.terms[0]["campaign_cap"] and catalog.details[ad]["campaign"] != NO_ID:
        sieve.campaigns.counts[enter(sieve.campaigns, catalog.details[ad]["campaign"])] += change
