"""The settings that shape a user's state, in the form that kernels take."""

from typing import NamedTuple

import numpy as np

from freshrank.core.arrays import HOUR, Floats
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.live import MAX_BEHAVIORS


class Rules(NamedTuple):
    weights: Floats  # by behaviour code
    unit: float  # the least weight: scores are compared with it
    fast_half_life: float  # seconds
    slow_half_life: float
    reference: bool  # order interest by the reference score alone
    attribution: float  # seconds from an impression to its click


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
    )
