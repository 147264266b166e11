"""Orders a user's categories, or brands: a logistic blend of history, neighbours and trends."""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import (
    DAY,
    HOUR,
    Floats,
    Ints,
    Longs,
    as_int,
    as_single,
    keep_best,
    log1p,
    sigmoid,
)
from freshrank.core.fold import COUNT_CAP, behavior_count, decay, reference_score
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT, Index, find, slot_of
from freshrank.core.rules import Rules
from freshrank.core.state import MAX_INTERESTS, User
from freshrank.schemas.settings.live import MAX_BEHAVIORS

# Each collaborative source adds two more signals: its affinity for a new key, and for an own one.
SIGNALS = (
    "bias",
    "popularity",
    "trend",
    "own",
    "own_popularity",
    "fast",
    "slow",
    "reference",
    "age",
    "recency",
    *(f"behavior_{code}" for code in range(MAX_BEHAVIORS)),
)
(_BIAS, _POPULARITY, _TREND, _OWN, _OWN_POPULARITY, _FAST, _SLOW, _REFERENCE, _AGE, _RECENCY) = (
    range(10)
)
_BEHAVIORS, _SOURCES = _RECENCY + 1, len(SIGNALS)
_LOG_COUNT = np.log1p(np.arange(COUNT_CAP + 12, dtype=np.float32))

# Where a key came from. Collaborative source s is NEIGHBORS + s.
SEGMENT, POPULAR, HISTORY, TRENDING, NEIGHBORS = range(5)
ORIGINS = ("segment", "popular", "history", "trending")
_SEEDS = 6  # how many of the user's strongest keys bring in their neighbours
# A purchase, or this many of the lightest events, is a burst. Its key leads for the session.
_BURST_EVENTS, _SESSION = 5, HOUR // 2
_LEAD = 0.9  # a leading key scores above this, and every other below
_FEW_KEYS = 3  # a user with no more keys than this sees them before any guess


class Taste(NamedTuple):
    """What training learnt about one axis. Arrays are by the rows of that axis in the catalog.

    Every collaborative source has `links`. The first `len(factors)` sources score a key by its
    factors, against the user's folded-in vector; the others by the `strengths` of their links.
    """

    popularity: Floats  # from 0 to 1, as is the trend
    trend: Floats
    trending: Ints  # rows that are candidates for everyone
    factors: Floats  # source, row, rank; with the fold-in's projection built in
    links: Ints  # source, row, neighbour; padded with ABSENT
    strengths: Floats  # the same shape, for the sources that have no factors
    weights: Floats  # by signal
    half_life: float  # of the recency signal, in seconds


class Pool(NamedTuple):
    """Room for the keys that one user might want."""

    keys: Longs
    slots: Ints
    rows: Ints
    origins: Ints
    signals: Floats
    scores: Floats
    pull: Floats  # how strongly each own key draws the user
    seeds: Ints
    vector: Floats  # the user's, in one source's factors


def new_pool(*tastes: Taste) -> Pool:
    size = MAX_INTERESTS + max(len(t.trending) + _SEEDS * t.links[:, :1].size for t in tastes)
    return Pool(
        np.zeros(size, np.int64),
        np.zeros(1 << (2 * size).bit_length(), np.int32),
        np.zeros(size, np.int32),
        np.zeros(size, np.int32),
        np.zeros((size, max(len(taste.weights) for taste in tastes)), np.float32),
        np.zeros(size, np.float32),
        np.zeros(MAX_INTERESTS, np.float32),
        np.zeros(_SEEDS, np.int32),
        np.zeros(max(taste.factors.shape[2] for taste in tastes), np.float32),
    )


def plain_taste(rows: int) -> Taste:
    """A taste that has learnt nothing: own history only, with weights that suit shop logs."""
    weights = np.zeros(len(SIGNALS), np.float32)
    weights[[_BIAS, _OWN, _FAST, _SLOW, _REFERENCE, _AGE]] = -4, 1, 0.45, 0.3, 0.3, -0.3
    flat, none = np.zeros(rows, np.float32), np.zeros((0, 0, 0), np.float32)
    links = none.astype(np.int32)
    return Taste(flat, flat, links.ravel(), none, links, none, weights, float(DAY))


@inner_kernel
def dot(left: Floats, right: Floats) -> float:
    total = as_single(0)
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@inner_kernel
def _is_learnt(taste: Taste, row: int) -> bool:
    """False for a key that the catalog lacks, or that was added to it after training."""
    return 0 <= row < len(taste.popularity)


@inner_kernel
def _admit(pool: Pool, count: int, key: int, row: int, origin: int) -> int:
    """The key's place in the pool; `count` if it is new there."""
    slot = slot_of(pool.keys, pool.slots, key)
    if pool.slots[slot] == ABSENT:
        pool.slots[slot], pool.keys[count] = count, key
        pool.rows[count], pool.origins[count] = row, origin
        for signal in range(pool.signals.shape[1]):
            pool.signals[count, signal] = 0
    return as_int(pool.slots[slot])


@inner_kernel
def gather_history(
    user: User, axis: int, index: Index, taste: Taste, rules: Rules, pool: Pool
) -> int:
    """Starts the pool with the user's own keys, in the order of their table."""
    for slot in range(len(pool.slots)):
        pool.slots[slot] = ABSENT
    clock, count = as_int(user.header[0]["clock"]), as_int(user.header[0]["sizes"][axis])
    for place in range(count):  # on its own, so that the waits for memory overlap
        pool.rows[place] = find(index, user.interests[axis, place]["key"])
    for place in range(count):
        entry = user.interests[axis, place]
        _admit(pool, place, entry["key"], pool.rows[place], as_int(HISTORY))
        signals, age = pool.signals[place], max(clock - entry["time"], 0)
        signals[_OWN] = 1
        signals[_FAST] = log1p(entry["fast"] * decay(age, rules.fast_half_life) / rules.unit)
        signals[_SLOW] = log1p(entry["slow"] * decay(age, rules.slow_half_life) / rules.unit)
        signals[_REFERENCE] = log1p(reference_score(entry, rules) / rules.unit)
        signals[_AGE] = log1p(min(age / DAY, 100.0))
        signals[_RECENCY] = decay(age, taste.half_life)
        for behavior in range(MAX_BEHAVIORS):
            signals[_BEHAVIORS + behavior] = _LOG_COUNT[behavior_count(entry, behavior)]
        pool.pull[place] = signals[_SLOW] + 0.5 * signals[_FAST] + 0.25 * signals[_REFERENCE]
    return count


@inner_kernel
def fold_in(taste: Taste, source: int, pool: Pool, own: int) -> None:
    """Leaves in `pool.vector` the user's unit vector in a source's factors."""
    rank = taste.factors.shape[2]
    vector = pool.vector[:rank]
    for i in range(rank):
        vector[i] = 0
    for place in range(own):
        if _is_learnt(taste, pool.rows[place]):
            factors, pull = taste.factors[source, pool.rows[place]], pool.pull[place]
            for i in range(rank):
                vector[i] += pull * factors[i]
    length = math.sqrt(dot(vector, vector)) + 1e-20
    for i in range(rank):
        vector[i] /= length


@inner_kernel
def _gather_neighbors(index: Index, taste: Taste, pool: Pool, own: int) -> int:
    count, seeds, pulled = own, as_int(0), 1e-20
    for place in range(own):
        if _is_learnt(taste, pool.rows[place]):
            seeds = keep_best(pool.seeds, seeds, pool.pull, place)
    for seed in pool.seeds[:seeds]:
        pulled += pool.pull[seed]
    for source in range(len(taste.links)):
        linked = source - len(taste.factors)
        for seed in pool.seeds[:seeds]:
            for link, row in enumerate(taste.links[source, pool.rows[seed]]):
                if row == ABSENT:
                    break
                place = _admit(pool, count, index.keys[row], row, NEIGHBORS + source)
                count = max(count, place + 1)
                if linked >= 0:
                    strength = taste.strengths[linked, pool.rows[seed], link]
                    signal = _SOURCES + 2 * source + (place < own)
                    pool.signals[place, signal] += strength * pool.pull[seed] / pulled
    for row in taste.trending:
        count = max(count, 1 + _admit(pool, count, index.keys[row], row, as_int(TRENDING)))
    return count


@inner_kernel
def _lead_with_burst(user: User, axis: int, rules: Rules, pool: Pool, own: int) -> None:
    """Lifts the key of the latest burst: a blend fitted on whole days is slow to see intent."""
    heaviest = 0.0
    for weight in rules.weights:
        heaviest = max(heaviest, weight)
    # A little less, because the events of a burst decay while it goes on.
    burst = 0.9 * min(max(heaviest, 2 * rules.unit), _BURST_EVENTS * rules.unit)
    latest = as_int(user.header[0]["clock"]) - _SESSION
    for entry in user.interests[axis, :own]:
        if entry["fast"] >= burst:
            latest = max(latest, as_int(entry["time"]))
    for place in range(own):
        entry = user.interests[axis, place]
        if entry["fast"] >= burst and entry["time"] == latest:
            pool.scores[place] = _LEAD + (1 - _LEAD) * pool.scores[place]


@inner_kernel
def _keep_guesses_below(pool: Pool, own: int, count: int) -> None:
    weakest, best_guess = 1.0, 1e-20
    for place in range(count):
        if place < own:
            weakest = min(weakest, pool.scores[place])
        else:
            best_guess = max(best_guess, pool.scores[place])
    for place in range(own, count):
        pool.scores[place] *= min(_LEAD * weakest / best_guess, 1.0)


@inner_kernel
def weigh(user: User, axis: int, index: Index, taste: Taste, rules: Rules, pool: Pool) -> int:
    """Fills the pool with a settled user's keys, signals and scores. Returns how many."""
    own = gather_history(user, axis, index, taste, rules, pool)
    if rules.reference:
        for place in range(own):
            pool.scores[place] = reference_score(user.interests[axis, place], rules)
        return own
    count = _gather_neighbors(index, taste, pool, own)
    for source in range(len(taste.factors) if own else 0):
        fold_in(taste, source, pool, own)
        for place in range(count):
            if _is_learnt(taste, pool.rows[place]):
                affinity = dot(taste.factors[source, pool.rows[place]], pool.vector)
                pool.signals[place, _SOURCES + 2 * source + (place < own)] = affinity
    for place in range(count):
        signals, row = pool.signals[place], pool.rows[place]
        signals[_BIAS] = 1
        if _is_learnt(taste, row):
            signals[_POPULARITY], signals[_TREND] = taste.popularity[row], taste.trend[row]
            signals[_OWN_POPULARITY] = signals[_OWN] * signals[_POPULARITY]
    # In one loop, each step would stall on the stores of the one before.
    for place in range(count):
        pool.scores[place] = dot(taste.weights, pool.signals[place])
    for place in range(count):
        pool.scores[place] = _LEAD * sigmoid(pool.scores[place])
    if own <= _FEW_KEYS:
        _keep_guesses_below(pool, own, count)
    _lead_with_burst(user, axis, rules, pool, own)
    return count
