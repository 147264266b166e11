"""Gathers the ads that one request ranks: its recall set, its own, or those on offer."""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, as_int, as_single, set_bit
from freshrank.core.catalog import Axis, Catalog
from freshrank.core.filters import Sieve, admits, has_included, row_of, row_passes
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.recall import CANDIDATES, ROW_SHIFT
from freshrank.core.state import LISTS_PER_AXIS, PLAN, User
from freshrank.core.taste import POPULAR, SEGMENT
from freshrank.core.wishes import Offers
from freshrank.schemas.messages import MAX_LISTED

# A recall set and as many again to fill a list, or a request's own ads; and one to explore.
ROOM = max(2 * CANDIDATES, MAX_LISTED) + 1
# Origins other than recall.
FILLER, OWN, OFFERED, EXPLORED = -1, -2, -3, -4

_FROM_PLAN = 450
# How far recall reads a list. Only filling.py looks further.
_PLAN_DEPTH, POPULAR_DEPTH = 1024, 4096
# Without a click model, each further ad of one list scores this much less, so that lists mix.
_DEPTH_DISCOUNT = 0.85
POPULAR_SCORE, _LEAST_SCORE = 1e-6, 1e-30


class Candidates(NamedTuple):
    """Room for one request's candidates. Recall sets each one's bit in the sieve: see `unbar`."""

    ads: Ints
    origins: Ints  # an origin from taste.py, times two, plus the axis; or one of those above
    scores: Floats  # the interest in each, until the ranker replaces it
    cursors: Ints  # how far each list of the plan has been read
    block: Ints  # rows that filling.py has yet to try


def new_candidates() -> Candidates:
    ads, origins = np.zeros((2, ROOM), np.int32)
    cursors = np.zeros(2 * LISTS_PER_AXIS, np.int32)
    return Candidates(ads, origins, np.zeros(ROOM, np.float32), cursors, np.zeros(256, np.int32))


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
        ad = as_int(np.uint32(ads[start]))  # spares each check for a negative index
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
    # Few popular ads would pass a list of included rows, whose own ads fill up the set instead.
    for origin in range(SEGMENT, SEGMENT if has_included(sieve) else POPULAR + 1):
        liked = catalog.segment_ads[min(segment, len(catalog.segment_ads) - 1)]
        ads = liked if origin == SEGMENT else catalog.popular[:POPULAR_DEPTH]
        score, limit = as_single(POPULAR_SCORE / (1 + origin)), as_int(CANDIDATES)
        _, count = _take(ads, as_int(0), 2 * origin, score, catalog, sieve, found, count, limit)
    return count


@inner_kernel
def interest_in(user: User, catalog: Catalog, ad: int) -> float:
    """The score, without a click model, of an ad that recall did not bring."""
    score = POPULAR_SCORE
    for entry in user.plan[: user.header[0]["sizes"][PLAN]]:
        if entry["list"] >> ROW_SHIFT == row_of(catalog, ad, as_int(entry["list"]) & 1):
            score += (1 - score) * entry["score"]
    return score


@inner_kernel
def take_own(
    ads: Ints, learnt: bool, user: User, catalog: Catalog, sieve: Sieve, found: Candidates
) -> int:
    count = as_int(0)
    for place in range(len(ads)):
        ad = as_int(ads[place])
        if admits(sieve, catalog, ad):
            score = 0.0 if learnt else interest_in(user, catalog, ad)
            count = put(found, count, ad, as_int(OWN), score)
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
