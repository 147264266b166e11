"""A user's recall set.

The stream stores it as a plan: the user's best categories and brands that have ads. Expanding the
plan takes the best ads of each, in proportion to its score, and tops up with popular ads.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import (
    Floats,
    Ints,
    Words,
    as_int,
    as_single,
    has_bit,
    keep_best,
    set_bit,
)
from freshrank.core.catalog import Catalog, is_paused
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.model import Model
from freshrank.core.rules import Rules
from freshrank.core.state import LISTS_PER_AXIS, PLAN, User
from freshrank.core.taste import POPULAR, SEGMENT, Pool, Taste, new_pool, weigh
from freshrank.schemas.messages import MAX_ITEMS

CANDIDATES = MAX_ITEMS
_FROM_PLAN = 450
# A plan entry's `list` is a row, then its origin in four bits, then its axis in one.
_ROW_SHIFT = 5
# Without a click model, each further ad of one list scores this much less, so that lists mix.
_DEPTH_DISCOUNT = 0.85
_POPULAR_SCORE = 1e-6


class Planner(NamedTuple):
    tastes: tuple[Taste, Taste]
    tag: int  # names the model version and the interest rule in a state's header
    pool: Pool
    best: Ints


def new_planner(model: Model, rules: Rules) -> Planner:
    tastes, tag = model.tastes, model.tag ^ rules.reference
    return Planner(tastes, tag, new_pool(*tastes), np.zeros(LISTS_PER_AXIS, np.int32))


@inner_kernel
def make_plan(settled: User, catalog: Catalog, planner: Planner, rules: Rules, user: User) -> None:
    """Writes into `user` the plan for a settled copy of them, which may be `user` itself."""
    pool, planned = planner.pool, 0
    for number in range(len(catalog.axes)):
        axis, chosen = catalog.axes[number], as_int(0)
        for place in range(
            weigh(settled, number, axis.lookup, planner.tastes[number], rules, pool)
        ):
            row = pool.rows[place]
            if row != ABSENT and axis.starts[row + 1] > axis.starts[row]:
                chosen = keep_best(planner.best, chosen, pool.scores, place)
        for place in planner.best[:chosen]:
            entry, score = user.plan[planned], pool.scores[place]
            entry["list"] = pool.rows[place] << _ROW_SHIFT | pool.origins[place] << 1 | number
            entry["score"] = score / (1 + score) if rules.reference else score
            planned += 1
    user.header[0]["sizes"][PLAN], user.header[0]["model"] = planned, planner.tag


class Candidates(NamedTuple):
    """Room for one request's candidates."""

    ads: Ints
    origins: Ints  # an origin from taste.py, times two, plus the axis
    scores: Floats  # the interest in each, until the ranker replaces it
    barred: Words  # a bit for each ad that is already taken, or may not be
    cursors: Ints  # how far each list of the plan has been read


def new_candidates(catalog: Catalog) -> Candidates:
    ads, origins = np.zeros(CANDIDATES, np.int32), np.zeros(CANDIDATES, np.int32)
    barred = np.zeros(len(catalog.cards) // 32 + 1, np.uint32)
    cursors = np.zeros(2 * LISTS_PER_AXIS, np.int32)
    return Candidates(ads, origins, np.zeros(CANDIDATES, np.float32), barred, cursors)


@inner_kernel
def _take(
    ads: Ints,
    start: int,
    origin: int,
    score: float,
    catalog: Catalog,
    found: Candidates,
    count: int,
    limit: int,
) -> tuple[int, int]:
    """Reads a list from `start` until there are `limit` candidates. Returns both positions."""
    score *= _DEPTH_DISCOUNT**start
    while start < len(ads) and count < limit and ads[start] != ABSENT:
        ad = ads[start]
        start += 1
        if not has_bit(found.barred, ad) and not is_paused(catalog, ad):
            set_bit(found.barred, ad)
            found.ads[count], found.origins[count], found.scores[count] = ad, origin, score
            score = max(score * _DEPTH_DISCOUNT, 1e-30)
            count += 1
    return start, count


@inner_kernel
def expand_plan(user: User, segment: int, catalog: Catalog, found: Candidates) -> int:
    """Fills `found` with the user's recall set, and returns its size."""
    plan, count, total = user.plan[: user.header[0]["sizes"][PLAN]], as_int(0), 1e-20
    for i in range(len(plan)):
        total += math.sqrt(plan[i]["score"])
        found.cursors[i] = 0
    # The second round hands what short lists left over to the others, and the third is greedy.
    for round_ in range(3):
        spare = _FROM_PLAN - count
        for i in range(len(plan) if spare else 0):
            code, score = as_int(plan[i]["list"]), as_single(plan[i]["score"])
            axis, row = catalog.axes[code & 1], code >> _ROW_SHIFT
            quota = spare if round_ == 2 else max(int(spare * math.sqrt(score) / total), 1)
            found.cursors[i], count = _take(
                axis.ads[axis.starts[row] : axis.starts[row + 1]],
                as_int(found.cursors[i]),
                code & (1 << _ROW_SHIFT) - 1,
                score,
                catalog,
                found,
                count,
                min(count + quota, _FROM_PLAN),
            )
    for origin in range(SEGMENT, POPULAR + 1):
        liked = catalog.segment_ads[min(segment, len(catalog.segment_ads) - 1)]
        ads, limit = liked if origin == SEGMENT else catalog.popular, as_int(CANDIDATES)
        score = as_single(_POPULAR_SCORE / (1 + origin))
        _, count = _take(ads, as_int(0), 2 * origin, score, catalog, found, count, limit)
    for ad in found.ads[:count]:
        found.barred[ad >> 5] = 0
    return count
