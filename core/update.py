"""Applies a batch of events and feedback to many users' stored states."""

import numpy as np

from freshrank.core.arrays import Ints, Longs, Records, as_int
from freshrank.core.catalog import Catalog
from freshrank.core.exposure import EVENT, OUTCOMES, REPEATED_EVENT, apply_feedback
from freshrank.core.fold import apply_event, is_repeat, settle
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.model import Model
from freshrank.core.recall import Planner, make_plan, new_planner
from freshrank.core.rules import Rules
from freshrank.core.state import (
    MAX_WORDS,
    States,
    User,
    copy_user,
    join_states,
    new_user,
    pack,
    unpack,
)

FEEDBACK = 8
# `kind` is a behaviour's code, or FEEDBACK plus a kind from exposure.py. Feedback has its ad in
# `category`, and its request in `id`.
ACTION = np.dtype(
    [
        ("category", "<i8"),
        ("brand", "<i8"),
        ("id", "<i8"),
        ("time", "<u4"),
        ("kind", "<u4"),
    ]
)


@inner_kernel
def apply_action(user: User, action: Records, rules: Rules, outcomes: Longs) -> None:
    time, kind = as_int(action["time"]), as_int(action["kind"])
    if kind >= FEEDBACK:
        ad, request = action["category"], action["id"]
        apply_feedback(user, time, kind - FEEDBACK, ad, request, rules, outcomes)
    elif action["id"] != NO_ID and is_repeat(user, action["id"]):
        outcomes[REPEATED_EVENT] += 1
    else:
        apply_event(user, time, kind, action["category"], action["brand"], rules)
        outcomes[EVENT] += 1


@lean_kernel
def _update(
    old: States,
    actions: Records,
    starts: Longs,
    stamp: int,
    catalog: Catalog,
    planner: Planner,
    rules: Rules,
    rooms: tuple[User, User],
    new: States,
    outcomes: Longs,
) -> bool:
    user, settled = rooms
    for i in range(len(starts) - 1):
        if not unpack(old.words, old.starts[i], old.starts[i + 1], user):
            return False
        for row in range(starts[i], starts[i + 1]):
            apply_action(user, actions[row], rules, outcomes)
        copy_user(user, settled)
        settle(settled, as_int(0), rules)
        make_plan(settled, catalog, planner, rules, user)
        user.header[0]["stamp"] = stamp
        new.starts[i + 1] = pack(user, new.words, new.starts[i])
    return True


class UnreadableStateError(Exception):
    def __str__(self) -> str:
        return (
            "A user's value in Redis is not a state that this release can read. "
            "Run `freshrank stream --rebuild`, or go back to the release that wrote it."
        )


class Updater:
    def __init__(self, model: Model, rules: Rules) -> None:
        self.model = model
        self._planner, self._rules = new_planner(model, rules), rules
        self._rooms = (new_user(), new_user())

    def compile(self) -> None:
        nothing = np.zeros(0, ACTION), np.zeros(0, np.int32), np.zeros(1, np.int64)
        self.update(join_states([]), *nothing, stamp=1)

    def update(
        self, old: States, actions: Records, order: Ints, starts: Longs, stamp: int
    ) -> tuple[States, Longs]:
        """User i does `actions[order[starts[i]:starts[i + 1]]]`. Also counts the OUTCOMES."""
        users = len(starts) - 1
        # Pages that are never written cost nothing.
        new = States(np.empty(users * MAX_WORDS, np.uint32), np.zeros(users + 1, np.int64))
        outcomes = np.zeros(len(OUTCOMES), np.int64)
        context = (self.model.catalog, self._planner, self._rules, self._rooms)
        # Gathered in a loop of their own, where the waits for memory overlap.
        own = actions.take(order[starts[0] : starts[-1]])
        if not _update(old, own, starts - starts[0], stamp, *context, new, outcomes):
            raise UnreadableStateError
        return new, outcomes
