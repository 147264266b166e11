"""Keeps out what a user is tired of, going by the exposures in their state."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import Records, as_int
from freshrank.core.catalog import Catalog
from freshrank.core.exposure import CLICKED, DISMISSED, SHOWN, is_purchase
from freshrank.core.filters import DAMPED, Sieve, bar, mark
from freshrank.core.ids import NO_ID
from freshrank.core.jit import inner_kernel
from freshrank.core.lookup import ABSENT, find
from freshrank.core.rules import Fatigue
from freshrank.core.state import CATEGORY, EXPOSURES, MAX_EXPOSURES, User
from freshrank.core.tally import Tally, empty, enter, new_tally

_WEAR = np.dtype(
    [
        ("shown", "<i8"),  # when it was last shown
        ("clicked", "<i8"),  # when it was last shown and clicked
        ("unclicked", "<i4"),
        ("recent", "<i4"),  # impressions in the caps' period
        ("dismissed", "<i8"),
    ]
)


class Wear(NamedTuple):
    """Room for one user's exposures, grouped by ad."""

    ads: Tally
    records: Records  # by the tally's row
    rows: Records  # by exposure


def new_wear() -> Wear:
    rows = np.zeros(MAX_EXPOSURES, np.int32)
    return Wear(new_tally(MAX_EXPOSURES), np.zeros(MAX_EXPOSURES, _WEAR), rows)


@inner_kernel
def _group(exposures: Records, now: int, fatigue: Fatigue, wear: Wear) -> None:
    empty(wear.ads)
    for place in range(len(exposures)):
        entry, met = exposures[place], wear.ads.size[0]
        wear.rows[place] = enter(wear.ads, entry["ad"])
        own, time = wear.records[wear.rows[place]], as_int(entry["time"])
        if wear.rows[place] == met:
            own["shown"] = own["clicked"] = -1
            own["unclicked"] = own["recent"] = own["dismissed"] = 0
        own["dismissed"] |= entry["mark"] & DISMISSED
        if entry["mark"] & CLICKED:
            own["clicked"] = max(own["clicked"], time)
        if entry["mark"] & SHOWN:
            own["shown"] = max(own["shown"], time)
            own["recent"] += now - time < fatigue.cap_period
    for place in range(len(exposures)):
        entry, own = exposures[place], wear.records[wear.rows[place]]
        counts = entry["time"] > max(own["clicked"], own["shown"] - fatigue.rest)
        own["unclicked"] += counts and entry["mark"] & SHOWN != 0


@inner_kernel
def apply_fatigue(
    user: User, now: int, catalog: Catalog, fatigue: Fatigue, wear: Wear, sieve: Sieve
) -> None:
    """Adds to a sieve that has been set."""
    exposures, terms = user.exposures[: user.header[0]["sizes"][EXPOSURES]], sieve.terms[0]
    _group(exposures, now, fatigue, wear)
    terms["campaign_cap"] = fatigue.campaign_cap
    for row in range(wear.ads.size[0]):
        own = wear.records[row]
        resting = 0 < fatigue.unclicked <= own["unclicked"] and now - own["shown"] < fatigue.rest
        out = resting or own["dismissed"] != 0 or 0 < fatigue.ad_cap <= own["recent"]
        counted = fatigue.campaign_cap > 0 and own["recent"] > 0
        ad = find(catalog.lookup, wear.ads.keys[row]) if out or counted else ABSENT
        if ad != ABSENT and out:
            bar(sieve, ad)
        if ad != ABSENT and counted and catalog.details[ad]["campaign"] != NO_ID:
            campaign = enter(sieve.campaigns, catalog.details[ad]["campaign"])
            sieve.campaigns.counts[campaign] += own["recent"]
            terms["filtered"] |= sieve.campaigns.counts[campaign] >= fatigue.campaign_cap
    for entry in exposures[: len(exposures) if fatigue.purchase_factor < 1 else 0]:
        if is_purchase(entry) and now - as_int(entry["time"]) < fatigue.purchase_period:
            category = find(catalog.axes[CATEGORY].lookup, entry["ad"])
            if category != ABSENT:
                mark(sieve, as_int(CATEGORY), category, as_int(DAMPED))
                terms["damped"] = 1
