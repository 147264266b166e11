"""What the requests of a batch ask for beyond a user and a count, as arrays."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Floats, Ints, Longs, Records, as_int
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel

# A wish's lists. The first two are followed by their brands, so that adding an axis finds each.
INCLUDED, EXCLUDED, EXCLUDED_ADS, OWN_ADS, SESSION = 0, 2, 4, 5, 6
NOT_GIVEN = -1
WISH = np.dtype(
    [
        ("prices", "<f8", 2),  # the least and the most
        ("price_levels", "<i4", 2),  # their levels; 0 for no price range
        ("limits", "<i4", 2),  # by axis, the most ads of one row; 0 for no limit
        ("starts", "<i4", SESSION + 1),
        ("sizes", "<i4", SESSION + 1),  # or NOT_GIVEN
    ]
)
# `since` is the earliest time that the stream can have given the event.
SESSION_EVENT = np.dtype(
    [
        ("category", "<i8"),
        ("brand", "<i8"),
        ("id", "<i8"),
        ("time", "<i8"),
        ("since", "<i8"),
        ("behavior", "<i8"),
    ]
)


class Wishes(NamedTuple):
    """Query i wishes `records[places[i]]`. Record 0 asks for nothing."""

    places: Ints
    records: Records  # WISH
    rows: Ints  # the lists, end to end: catalog rows, each once, with unknown ids left out
    events: Records  # SESSION_EVENT
    seeds: Longs  # by query, the key of its request id; NO_ID rules exploration out
    prices: Floats  # by ad, packed close for a quick scan; empty if no wish has a price range


_NO_ROWS, _NO_FLOATS = np.zeros(0, np.int32), np.zeros(0, np.float32)
_NO_EVENTS, _NO_WISH = np.zeros(0, SESSION_EVENT), np.zeros(1, WISH)
_NO_WISH["sizes"] = NOT_GIVEN


def plain_wishes(queries: int, records: int = 1) -> Wishes:
    places, seeds = np.zeros(queries, np.int32), np.array([NO_ID] * queries, np.int64)
    return Wishes(places, _NO_WISH.repeat(records), _NO_ROWS, _NO_EVENTS, seeds, _NO_FLOATS)


@inner_kernel
def listed(wish: Records, which: int) -> slice:
    """Where one of the wish's lists lies among the batch's rows, or events."""
    start = as_int(wish["starts"][which])
    return slice(start, start + max(wish["sizes"][which], 0))


class Offers(NamedTuple):
    """Ads that come with their scores. Query i's are `ads[starts[i]:starts[i + 1]]`."""

    starts: Longs
    ads: Ints
    scores: Floats
    origins: Ints


def no_offers(queries: int) -> Offers:
    return Offers(np.zeros(queries + 1, np.int64), _NO_ROWS, _NO_FLOATS, _NO_ROWS)
