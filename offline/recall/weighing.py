"""Runs the kernel that orders a live user's keys over many stored states."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_matrix

from freshrank.core.arrays import Floats, Ints, Longs, Records
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT, Index
from freshrank.core.rules import Rules
from freshrank.core.state import States, User, new_user, unpack
from freshrank.core.taste import Pool, Taste, new_pool, weigh

TOP = 10


class Lists(NamedTuple):
    """By user, their best rows, padded with ABSENT."""

    top: Longs
    new: Longs  # the best of those that they never touched


class Weighed(NamedTuple):
    """One entry for each candidate key of each user, in the order of the users."""

    users: Longs  # numbered as they were asked for
    rows: Ints
    scores: Floats
    signals: Floats
    asked: int

    def lists(self, taste: Taste) -> Longs:
        return top_lists(self.asked, self.users, self.rows, self.scores, taste.popularity)

    def without(self, held: csr_matrix) -> "Weighed":
        """Drops the rows that each user holds."""
        new = np.asarray(held[self.users, self.rows]).ravel() == 0
        entries = (self.users[new], self.rows[new], self.scores[new], self.signals[new])
        return Weighed(*entries, self.asked)


def top_lists(count: int, users: Longs, rows: Ints, scores: Floats, popularity: Floats) -> Longs:
    """The ten best rows of each of `count` users, padded with ABSENT. Ties go to the popular."""
    order = np.lexsort((-popularity[rows], -scores, users))
    ranks = np.arange(len(order)) - np.searchsorted(users[order], users[order])
    lists, best = np.full((count, TOP), ABSENT), order[ranks < TOP]
    lists[users[best], ranks[ranks < TOP]] = rows[best]
    return lists


def hits_in(lists: Longs, touched: csr_matrix) -> Records:
    """By user and rank, whether they touched the row that is listed there."""
    cells = touched[np.arange(len(lists))[:, None], np.maximum(lists, 0)]
    return (cells.toarray() > 0) & (lists != ABSENT)


@lean_kernel
def _weigh_all(
    states: States,
    users: Longs,
    axis: int,
    index: Index,
    taste: Taste,
    rules: Rules,
    user: User,
    pool: Pool,
    out: Weighed,
) -> int:
    at = 0
    for number, i in enumerate(users):
        unpack(states.words, states.starts[i], states.starts[i + 1], user)
        for place in range(weigh(user, axis, index, taste, rules, pool)):
            out.users[at], out.rows[at] = number, pool.rows[place]
            out.scores[at] = pool.scores[place]
            for signal in range(out.signals.shape[1]):
                out.signals[at, signal] = pool.signals[place, signal]
            at += 1
    return at


def weigh_all(
    states: States,
    users: Longs,
    axis: int,
    index: Index,
    taste: Taste,
    rules: Rules,
    signals: bool = False,
) -> Weighed:
    """Weighs the settled states at the places `users`. Their `signals` are kept if asked for."""
    pool = new_pool(taste)
    size = len(users) * len(pool.keys)
    out = Weighed(
        np.empty(size, np.int64),
        np.empty(size, np.int32),
        np.empty(size, np.float32),
        np.empty((size, len(taste.weights) if signals else 0), np.float32),
        len(users),
    )
    count = _weigh_all(states, users, axis, index, taste, rules, new_user(), pool, out)
    entries = (out.users[:count], out.rows[:count], out.scores[:count], out.signals[:count])
    return Weighed(*entries, out.asked)
