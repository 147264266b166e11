"""Replays users' logs, and fills each impression's fields as of strictly before its second."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Ints, Longs, Records, as_int
from freshrank.core.catalog import Catalog
from freshrank.core.exposure import CLICKED, OUTCOMES, SHOWN, apply_feedback
from freshrank.core.features import FIELDS, Past, fill_ad, fill_pair, fill_user, new_past
from freshrank.core.fold import apply_event, settle
from freshrank.core.jit import lean_kernel
from freshrank.core.lookup import ABSENT, find
from freshrank.core.reranking import fill_recent, new_recent
from freshrank.core.rules import Rules
from freshrank.core.state import User, clear, copy_user, new_user

EVENT = np.dtype([("category", "<i8"), ("brand", "<i8"), ("time", "<u4"), ("behavior", "<i4")])
# The last three are over all users, from before the impression.
IMPRESSION = np.dtype(
    [
        ("ad", "<i8"),
        ("slot", "<i8"),
        ("time", "<u4"),
        ("clicked", "<i4"),
        ("ad_shown", "<i8"),
        ("ad_clicked", "<i8"),
        ("overall_ctr", "<f8"),
    ]
)


class Log(NamedTuple):
    """User i's rows, in time order, are `rows[starts[i]:starts[i + 1]]`."""

    rows: Records
    starts: Longs


@lean_kernel
def _replay(
    events: Log,
    impressions: Log,
    profiles: Records,
    since: int,
    catalog: Catalog,
    rules: Rules,
    room: tuple[User, User, Past, Longs],
    out: Ints,
    recent: Ints,
) -> None:
    user, settled, past, outcomes = room
    filled = 0
    for i in range(len(profiles)):
        clear(user)
        next_event, now = events.starts[i], -1
        for row in range(impressions.starts[i], impressions.starts[i + 1]):
            shown = impressions.rows[row]
            if shown["time"] != now:
                now = as_int(shown["time"])
                while next_event < events.starts[i + 1] and events.rows[next_event]["time"] < now:
                    event = events.rows[next_event]
                    time, behavior = as_int(event["time"]), as_int(event["behavior"])
                    apply_event(user, time, behavior, event["category"], event["brand"], rules)
                    next_event += 1
                # Every impression of this second reads the copy, so none sees another.
                copy_user(user, settled)
                settle(settled, now, rules)
            if now >= since:
                fields, slot, overall = out[filled], shown["slot"], shown["overall_ctr"]
                fill_user(settled, profiles[i], slot, now, catalog, overall, rules, past, fields)
                if len(recent):
                    fill_recent(settled, now, catalog, rules, recent[filled])
                ad = find(catalog.lookup, shown["ad"])
                if ad != ABSENT:
                    fill_pair(settled, ad, now, catalog, rules, past, fields)
                    fill_ad(catalog, ad, shown["ad_shown"], shown["ad_clicked"], overall, fields)
                filled += 1
            for kind in range(SHOWN, (CLICKED if shown["clicked"] else SHOWN) + 1):
                apply_feedback(user, now, kind, shown["ad"], row, rules, outcomes)


def fields_as_of(
    events: Log,
    impressions: Log,
    profiles: Records,
    since: int,
    catalog: Catalog,
    rules: Rules,
    recent: Ints | None = None,
) -> Ints:
    """A row of FIELDS for each impression from `since` on. An unknown ad has "none" in its own.

    `recent`, if it has room for each of those rows, gets the user's recent events.
    """
    recent = new_recent(0) if recent is None else recent
    fields = np.zeros((np.count_nonzero(impressions.rows["time"] >= since), len(FIELDS)), np.int32)
    room = (new_user(), new_user(), new_past(), np.zeros(len(OUTCOMES), np.int64))
    _replay(events, impressions, profiles, since, catalog, rules, room, fields, recent)
    return fields
