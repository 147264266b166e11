"""Users' events in time order, and the states that the stream would have made of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark import RDD

from freshrank.core.arrays import Longs, Records, as_int
from freshrank.core.fold import apply_event, reference_score, settle
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.lookup import number_keys
from freshrank.core.rules import Rules
from freshrank.core.state import (
    BRAND,
    EXPOSURES,
    HEADER_WORDS,
    INTEREST,
    MAX_INTERESTS,
    States,
    User,
    clear,
    copy_user,
    new_user,
    pack,
)
from freshrank.offline.blocks import before
from freshrank.offline.users import ByUser, group_in_time

EVENT = np.dtype(
    [("user", "<i8"), ("category", "<i8"), ("brand", "<i8"), ("time", "<u4"), ("behavior", "<u4")]
)
# One entry of a state. `user` is a place in `Histories.users`, and `score` the reference score.
HOLDING = np.dtype([("key", "<i8"), ("user", "<i4"), ("time", "<u4"), ("score", "<f4")])


class Histories(NamedTuple):
    """User i's events are `events[starts[i]:starts[i + 1]]`. Ties keep the order of the log."""

    users: Longs
    starts: Longs
    events: Records

    @property
    def owners(self) -> Longs:
        """By event, its user's place."""
        return np.repeat(np.arange(len(self.users)), np.diff(self.starts))

    def only(self, chosen: Records) -> "Histories":
        """Of the users that a mask marks."""
        lengths = np.diff(self.starts)
        events = self.events.compress(np.repeat(chosen, lengths))
        return Histories(self.users[chosen], np.append(0, lengths[chosen].cumsum()), events)


def arrange(events: Records) -> Histories:
    index, places = number_keys(events["user"])
    starts, order = group_in_time(places, len(index.keys), events["time"])
    return Histories(index.keys.copy(), starts, events.take(order))


def encode_events(rows: pa.Table) -> Records:
    """BEHAVIORS rows as EVENT records."""
    events = np.empty(len(rows), EVENT)
    for name in EVENT.names or ():
        events[name] = rows[name].to_numpy()
    return events


def read_histories(log: ByUser, limit: int) -> "RDD[Histories]":
    """The events before `limit`. Each user lies wholly in one partition."""
    active = log.buckets.filter(lambda kinds: "behaviors" in kinds)
    events = active.map(lambda kinds: before(kinds["behaviors"], limit))
    return events.filter(lambda rows: len(rows) > 0).map(encode_events).map(arrange)


@inner_kernel
def apply_logged(user: User, event: Records, rules: Rules) -> None:
    time, behavior = as_int(event["time"]), as_int(event["behavior"])
    apply_event(user, time, behavior, event["category"], event["brand"], rules)


@inner_kernel
def copy_as_planned(user: User, copy: User, rules: Rules) -> None:
    """The interests as the stream reads them when it plans: it trusts no held event's time."""
    copy_user(user, copy)
    settle(copy, as_int(0), rules)
    copy.header[0]["sizes"][EXPOSURES] = 0  # purchases, which order no key


class Folded(NamedTuple):
    """All users at one moment."""

    states: States  # settled, and empty for a user outside the sample
    holdings: tuple[Records, Records]  # by axis, in the order of the users


@lean_kernel
def _fold(
    histories: Histories,
    cuts: Longs,
    sampled: Records,
    rules: Rules,
    rooms: tuple[User, User],
    words: Records,
    ends: Longs,
    holdings: Records,
    counts: Longs,
) -> None:
    user, settled = rooms
    for i in range(len(histories.users)):
        clear(user)
        at = histories.starts[i]
        for cut in range(len(cuts)):
            while at < histories.starts[i + 1] and histories.events[at]["time"] < cuts[cut]:
                apply_logged(user, histories.events[at], rules)
                at += 1
            copy_as_planned(user, settled, rules)
            start = ends[cut, i]
            ends[cut, i + 1] = pack(settled, words[cut], start) if sampled[i] else start
            for axis in range(BRAND + 1):
                for entry in settled.interests[axis, : settled.header[0]["sizes"][axis]]:
                    holding = holdings[cut, axis, counts[cut, axis]]
                    holding["key"], holding["user"] = entry["key"], i
                    holding["time"], holding["score"] = entry["time"], reference_score(entry, rules)
                    counts[cut, axis] += 1


def fold_histories(
    histories: Histories, cuts: list[int], sampled: Records, rules: Rules
) -> list[Folded]:
    """The users as they stood strictly before each cut. `sampled` marks whose states to keep."""
    entries = np.minimum(np.diff(histories.starts), MAX_INTERESTS)
    size = int((HEADER_WORDS + entries[sampled] * 2 * (INTEREST.itemsize // 4)).sum())
    words = np.empty((len(cuts), size), np.uint32)
    ends = np.zeros((len(cuts), len(entries) + 1), np.int64)
    holdings = np.empty((len(cuts), 2, int(entries.sum())), HOLDING)
    counts = np.zeros((len(cuts), 2), np.int64)
    rooms, moments = (new_user(), new_user()), np.array(cuts, np.int64)
    _fold(histories, moments, sampled, rules, rooms, words, ends, holdings, counts)
    return [
        Folded(
            States(words[cut, : ends[cut, -1]], ends[cut]),
            (holdings[cut, 0, : counts[cut, 0]], holdings[cut, 1, : counts[cut, 1]]),
        )
        for cut in range(len(cuts))
    ]
