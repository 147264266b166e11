"""Joins feedback to what was served, in whichever order they come.

Rows are numbered as they arrive and kept in rings. Each names the row before it with the same
hash, and a search ends at the first number below the ring's floor. So nothing is ever deleted:
raising the floor expires any number of rows at no cost.
"""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Longs, Records, as_int, mix
from freshrank.core.exposure import join_feedback
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.update import FEEDBACK
from freshrank.stores.served.records import ITEM, REQUEST

REQUESTS, ITEMS, ENTRIES = range(3)
UNSERVED = -1
_ITEMS_PER_REQUEST = 4  # what the ring of requests is sized for
_LONGEST_SEARCH = 2048  # only a sender that keeps one request id for good comes near it

_LINK = np.dtype([("before", "<i8"), ("first_item", "<i8"), ("source", "<i8")])
# One ad of one request that has had feedback.
ENTRY = np.dtype(
    [
        ("before", "<i8"),
        ("user", "<i8"),
        ("request", "<i8"),
        ("ad", "<i8"),
        ("time", "<u4"),
        ("source", "<i4"),  # the caller's number for who served it, or UNSERVED
        ("live", "<f4"),  # the logits of its LESSON
        ("start", "<f4"),
        ("mark", "<i4"),  # the flags of core/exposure.py
        ("counted", "u1"),  # those of them that are in the ad's counts
        ("joined", "u1"),  # those that were passed on together with what was served
        ("learnt", "u1"),  # whether its impression was a lesson for the present weights
        ("touched", "u1"),
    ]
)


class _Rings(NamedTuple):
    counts: Longs  # by ring: the next row's number
    floors: Longs  # by ring: the least number that is still held
    request_heads: Longs  # by hash: the newest row's number
    requests: Records
    links: Records
    items: Records
    entry_heads: Longs
    entries: Records
    # Beside each served entry, copies that outlast the two busier rings.
    entry_requests: Records
    entry_items: Records


@inner_kernel
def _bucket(heads: Longs, user: int, request: int) -> int:
    return mix(request ^ mix(user) << 31) & len(heads) - 1


@inner_kernel
def _advance(rings: _Rings, ring: int, size: int) -> int:
    number = rings.counts[ring]
    rings.counts[ring] += 1
    rings.floors[ring] = max(rings.floors[ring], number + 1 - size)
    return as_int(number)


@inner_kernel
def _attach(rings: _Rings, place: int, row: int) -> bool:
    """Gives an entry its ad from a served request, if that has it."""
    link, entry = rings.links[row], rings.entries[place]
    if link["first_item"] >= rings.floors[ITEMS]:
        for number in range(link["first_item"], link["first_item"] + rings.requests[row]["items"]):
            item = rings.items[number % len(rings.items)]
            if item["ad"] == entry["ad"]:
                rings.entry_requests[place], rings.entry_items[place] = rings.requests[row], item
                entry["source"] = link["source"]
                return True
    return False


@inner_kernel
def _find_served(rings: _Rings, place: int, user: int, request: int) -> bool:
    number = rings.request_heads[_bucket(rings.request_heads, user, request)]
    for _ in range(_LONGEST_SEARCH):
        if number < rings.floors[REQUESTS]:
            break
        row = number % len(rings.requests)
        same = rings.requests[row]["user"] == user and rings.requests[row]["request"] == request
        if same and _attach(rings, place, row):
            return True
        number = rings.links[row]["before"]
    return False


@inner_kernel
def _touch(rings: _Rings, place: int, touched: Longs, count: int) -> int:
    if rings.entries[place]["touched"]:
        return count
    rings.entries[place]["touched"], touched[count] = 1, place
    return count + 1


@lean_kernel
def _add_served(
    rings: _Rings, requests: Records, items: Records, source: int, touched: Longs
) -> int:
    taken, count = 0, as_int(0)
    for served in requests:
        user, request = served["user"], served["request"]
        number = _advance(rings, as_int(REQUESTS), len(rings.requests))
        row, bucket = number % len(rings.requests), _bucket(rings.request_heads, user, request)
        rings.requests[row], link = served, rings.links[row]
        link["before"], link["source"] = rings.request_heads[bucket], source
        link["first_item"], rings.request_heads[bucket] = rings.counts[ITEMS], number
        for _ in range(served["items"]):
            at = _advance(rings, as_int(ITEMS), len(rings.items)) % len(rings.items)
            rings.items[at] = items[taken]
            taken += 1
        number = rings.entry_heads[_bucket(rings.entry_heads, user, request)]
        for _ in range(_LONGEST_SEARCH):
            if number < rings.floors[ENTRIES]:
                break
            place = number % len(rings.entries)
            entry = rings.entries[place]
            waits = entry["source"] == UNSERVED and entry["request"] == request
            if waits and entry["user"] == user and _attach(rings, place, row):
                count = _touch(rings, place, touched, count)
            number = entry["before"]
    return count


@inner_kernel
def _entry_for(rings: _Rings, user: int, request: int, ad: int, time: int) -> int:
    bucket = _bucket(rings.entry_heads, user, request)
    number = rings.entry_heads[bucket]
    for _ in range(_LONGEST_SEARCH):
        if number < rings.floors[ENTRIES]:
            break
        entry = rings.entries[number % len(rings.entries)]
        if entry["ad"] == ad and entry["request"] == request and entry["user"] == user:
            return as_int(number % len(rings.entries))
        number = entry["before"]
    number = _advance(rings, as_int(ENTRIES), len(rings.entries))
    place = number % len(rings.entries)
    entry = rings.entries[place]
    entry["before"], rings.entry_heads[bucket] = rings.entry_heads[bucket], number
    entry["user"], entry["request"], entry["ad"], entry["time"] = user, request, ad, time
    entry["source"], entry["live"] = UNSERVED, np.nan
    # `touched` stays, as this call may have listed the place for the entry that was here.
    entry["mark"] = entry["counted"] = entry["joined"] = entry["learnt"] = 0
    # Feedback names a visitor even if the request did not.
    if not _find_served(rings, place, user, request):
        _find_served(rings, place, as_int(NO_ID), request)
    return place


@lean_kernel
def _add_feedback(
    rings: _Rings, users: Longs, actions: Records, window: float, outcomes: Longs, touched: Longs
) -> int:
    count = as_int(0)
    for i in range(len(users)):
        action, time = actions[i], as_int(actions[i]["time"])
        place = _entry_for(rings, users[i], action["id"], action["category"], time)
        kind = as_int(action["kind"]) - FEEDBACK
        if join_feedback(rings.entries[place], time, kind, window, outcomes):
            count = _touch(rings, place, touched, count)
    return count


class JoinTable:
    """Both `add_` methods give the places of the entries that changed, each once."""

    def __init__(self, items: int, entries: int, window: float) -> None:
        requests = items // _ITEMS_PER_REQUEST
        # Zeroed pages cost no memory until they are written, and no row has the number 0.
        self._rings = rings = _Rings(
            np.ones(3, np.int64),
            np.ones(3, np.int64),
            np.zeros(1 << requests.bit_length(), np.int64),
            np.zeros(requests, REQUEST),
            np.zeros(requests, _LINK),
            np.zeros(items, ITEM),
            np.zeros(1 << entries.bit_length(), np.int64),
            np.zeros(entries, ENTRY),
            np.zeros(entries, REQUEST),
            np.zeros(entries, ITEM),
        )
        self._window, self._touched = window, np.empty(entries, np.int64)
        self.counts, self.floors, self.entries = rings.counts, rings.floors, rings.entries
        self.sizes = np.array([requests, items, entries])

    def add_served(self, requests: Records, items: Records, source: int) -> Longs:
        return self._release(_add_served(self._rings, requests, items, source, self._touched))

    def add_feedback(self, users: Longs, actions: Records, outcomes: Longs) -> Longs:
        """Takes no more ACTIONs at once than there is room for entries."""
        added = (users, actions, self._window, outcomes)
        return self._release(_add_feedback(self._rings, *added, self._touched))

    def served(self, places: Longs) -> tuple[Records, Records]:
        """The REQUEST and ITEM of each of these entries."""
        return self._rings.entry_requests.take(places), self._rings.entry_items.take(places)

    def held(self) -> Longs:
        """The place of every entry."""
        return np.arange(self.floors[ENTRIES], self.counts[ENTRIES]) % len(self.entries)

    def forget(self, users: Longs) -> None:
        """Nothing will join these users' rows any more."""
        entries, requests = self.entries[: self.counts[ENTRIES]], self._rings.requests
        gone = np.isin(entries["user"], users)
        entries["user"][gone], entries["request"][gone], entries["mark"][gone] = NO_ID, NO_ID, 0
        requests = requests[: self.counts[REQUESTS]]
        gone = np.isin(requests["user"], users)
        requests["user"][gone], requests["request"][gone] = NO_ID, NO_ID

    def _release(self, count: int) -> Longs:
        places = self._touched[:count].copy()
        self.entries["touched"][places] = 0
        return places
