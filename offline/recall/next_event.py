"""What streaming buys: how often a user's next event is in their top ten, live or frozen."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import DAY, Ints, Longs, as_int, keep_best
from freshrank.core.ids import NO_ID
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import Index
from freshrank.core.rules import Rules
from freshrank.core.state import CATEGORY, User, clear, new_user
from freshrank.core.taste import Pool, Taste, new_pool, weigh
from freshrank.offline.recall.histories import Histories, apply_logged, copy_as_planned
from freshrank.offline.recall.weighing import TOP

FROZEN, LIVE, EVENTS = range(3)


class _Room(NamedTuple):
    user: User
    settled: User
    pool: Pool
    best: Ints
    tops: Longs  # the frozen top keys, then the live ones
    moments: Longs  # when each was taken


@lean_kernel
def _count(
    histories: Histories,
    split: int,
    axis: int,
    index: Index,
    taste: Taste,
    rules: Rules,
    room: _Room,
    counts: Longs,
) -> None:
    user, settled, pool, events = room.user, room.settled, room.pool, histories.events
    for i in range(len(histories.users)):
        clear(user)
        applied = histories.starts[i]
        room.moments[FROZEN] = room.moments[LIVE] = -1
        for event in events[applied : histories.starts[i + 1]]:
            time = as_int(event["time"])
            key = event["category"] if axis == CATEGORY else event["brand"]
            if time < split or key == NO_ID:
                continue
            counts[i, EVENTS] += 1
            for kind in range(LIVE + 1):
                moment = time if kind == LIVE else time - (time - split) % DAY
                if moment != room.moments[kind]:
                    while events[applied]["time"] < moment:
                        apply_logged(user, events[applied], rules)
                        applied += 1
                    copy_as_planned(user, settled, rules)
                    chosen, room.moments[kind] = as_int(0), moment
                    for place in range(weigh(settled, axis, index, taste, rules, pool)):
                        chosen = keep_best(room.best, chosen, pool.scores, place)
                    for rank in range(TOP):
                        top = pool.keys[room.best[rank]] if rank < chosen else NO_ID
                        room.tops[kind, rank] = top
                for rank in range(TOP):
                    counts[i, kind] += room.tops[kind, rank] == key


def count_hits(
    histories: Histories, split: int, axis: int, index: Index, taste: Taste, rules: Rules
) -> Longs:
    """By user: their FROZEN hits, LIVE hits and EVENTS from `split` on.

    The live state has every earlier second's events. The frozen one is renewed every 24 hours.
    """
    counts = np.zeros((len(histories.users), 3), np.int64)
    tops, moments = np.zeros((2, TOP), np.int64), np.zeros(2, np.int64)
    room = _Room(new_user(), new_user(), new_pool(taste), np.zeros(TOP, np.int32), tops, moments)
    _count(histories, split, axis, index, taste, rules, room, counts)
    return counts
