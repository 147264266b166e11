"""Now and then gives the last place of a list to an ad that has had few impressions.

The pool follows from the user's state and the catalog, and the draw from the request's id alone.
So the chance of each outcome is known exactly, and asking again gives the same.
"""

import numpy as np

from freshrank.core.arrays import Ints, Records, as_int, mix
from freshrank.core.candidates import Candidates, list_of
from freshrank.core.catalog import Catalog
from freshrank.core.filling import included_axis
from freshrank.core.filters import Sieve, admits, has_room, hold
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.recall import ROW_SHIFT
from freshrank.core.rules import Rules
from freshrank.core.state import PLAN, User
from freshrank.core.wishes import INCLUDED, NOT_GIVEN, listed

# Of the probes, the first go to ads added live, the next to any depth of the user's categories
# and brands, and the rest to the whole catalog. A source that is empty leaves its own to the next.
_ADDED, _LIKED, _PROBES = 6, 15, 18


def new_probes() -> Ints:
    return np.zeros(_PROBES, np.int32)


@inner_kernel
def _below(size: int, seed: int) -> int:
    return mix(seed) * size >> 32


@inner_kernel
def fill_pool(
    user: User,
    user_key: int,
    wish: Records,
    rows: Ints,
    catalog: Catalog,
    rules: Rules,
    sieve: Sieve,
    pool: Ints,
) -> int:
    """Finds uncertain ads that the request admits, some perhaps twice. Returns their number."""
    header, narrowest = user.header[0], included_axis(wish, rows, catalog)
    plan, added = user.plan[: header["sizes"][PLAN]], len(catalog.cards) - catalog.trained
    included = rows[listed(wish, INCLUDED + max(narrowest, 0))]
    seed = (mix(user_key) + as_int(header["shown"])) * 2 * _PROBES
    for probe in range(_PROBES):
        one, other = seed + 2 * probe, seed + 2 * probe + 1
        if probe < _ADDED and added:
            pool[probe] = catalog.trained + _below(added, one)
            continue
        ads = catalog.popular
        if narrowest != NOT_GIVEN and len(included):
            axis = catalog.axes[narrowest]
            ads = axis.ads[list_of(axis, as_int(included[_below(len(included), one)]))]
        elif probe < _LIKED and len(plan):
            code = as_int(plan[_below(len(plan), one)]["list"])
            axis = catalog.axes[code & 1]
            ads = axis.ads[list_of(axis, code >> ROW_SHIFT)]
        pool[probe] = ads[_below(len(ads), other)] if len(ads) else ABSENT
    # A loop of its own, so that the reads from all over the catalog overlap.
    size = 0
    for probe in range(_PROBES):
        ad = as_int(pool[probe])
        pool[size] = ad
        uncertain = ad != ABSENT and catalog.details[ad]["shown"] < rules.explore_below
        size += uncertain and admits(sieve, catalog, ad)
    return size


@inner_kernel
def draw(pool: Ints, chance: float, seed: int, user_key: int) -> int:
    """With the given chance one of the pool, all alike; otherwise ABSENT."""
    luck = mix(seed ^ mix(user_key) << 31) / 2**32
    if luck >= chance or len(pool) == 0:
        return ABSENT
    return as_int(pool[min(int(luck / chance * len(pool)), len(pool) - 1)])


@inner_kernel
def count_rivals(
    pool: Ints, drawn: int, found: Candidates, picks: Ints, catalog: Catalog, sieve: Sieve
) -> tuple[int, int]:
    """How many of the pool could take the last pick's place, and how many of those are `drawn`."""
    rivals = same = 0
    last = as_int(found.ads[picks[-1]])
    hold(sieve, catalog, last, as_int(-1))
    for ad in pool:
        fits = has_room(sieve, catalog, as_int(ad))
        for place in picks:
            fits &= found.ads[place] != ad
        rivals += fits
        same += fits and ad == drawn
    hold(sieve, catalog, last, as_int(1))
    return rivals, same
