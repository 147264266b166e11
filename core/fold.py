"""How one behaviour event changes a user's interest.

Until a table is full, the result does not depend on the order of the events. An event that leads
all the user's others by more than MAX_LEAP is held in the header until a second one bears its
time out, so that one stray timestamp cannot age everything else away.
"""

import math

import numpy as np

from freshrank.core.arrays import DAY, HOUR, Records, as_int
from freshrank.core.exposure import note_purchase
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel
from freshrank.core.rules import Rules
from freshrank.core.state import BRAND, CATEGORY, EVENT_IDS, MAX_EVENT_IDS, MAX_INTERESTS, User

MAX_LEAP = 7 * DAY
COUNT_CAP = 20
_COUNT_BITS = 5
# What the user touched in the last hour counts eightfold when a full table must drop an entry.
_SESSION_DOUBLINGS = 3


@inner_kernel
def decay(age: float, half_life: float) -> float:
    return math.exp(np.float32(-math.log(2) * max(age, 0) / half_life))


@inner_kernel
def behavior_count(entry: Records, behavior: int) -> int:
    return as_int(entry["counts"]) >> behavior * _COUNT_BITS & (1 << _COUNT_BITS) - 1


@inner_kernel
def reference_score(entry: Records, rules: Rules) -> float:
    score = 0.0
    for behavior in range(len(rules.weights)):
        score += rules.weights[behavior] * behavior_count(entry, behavior)
    return score


@inner_kernel
def find_interest(user: User, axis: int, key: int) -> int:
    """The key's place in the user's table, or -1."""
    for place in range(user.header[0]["sizes"][axis]):
        if user.interests[axis, place]["key"] == key:
            return place
    return -1


@inner_kernel
def _weakest(user: User, axis: int, rules: Rules) -> int:
    weakest, least, recent = 0, np.inf, as_int(user.header[0]["clock"]) - HOUR
    for place in range(MAX_INTERESTS):
        entry = user.interests[axis, place]
        if rules.reference:
            worth = reference_score(entry, rules) + entry["time"] * 1e-12
        else:
            # A float's bits rise with its logarithm, so this orders by the decayed slow score.
            worth = np.float32(entry["slow"]).view(np.int32) / 2**23
            worth += entry["time"] / rules.slow_half_life
            worth += _SESSION_DOUBLINGS * (entry["time"] > recent)
        if worth < least:
            weakest, least = place, worth
    return weakest


@inner_kernel
def _touch(user: User, axis: int, key: int, time: int, behavior: int, rules: Rules) -> None:
    place = find_interest(user, axis, key)
    if place < 0:
        sizes = user.header[0]["sizes"]
        if sizes[axis] < MAX_INTERESTS:
            place = as_int(sizes[axis])
            sizes[axis] += 1
        else:
            place = _weakest(user, axis, rules)
        entry = user.interests[axis, place]
        entry["key"], entry["time"], entry["counts"] = key, time, 0
        entry["fast"] = entry["slow"] = 0
    entry, weight = user.interests[axis, place], rules.weights[behavior]
    lead = time - entry["time"]
    fast, slow = decay(abs(lead), rules.fast_half_life), decay(abs(lead), rules.slow_half_life)
    if lead >= 0:
        entry["time"] = time
        entry["fast"] = entry["fast"] * fast + weight
        entry["slow"] = entry["slow"] * slow + weight
    else:
        entry["fast"] += weight * fast
        entry["slow"] += weight * slow
    if behavior_count(entry, behavior) < COUNT_CAP:
        entry["counts"] += 1 << behavior * _COUNT_BITS


@inner_kernel
def _record(user: User, time: int, behavior: int, category: int, brand: int, rules: Rules) -> None:
    user.header[0]["clock"] = max(user.header[0]["clock"], time)
    for axis in range(BRAND + 1):
        key = category if axis == CATEGORY else brand
        if key != NO_ID:
            _touch(user, axis, key, time, behavior, rules)
    if behavior == rules.fatigue.purchase and category != NO_ID:
        note_purchase(user, time, category, rules)


@inner_kernel
def _release(user: User, time: int, rules: Rules) -> None:
    header = user.header[0]
    behavior = as_int(header["held_behavior"])
    _record(user, time, behavior, header["held_category"], header["held_brand"], rules)
    header["held_time"] = header["held_behavior"] = 0
    header["held_category"] = header["held_brand"] = 0


@inner_kernel
def apply_event(
    user: User, time: int, behavior: int, category: int, brand: int, rules: Rules
) -> None:
    header = user.header[0]
    header["events"] += 1
    held_time = as_int(header["held_time"])
    if held_time and time >= held_time:
        _release(user, held_time, rules)
    if not header["held_time"] and time - header["clock"] > MAX_LEAP:
        header["held_time"], header["held_behavior"] = time, behavior
        header["held_category"], header["held_brand"] = category, brand
        return
    _record(user, time, behavior, category, brand, rules)
    if header["held_time"] and held_time - header["clock"] <= MAX_LEAP:
        _release(user, held_time, rules)


@inner_kernel
def settle(user: User, now: int, rules: Rules) -> None:
    """Readies a copy of a state for reading, by applying its held event. Never store the result.

    The event keeps its own time if `now` has reached it, and otherwise takes the user's clock.
    """
    held_time, clock = as_int(user.header[0]["held_time"]), as_int(user.header[0]["clock"])
    if held_time:
        _release(user, held_time if held_time <= now or not clock else clock, rules)


@inner_kernel
def has_event(user: User, event_id: int) -> bool:
    found = False
    for i in range(user.header[0]["sizes"][EVENT_IDS]):
        found |= user.event_ids[i] == event_id
    return found


@inner_kernel
def is_repeat(user: User, event_id: int) -> bool:
    """Whether the id is among the user's latest. If not, it now is."""
    if has_event(user, event_id):
        return True
    sizes, ids = user.header[0]["sizes"], user.event_ids
    count = as_int(sizes[EVENT_IDS])
    if count == MAX_EVENT_IDS:
        count -= 1
        for i in range(count):
            ids[i] = ids[i + 1]
    ids[count] = event_id
    sizes[EVENT_IDS] = count + 1
    return False
