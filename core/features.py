"""The fields that describe one ad for one user at one moment, as small whole numbers.

Training and serving both fill them here. Numeric fields are levels that rise with the value, and
0 means "none", so that every ranker can take them as they are.
"""

import math
from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import HOUR, Ints, Records, Words, as_int, log1p, mix, set_bit
from freshrank.core.catalog import MISSING, Catalog
from freshrank.core.exposure import CLICKED, SHOWN
from freshrank.core.fold import behavior_count, decay, find_interest, reference_score
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel, lean_kernel
from freshrank.core.lookup import ABSENT, find
from freshrank.core.rules import Rules
from freshrank.core.state import BRAND, CATEGORY, EXPOSURES, MAX_EXPOSURES, User
from freshrank.schemas.tables import PROFILE_FIELDS

USER_FIELDS = (
    "none",  # always 0: pads a term that has one field, or none
    "slot",
    "hour",
    "activity",
    "idle",
    "user_shown",
    "user_ctr",
    "spending",
    *PROFILE_FIELDS,
)
_HISTORY = ("fast", "slow", "count", "share", "age", "behaviors", "shown", "clicked")
CATEGORY_FIELDS = tuple(f"category_{name}" for name in _HISTORY)
BRAND_FIELDS = tuple(f"brand_{name}" for name in _HISTORY)
AD_FIELDS = ("category", "brand", "price", "ad", "campaign", "advertiser", "ad_shown", "ad_ctr")
FIELDS = (*USER_FIELDS, *CATEGORY_FIELDS, *BRAND_FIELDS, *AD_FIELDS, "ad_seen")

_SLOT, _HOUR, _ACTIVITY, _IDLE, _USER_SHOWN, _USER_CTR, _SPENDING, _PROFILE = range(1, 9)
_FAST, _SLOW, _COUNT, _SHARE, _AGE, _BEHAVIORS, _SHOWN, _CLICKED = range(len(_HISTORY))
_HISTORY_START, _HISTORY_SIZE = len(USER_FIELDS), len(_HISTORY)
CATEGORY_ID, BRAND_ID, PRICE, _AD, _CAMPAIGN, _ADVERTISER, _AD_SHOWN, _AD_CTR, AD_SEEN = range(
    FIELDS.index("category"), len(FIELDS)
)

# How many impressions at the overall rate are mixed into a click rate.
_USER_PRIOR, _AD_PRIOR = 30.0, 60.0
FILTER_BITS = 4096


class Past(NamedTuple):
    """A user's exposures and totals, looked up once for all the ads of a request."""

    rows: Ints  # by axis, then the ad itself: the catalog row of each exposure
    totals: Records  # by axis, the sum of the user's slow scores
    known: Words  # by axis, then the ad: a bit that is clear if the user has no past with a row


def new_past() -> Past:
    rows = np.zeros((3, MAX_EXPOSURES), np.int32)
    return Past(rows, np.zeros(2), np.zeros((3, FILTER_BITS // 32), np.uint32))


@lean_kernel
def id_value(key: int) -> int:
    """The value of an id that has no row in the catalog."""
    return 0 if key == NO_ID else 1 + (mix(key) >> 2)


@inner_kernel
def _added_value(key: int) -> int:
    """Above every trained row, and the same in each process, whatever row it gave the key."""
    return 1 << 30 | mix(key) >> 2


@inner_kernel
def axis_value(catalog: Catalog, axis: int, row: int) -> int:
    """The `category` or `brand` field of one of their rows."""
    if row < catalog.axes[axis].trained:
        return row
    return _added_value(catalog.axes[axis].lookup.keys[row])


@inner_kernel
def _level(value: float, per_doubling: float) -> int:
    return int(log1p(value) * per_doubling / math.log(2))


@inner_kernel
def _rate_level(shown: float, clicked: float, overall: float, prior: float) -> int:
    if shown == 0:
        return 0
    lift = (clicked / overall + prior) / (shown + prior)
    return max(1, 32 + math.floor(8 * math.log(np.float32(lift))))


@inner_kernel
def fill_user(
    user: User,
    profile: Records,
    slot: int,
    now: int,
    catalog: Catalog,
    overall_ctr: float,
    rules: Rules,
    past: Past,
    fields: Ints,
) -> None:
    """Fills the user's own fields from their settled state, and `past` for the other fields."""
    header, spent, priced = user.header[0], 0, 0
    past.known[:] = 0
    for axis in range(BRAND + 1):
        past.totals[axis] = 1e-20
        for entry in user.interests[axis, : header["sizes"][axis]]:
            age = as_int(header["clock"]) - entry["time"]
            past.totals[axis] += entry["slow"] * decay(age, rules.slow_half_life)
            set_bit(past.known[axis], find(catalog.axes[axis].lookup, entry["key"]) % FILTER_BITS)
    for place in range(header["sizes"][EXPOSURES]):
        ad, mark = find(catalog.lookup, user.exposures[place]["ad"]), user.exposures[place]["mark"]
        past.rows[:, place] = ABSENT
        if ad != ABSENT and mark & SHOWN:
            card = catalog.cards[ad]
            past.rows[CATEGORY, place], past.rows[BRAND, place] = card["category"], card["brand"]
            past.rows[2, place] = ad
            for kind in range(3):
                set_bit(past.known[kind], past.rows[kind, place] % FILTER_BITS)
            if mark & CLICKED and card["price_level"] != MISSING:
                spent, priced = spent + card["price_level"], priced + 1
    fields[_SLOT] = id_value(slot)
    fields[_HOUR] = now // HOUR % 24
    fields[_ACTIVITY] = _level(float(header["events"]), 1.0)
    fields[_IDLE] = 1 + _level(max(now - header["clock"], 0) / 60, 1.0) if header["events"] else 0
    shown, clicked = float(header["shown"]), float(header["clicked"])
    fields[_USER_SHOWN] = _level(shown, 1.0)
    fields[_USER_CTR] = _rate_level(shown, clicked, overall_ctr, _USER_PRIOR)
    fields[_SPENDING] = 1 + (spent // priced - 1) // 4 if priced else 0
    for i in range(len(profile)):
        fields[_PROFILE + i] = profile[i]


@inner_kernel
def fill_history(
    user: User, axis: int, row: int, key: int, now: int, rules: Rules, past: Past, fields: Ints
) -> None:
    """Fills what the user has done in one category, or brand."""
    first = _HISTORY_START + axis * _HISTORY_SIZE
    own = fields[first : first + _HISTORY_SIZE]
    own[:] = 0
    if row == MISSING:
        return
    place = find_interest(user, axis, key)
    if place >= 0:
        entry = user.interests[axis, place]
        age = max(now - entry["time"], 0)
        fast = entry["fast"] * decay(age, rules.fast_half_life)
        slow = entry["slow"] * decay(age, rules.slow_half_life)
        lag = as_int(user.header[0]["clock"]) - entry["time"]
        share = entry["slow"] * decay(lag, rules.slow_half_life) / past.totals[axis]
        own[_FAST] = 1 + _level(4 * fast / rules.unit, 1.0)
        own[_SLOW] = 1 + _level(2 * slow / rules.unit, 1.0)
        own[_COUNT] = 1 + _level(reference_score(entry, rules) / rules.unit, 1.0)
        own[_SHARE] = 1 + _level(100 * share, 1.5)
        own[_AGE] = 1 + _level(age / 60, 1.0)
        for behavior in range(len(rules.weights)):
            own[_BEHAVIORS] |= min(behavior_count(entry, behavior), 1) << behavior
    shown = clicked = 0
    for place in range(user.header[0]["sizes"][EXPOSURES]):
        if past.rows[axis, place] == row:
            shown += 1
            clicked += user.exposures[place]["mark"] & CLICKED != 0
    if shown:
        own[_SHOWN], own[_CLICKED] = _level(float(shown), 1.5), min(clicked, 4)


@inner_kernel
def times_seen(user: User, ad: int, past: Past) -> int:
    seen = 0
    for place in range(user.header[0]["sizes"][EXPOSURES]):
        seen += past.rows[2, place] == ad
    return min(seen, 8)


@inner_kernel
def fill_ad(
    catalog: Catalog, ad: int, shown: int, clicked: int, overall_ctr: float, fields: Ints
) -> None:
    """Fills the ad's own fields, given how often it had been shown and clicked."""
    card, detail = catalog.cards[ad], catalog.details[ad]
    fields[CATEGORY_ID] = axis_value(catalog, CATEGORY, as_int(card["category"]))
    fields[BRAND_ID] = axis_value(catalog, BRAND, as_int(card["brand"]))
    fields[PRICE] = card["price_level"]
    fields[_AD] = 1 + ad if ad < catalog.trained else _added_value(catalog.lookup.keys[ad])
    fields[_CAMPAIGN] = id_value(detail["campaign"])
    fields[_ADVERTISER] = id_value(detail["advertiser"])
    fields[_AD_SHOWN] = _level(float(shown), 1.0)
    fields[_AD_CTR] = _rate_level(float(shown), float(clicked), overall_ctr, _AD_PRIOR)


@inner_kernel
def fill_pair(
    user: User, ad: int, now: int, catalog: Catalog, rules: Rules, past: Past, fields: Ints
) -> None:
    """Fills every field that depends on both the user and the ad."""
    card = catalog.cards[ad]
    for axis in range(BRAND + 1):
        row = as_int(card["category"] if axis == CATEGORY else card["brand"])
        key = catalog.axes[axis].lookup.keys[row]
        fill_history(user, axis, row, key, now, rules, past, fields)
    fields[AD_SEEN] = times_seen(user, ad, past)
