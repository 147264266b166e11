"""One user's state, laid out for a person to read."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, as_int
from freshrank.core.catalog import Catalog
from freshrank.core.fold import settle
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.model import Model
from freshrank.core.profiles import profile_codes, segments
from freshrank.core.recall import (
    Candidates,
    Planner,
    expand_plan,
    make_plan,
    new_candidates,
    new_planner,
)
from freshrank.core.rules import Rules
from freshrank.core.state import BRAND, CATEGORY, States, User, join_states, new_user, unpack
from freshrank.core.taste import weigh
from freshrank.core.update import UnreadableStateError

_RECALL = BRAND + 1


class Interests(NamedTuple):
    """A user's categories or brands, best first; ties go to the more popular."""

    keys: Longs
    rows: Ints
    scores: Floats
    origins: Ints


class Portrait(NamedTuple):
    events: int
    shown: int
    clicked: int
    interests: tuple[Interests, Interests]
    recall: Ints


@lean_kernel
def _look(
    part: int,
    states: States,
    segment: int,
    catalog: Catalog,
    planner: Planner,
    rules: Rules,
    user: User,
    found: Candidates,
) -> int:
    if not unpack(states.words, states.starts[0], states.starts[1], user):
        return -1
    settle(user, as_int(0), rules)
    if part < _RECALL:
        lookup = catalog.axes[part].lookup
        return weigh(user, part, lookup, planner.tastes[part], rules, planner.pool)
    if user.header[0]["model"] != planner.tag:
        make_plan(user, catalog, planner, rules, user)
    return expand_plan(user, segment, catalog, found)


class Portraitist:
    def __init__(self, model: Model, rules: Rules) -> None:
        self._model, self._rules, self._user = model, rules, new_user()
        self._planner, self._found = new_planner(model, rules), new_candidates(model.catalog)

    def draw(self, user_key: int, stored: bytes) -> Portrait:
        model, pool, states = self._model, self._planner.pool, join_states([stored])
        segment = int(segments(profile_codes(model.profiles, np.array([user_key])))[0])
        context = (model.catalog, self._planner, self._rules, self._user, self._found)

        def interests(axis: int) -> Interests:
            count = _look(axis, states, segment, *context)
            if count < 0:
                raise UnreadableStateError
            rows = pool.rows[:count]
            learnt = model.tastes[axis].popularity
            known = (rows != ABSENT) & (rows < len(learnt))
            popularity = np.where(known, learnt.take(rows, mode="clip"), -np.inf)
            order = np.lexsort((pool.keys[:count], -popularity, -pool.scores[:count]))
            return Interests(pool.keys[order], rows[order], pool.scores[order], pool.origins[order])

        both = (interests(CATEGORY), interests(BRAND))
        recall = self._found.ads[: _look(_RECALL, states, segment, *context)].copy()
        header = self._user.header[0]
        return Portrait(
            int(header["events"]), int(header["shown"]), int(header["clicked"]), both, recall
        )
