"""Which arm a user is in, and what each arm's users did, in a bounded space."""

import numpy as np
from xxhash import xxh3_64_intdigest

from freshrank.core.arrays import Ints, Longs, Records, Words, has_bit, mix, set_bit
from freshrank.core.jit import lean_kernel
from freshrank.schemas.experiments import Experiment

# A user's impressions and clicks all go to one group, so groups are as independent as users.
GROUPS = 200
USERS, IMPRESSIONS, CLICKS = range(3)
SEEN_BITS = 1 << 24


@lean_kernel
def _draw(users: Longs, salt: int, draws: Longs) -> None:
    for i in range(len(users)):
        # Two rounds, so that neighbouring ids are independent under every salt.
        draws[i] = mix(users[i] ^ salt ^ mix(users[i] + salt) << 31)


def _draws(users: Longs, purpose: str) -> Longs:
    """For each user, a number below 2**32 that depends on nothing but the two arguments."""
    draws = np.empty(len(users), np.int64)
    salt = xxh3_64_intdigest(purpose.encode()) >> 1
    _draw(np.require(users, np.int64, ["C", "W"]), salt, draws)
    return draws


def assign(experiment: Experiment, users: Longs) -> Longs:
    """Each user's arm. The experiment's name salts the hash, so experiments are unrelated."""
    edges = np.cumsum(experiment.shares[:-1]) * 2.0**32
    return np.searchsorted(edges, _draws(users, f"arm {experiment.name}"), side="right")


def new_sums() -> Longs:
    """One arm's USERS, IMPRESSIONS and CLICKS, by group."""
    return np.zeros((GROUPS, 3), np.int64)


def new_seen() -> Words:
    return np.zeros(SEEN_BITS // 32, np.uint32)


@lean_kernel
def _mark_new(seen: Words, bits: Longs, is_new: Ints) -> None:
    for i in range(len(bits)):
        is_new[i] = not has_bit(seen, bits[i])
        set_bit(seen, bits[i])


def count_users(sums: Longs, seen: Words, users: Longs) -> None:
    """Counts the users whose bit is new. Arms share `seen`, so collisions cost each alike."""
    is_new = np.empty(len(users), np.int32)
    _mark_new(seen, _draws(users, "seen") % SEEN_BITS, is_new)
    _add(sums, USERS, users[is_new > 0])


def count_outcomes(sums: Longs, users: Longs, is_click: Records) -> None:
    _add(sums, IMPRESSIONS, users[~is_click])
    _add(sums, CLICKS, users[is_click])


def _add(sums: Longs, column: int, users: Longs) -> None:
    sums[:, column] += np.bincount(_draws(users, "group") % GROUPS, minlength=GROUPS)
