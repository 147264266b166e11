"""Gathers the ads that one request ranks: its recall set, its own, or more to fill its list."""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Records, as_int, as_single, set_bit
from freshrank.core.catalog import Axis, Catalog
from freshrank.core.filters import Sieve, admits, has_room, hold, row_has_room, row_of, row_passes
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.recall import CANDIDATES, ROW_SHIFT
from freshrank.core.state import BRAND, CATEGORY, LISTS_PER_AXIS, PLAN, User
from freshrank.core.taste import POPULAR, SEGMENT
from freshrank.core.wishes import INCLUDED, NOT_GIVEN, Offers, listed
from freshrank.schemas.messages import MAX_LISTED

# A recall set and as many again to fill a list, or a request's own ads; and one to explore.
ROOM = max(2 * CANDIDATES, MAX_LISTED) + 1
# Origins other than recall.
FILLER, OWN, OFFERED, EXPLORED = -1, -2, -3, -4

_FROM_PLAN = 450
# How far recall reads a list. Only `sweep` looks further.
_PLAN_DEPTH, _POPULAR_DEPTH = 1024, 4096
# Without a click model, each further ad of one list scores this much less, so that lists mix.
_DEPTH_DISCOUNT = 0.85
_POPULAR_SCORE, _LEAST_SCORE = 1e-6, 1e-30


class Candidates(NamedTuple):
    """Room for one request's candidates. Recall sets each one's bit in the sieve: see `unbar`."""

    ads: Ints
    origins: Ints  # an origin from taste.py, times two, plus the axis; or one of those above
    scores: Floats  # the interest in each, until the ranker replaces it
    cursors: Ints  # how far each list of the plan has been read


def new_candidates() -> Candidates:
    ads, origins = np.zeros((2, ROOM), np.int32)
    cursors = np.zeros(2 * LISTS_PER_AXIS, np.int32)
    return Candidates(ads, origins, np.zeros(ROOM, np.float32), cursors)


@inner_kernel
def put(found: Candidates, place: int, ad: int, origin: int, score: float) -> int:
    found.ads[place], found.origins[place], found.scores[place] = ad, origin, score
    return place + 1


@inner_kernel
def list_of(axis: Axis, row: int) -> slice:
    return slice(axis.starts[row], axis.starts[row + 1])


@inner_kernel
def _take(
    ads: Ints,
    start: int,
    origin: int,
    score: float,
    catalog: Catalog,
    sieve: Sieve,
    found: Candidates,
    count: int,
    limit: int,
) -> tuple[int, int]:
    """Reads a list from `start` until there are `limit` candidates. Returns both positions."""
    score = max(score * _DEPTH_DISCOUNT**start, _LEAST_SCORE)
    while start < len(ads) and count < limit and ads[start] != ABSENT:
        ad = as_int(ads[start])
        start += 1
        if admits(sieve, catalog, ad):
            set_bit(sieve.barred, ad)
            count = put(found, count, ad, origin, score)
            score = max(score * _DEPTH_DISCOUNT, _LEAST_SCORE)
    return start, count


@inner_kernel
def expand_plan(user: User, segment: int, catalog: Catalog, sieve: Sieve, found: Candidates) -> int:
    """Fills `found` with the user's recall set, and returns its size."""
    plan, count, total = user.plan[: user.header[0]["sizes"][PLAN]], as_int(0), 1e-20
    for i in range(len(plan)):
        code = as_int(plan[i]["list"])
        passes = row_passes(sieve, code & 1, code >> ROW_SHIFT)
        total += math.sqrt(plan[i]["score"]) * passes
        found.cursors[i] = 0 if passes else _PLAN_DEPTH
    # The second round hands what short lists left over to the others, and the third is greedy.
    for round_ in range(3):
        spare = _FROM_PLAN - count
        for i in range(len(plan) if spare else 0):
            code, score = as_int(plan[i]["list"]), as_single(plan[i]["score"])
            axis = catalog.axes[code & 1]
            quota = spare if round_ == 2 else max(int(spare * min(math.sqrt(score) / total, 1)), 1)
            found.cursors[i], count = _take(
                axis.ads[list_of(axis, code >> ROW_SHIFT)][:_PLAN_DEPTH],
                as_int(found.cursors[i]),
                code & (1 << ROW_SHIFT) - 1,
                score,
                catalog,
                sieve,
                found,
                count,
                min(count + quota, _FROM_PLAN),
            )
    for origin in range(SEGMENT, POPULAR + 1):
        liked = catalog.segment_ads[min(segment, len(catalog.segment_ads) - 1)]
        ads = liked if origin == SEGMENT else catalog.popular[:_POPULAR_DEPTH]
        score, limit = as_single(_POPULAR_SCORE / (1 + origin)), as_int(CANDIDATES)
        _, count = _take(ads, as_int(0), 2 * origin, score, catalog, sieve, found, count, limit)
    return count


@inner_kernel
def interest_in(user: User, catalog: Catalog, ad: int) -> float:
    """The score, without a click model, of an ad that recall did not bring."""
    score = _POPULAR_SCORE
    for entry in user.plan[: user.header[0]["sizes"][PLAN]]:
        if entry["list"] >> ROW_SHIFT == row_of(catalog, ad, as_int(entry["list"]) & 1):
            score += (1 - score) * entry["score"]
    return score


@inner_kernel
def take_own(ads: Ints, user: User, catalog: Catalog, sieve: Sieve, found: Candidates) -> int:
    count = as_int(0)
    for place in range(len(ads)):
        ad = as_int(ads[place])
        if admits(sieve, catalog, ad):
            count = put(found, count, ad, as_int(OWN), interest_in(user, catalog, ad))
    return count


@inner_kernel
def take_offers(
    offers: Offers, query: int, catalog: Catalog, sieve: Sieve, found: Candidates
) -> int:
    count = as_int(0)
    for at in range(offers.starts[query], offers.starts[query + 1]):
        ad = as_int(offers.ads[at])
        if admits(sieve, catalog, ad):
            count = put(found, count, ad, as_int(offers.origins[at]), float(offers.scores[at]))
    return count


@inner_kernel
def included_axis(wish: Records, rows: Ints, catalog: Catalog) -> int:
    """The axis whose included lists hold the fewest ads, or NOT_GIVEN."""
    narrowest, least = as_int(NOT_GIVEN), 2**62
    for axis in range(BRAND + 1):
        size = 0
        for row in rows[listed(wish, INCLUDED + axis)]:
            size += catalog.axes[axis].starts[row + 1] - catalog.axes[axis].starts[row]
        if wish["sizes"][INCLUDED + axis] != NOT_GIVEN and size < least:
            narrowest, least = axis, size
    return narrowest


@inner_kernel
def sweep(
    wish: Records,
    rows: Ints,
    fitting: bool,
    catalog: Catalog,
    sieve: Sieve,
    found: Candidates,
    count: int,
    limit: int,
) -> int:
    """Adds ads until there are `limit` candidates, or the whole catalog has no more.

    With `fitting`, only those that fit the limits beside the held ads and one another.
    """
    first, narrowest = count, included_axis(wish, rows, catalog)
    axis = as_int(CATEGORY) if narrowest == NOT_GIVEN else narrowest
    included = rows[listed(wish, INCLUDED + axis)]
    lists = len(catalog.axes[axis].starts) - 1 if narrowest == NOT_GIVEN else len(included)
    share, score = max((limit - count) // max(lists, 1), 1), _POPULAR_SCORE / 4
    # First the popular ads that limits kept out of recall, then the head of each list, then all.
    for step in range(-1 if fitting else 0, 2 * lists):
        row, ads = as_int(ABSENT), catalog.popular[:_POPULAR_DEPTH]
        if step >= 0:
            row = step % lists if narrowest == NOT_GIVEN else as_int(included[step % lists])
            whole = catalog.axes[axis].ads[list_of(catalog.axes[axis], row)]
            ads = whole[:share] if step < lists else whole[share:]
            if not row_passes(sieve, axis, row) or (fitting and not row_has_room(sieve, axis, row)):
                continue
        for place in range(len(ads)):
            ad = as_int(ads[place])
            if admits(sieve, catalog, ad) and (not fitting or has_room(sieve, catalog, ad)):
                set_bit(sieve.barred, ad)
                count = put(found, count, ad, as_int(FILLER), score)
                score *= 0.99
                hold(sieve, catalog, ad, as_int(fitting))
                if count == limit or (fitting and step >= 0 and not row_has_room(sieve, axis, row)):
                    break
        if count == limit:
            break
    for place in range(first, count if fitting else first):
        hold(sieve, catalog, as_int(found.ads[place]), as_int(-1))
    return count
