"""The settings that shape a user's state and their lists, in the form that kernels take."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import HOUR, Floats
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.live import MAX_BEHAVIORS

_NO_BEHAVIOR = -1


class Fatigue(NamedTuple):
    """Counts are of impressions, and 0 is no limit. Times are in seconds."""

    unclicked: int
    rest: int
    ad_cap: int
    campaign_cap: int
    cap_period: int
    purchase: int  # the behaviour that damps its category, if any does
    purchase_factor: float
    purchase_period: int


class Rules(NamedTuple):
    weights: Floats  # by behaviour code
    unit: float  # the least weight: scores are compared with it
    fast_half_life: float  # seconds
    slow_half_life: float
    reference: bool  # order interest by the reference score alone
    attribution: float  # seconds from an impression to its click
    fatigue: Fatigue
    default_bid: float
    explore_share: float
    explore_below: int  # an ad with fewer impressions is uncertain


def rules_from(settings: Settings) -> Rules:
    interest = settings.interest
    weights = np.zeros(MAX_BEHAVIORS, np.float32)
    weights[: len(interest.weights)] = list(interest.weights.values())
    return Rules(
        weights,
        float(min(interest.weights.values())),
        float(interest.fast_half_life_hours * HOUR),
        float(interest.slow_half_life_hours * HOUR),
        interest.rule == "reference",
        float(settings.feedback.attribution_minutes * 60),
        _fatigue_from(settings),
        float(settings.select.default_bid),
        float(settings.select.explore_share),
        settings.select.explore_below,
    )


def _fatigue_from(settings: Settings) -> Fatigue:
    fatigue, purchase = settings.fatigue, _NO_BEHAVIOR
    if fatigue.purchase_factor < 1:
        name = fatigue.purchase_behavior
        purchase = settings.interest.behavior_codes().get(name.lower(), _NO_BEHAVIOR)
        if purchase == _NO_BEHAVIOR:
            raise UserError(f"fatigue.purchase_behavior is {name!r}. Name one of interest.weights.")
    return Fatigue(
        fatigue.unclicked,
        round(fatigue.rest_hours * HOUR),
        fatigue.ad_cap,
        fatigue.campaign_cap,
        round(fatigue.cap_hours * HOUR),
        purchase,
        float(fatigue.purchase_factor),
        round(fatigue.purchase_hours * HOUR),
    )
