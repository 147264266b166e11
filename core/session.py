"""Brings a copy of a user's state up to the moment of a request."""

from freshrank.core.arrays import DAY, Records, as_int
from freshrank.core.fold import (
    COUNT_CAP,
    apply_event,
    behavior_count,
    find_interest,
    has_event,
    is_repeat,
    settle,
)
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel
from freshrank.core.rules import Rules
from freshrank.core.state import (
    BRAND,
    CATEGORY,
    EXPOSURES,
    User,
    copy_user,
)

_LIVE_SECONDS = 30 * DAY
_END_OF_TIME = 2**32


@inner_kernel
def moment(user: User, wall_clock: int) -> int:
    """Now; or, for a user whose log is a replay of the distant past, the end of that log."""
    header = user.header[0]
    latest = as_int(header["clock"])
    for entry in user.exposures[: header["sizes"][EXPOSURES]]:
        latest = max(latest, as_int(entry["time"]))
    live = wall_clock - max(latest, as_int(header["held_time"])) < _LIVE_SECONDS
    return wall_clock if live else latest or as_int(header["held_time"]) or wall_clock


@inner_kernel
def _seems_applied(stored: User, events: Records, place: int) -> bool:
    """For an event with no id: whether the state has that many like it, up to its time."""
    event, alike = events[place], 0
    for other in events[: place + 1]:
        same_keys = other["category"] == event["category"] and other["brand"] == event["brand"]
        alike += same_keys and other["behavior"] == event["behavior"]
    for axis in range(BRAND + 1):
        key = event["category"] if axis == CATEGORY else event["brand"]
        if key != NO_ID:
            at = find_interest(stored, axis, key)
            if at < 0 or stored.interests[axis, at]["time"] < event["since"]:
                return False
            count = behavior_count(stored.interests[axis, at], event["behavior"])
            if count < min(alike, COUNT_CAP):
                return False
    return True


@inner_kernel
def apply_session(user: User, events: Records, rules: Rules, stored: User) -> None:
    """Applies those SESSION_EVENTs that the stream has not. `stored` is room for a copy."""
    copy_user(user, stored)
    settle(stored, as_int(_END_OF_TIME), rules)
    for place in range(len(events)):
        event = events[place]
        if event["id"] == NO_ID:
            applied = _seems_applied(stored, events, place)
        else:
            applied = has_event(stored, event["id"]) or is_repeat(user, event["id"])
        if not applied:
            time, behavior = event["time"], event["behavior"]
            apply_event(user, time, behavior, event["category"], event["brand"], rules)
            user.header[0]["model"] = 0  # the stored plan is out of date
