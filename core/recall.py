"""A user's recall set.

The stream stores it as a plan: the user's best categories and brands that have ads. Expanding the
plan (candidates.py) takes the best ads of each, by its score, and tops up with popular ads.
"""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Ints, as_int, keep_best
from freshrank.core.catalog import Catalog
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.model import Model
from freshrank.core.rules import Rules
from freshrank.core.state import LISTS_PER_AXIS, PLAN, User
from freshrank.core.taste import Pool, Taste, new_pool, weigh
from freshrank.schemas.messages import MAX_ITEMS

CANDIDATES = MAX_ITEMS
# A plan entry's `list` is a row, then its origin in four bits, then its axis in one.
ROW_SHIFT = 5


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
            entry["list"] = pool.rows[place] << ROW_SHIFT | pool.origins[place] << 1 | number
            entry["score"] = score / (1 + score) if rules.reference else score
            planned += 1
    user.header[0]["sizes"][PLAN], user.header[0]["model"] = planned, planner.tag
