"""What a user was shown, and what they did about it.

Clicks are joined to impressions here, by request id and ad, in whichever order the two arrive.
"""

from freshrank.core.arrays import DAY, Records, as_int, mix
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel
from freshrank.core.rules import Rules
from freshrank.core.state import EXPOSURES, MAX_EXPOSURES, User

# Kinds of feedback, which are also the flags of an exposure.
SHOWN, CLICKED, DISMISSED = 1, 2, 4
_FLAGS = SHOWN | CLICKED | DISMISSED

# What became of one event or piece of feedback. A click is an orphan until its impression comes,
# and is then adopted; so the orphans left are the first count less the second.
OUTCOMES = (
    "events",
    "repeated_events",
    "impressions",
    "clicks",
    "dismissals",
    "repeated_feedback",
    "late_clicks",
    "early_clicks",
    "adopted_clicks",
)
(
    EVENT,
    REPEATED_EVENT,
    IMPRESSION,
    CLICK,
    DISMISSAL,
    REPEATED_FEEDBACK,
    LATE_CLICK,
    EARLY_CLICK,
    ADOPTED_CLICK,
) = range(len(OUTCOMES))

# A dismissal outlasts plain impressions in a full table.
_DISMISSAL_SENIORITY = 365 * DAY


@inner_kernel
def is_purchase(entry: Records) -> bool:
    """An entry with no flags is the latest purchase in a category, whose key it has in `ad`."""
    return bool(entry["mark"] & _FLAGS == 0)


@inner_kernel
def _place(user: User, ad: int, request: int, time: int, rules: Rules) -> int:
    sizes, mark = user.header[0]["sizes"], mix(request) >> 1 & ~_FLAGS
    oldest, least = 0, 2**62
    for place in range(sizes[EXPOSURES]):
        entry = user.exposures[place]
        if entry["ad"] == ad and entry["mark"] & ~_FLAGS == mark:
            return place
        rank = entry["time"] + _DISMISSAL_SENIORITY * (entry["mark"] & DISMISSED != 0)
        rank += rules.fatigue.purchase_period * is_purchase(entry)
        if rank < least:
            oldest, least = place, rank
    if sizes[EXPOSURES] < MAX_EXPOSURES:
        oldest = as_int(sizes[EXPOSURES])
        sizes[EXPOSURES] += 1
    entry = user.exposures[oldest]
    entry["ad"], entry["time"], entry["mark"] = ad, time, mark
    return oldest


@inner_kernel
def join_feedback(
    entry: Records, time: int, kind: int, attribution: float, outcomes: Records
) -> int:
    """Joins feedback to its exposure, and adds to `outcomes`. Gives the flags that now count."""
    before = entry["mark"]
    if before & kind:
        outcomes[REPEATED_FEEDBACK] += 1
        return 0
    entry["mark"] |= kind
    if kind == DISMISSED:
        outcomes[DISMISSAL] += 1
        return 0
    delay, counted = time - entry["time"], kind & SHOWN
    if kind == SHOWN:
        outcomes[IMPRESSION] += 1
        entry["time"], delay = time, -delay
        if not before & CLICKED:
            return counted
        outcomes[ADOPTED_CLICK] += 1
    elif not before & SHOWN:
        entry["time"] = time
        outcomes[EARLY_CLICK] += 1
        return 0
    if delay > attribution:
        entry["mark"] &= ~CLICKED
        outcomes[LATE_CLICK] += 1
        return counted
    outcomes[CLICK] += 1
    return counted | CLICKED


@inner_kernel
def apply_feedback(
    user: User, time: int, kind: int, ad: int, request: int, rules: Rules, outcomes: Records
) -> None:
    """Applies an impression, click or dismissal, and adds to the counts in `outcomes`."""
    header, entry = user.header[0], user.exposures[_place(user, ad, request, time, rules)]
    counted = join_feedback(entry, time, kind, rules.attribution, outcomes)
    header["shown"] += counted & SHOWN != 0
    header["clicked"] += counted & CLICKED != 0


@inner_kernel
def note_purchase(user: User, time: int, category: int, rules: Rules) -> None:
    entry = user.exposures[_place(user, category, as_int(NO_ID), time, rules)]
    entry["time"] = max(entry["time"], time)
