"""One user's state, laid out for a person to read."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, as_int
from freshrank.core.candidates import Candidates, expand_plan, new_candidates
from freshrank.core.catalog import Catalog
from freshrank.core.fatigue import Wear, apply_fatigue, new_wear
from freshrank.core.filters import Sieve, new_sieve, set_sieve, unbar
from freshrank.core.fold import settle
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT
from freshrank.core.model import Model
from freshrank.core.profiles import profile_codes, segments
from freshrank.core.recall import Planner, make_plan, new_planner
from freshrank.core.rules import Rules
from freshrank.core.session import moment
from freshrank.core.state import BRAND, CATEGORY, States, User, join_states, new_user, unpack
from freshrank.core.taste import weigh
from freshrank.core.update import UnreadableStateError
from freshrank.core.wishes import Wishes, plain_wishes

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
    moment: int  # as of which a request would be ranked


@lean_kernel
def _look(
    part: int,
    states: States,
    segment: int,
    wall_clock: int,
    catalog: Catalog,
    planner: Planner,
    rules: Rules,
    room: tuple[User, Candidates, Sieve, Wear, Wishes],
) -> tuple[int, int]:
    """The size of one part, or -1 if the state is unreadable; and the user's moment."""
    user, found, sieve, wear, plain = room
    if not unpack(states.words, states.starts[0], states.starts[1], user):
        return -1, wall_clock
    now = moment(user, wall_clock)
    settle(user, as_int(0), rules)
    if part < _RECALL:
        lookup = catalog.axes[part].lookup
        return weigh(user, part, lookup, planner.tastes[part], rules, planner.pool), now
    if user.header[0]["model"] != planner.tag:
        make_plan(user, catalog, planner, rules, user)
    set_sieve(sieve, plain.records[0], plain.rows)
    apply_fatigue(user, now, catalog, rules.fatigue, wear, sieve)
    count = expand_plan(user, segment, catalog, sieve, found)
    unbar(sieve, found.ads[:count])
    return count, now


class Portraitist:
    def __init__(self, model: Model, rules: Rules) -> None:
        self._model, self._rules, self._user = model, rules, new_user()
        self._planner, self._found = new_planner(model, rules), new_candidates()
        sieve = new_sieve(model.catalog)
        self._room = (self._user, self._found, sieve, new_wear(), plain_wishes(1))

    def draw(self, user_key: int, stored: bytes, wall_clock: int) -> Portrait:
        model, pool, states = self._model, self._planner.pool, join_states([stored])
        segment = int(segments(profile_codes(model.profiles, np.array([user_key])))[0])
        context = (wall_clock, model.catalog, self._planner, self._rules, self._room)

        def interests(axis: int) -> Interests:
            count, _ = _look(axis, states, segment, *context)
            if count < 0:
                raise UnreadableStateError
            rows = pool.rows[:count]
            learnt = model.tastes[axis].popularity
            known = (rows != ABSENT) & (rows < len(learnt))
            popularity = np.where(known, learnt.take(rows, mode="clip"), -np.inf)
            order = np.lexsort((pool.keys[:count], -popularity, -pool.scores[:count]))
            return Interests(pool.keys[order], rows[order], pool.scores[order], pool.origins[order])

        both = (interests(CATEGORY), interests(BRAND))
        count, now = _look(_RECALL, states, segment, *context)
        events, shown, clicked = self._user.header[0][["events", "shown", "clicked"]].item()
        return Portrait(events, shown, clicked, both, self._found.ads[:count].copy(), now)
