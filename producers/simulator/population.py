"""Who the users are and what they want at any moment. All are numbered from 0 here.

What a user wants is a function of their key and the time, so it takes no stored state, and the
behaviour log, the impression log and a live simulation all agree on it.
"""

import numpy as np

from freshrank.producers.simulator.catalog import STYLES, Market
from freshrank.producers.simulator.chance import (
    Floats,
    Ints,
    Lottery,
    fixed_uniform,
    pick,
    standardized,
)
from freshrank.producers.simulator.names import DEPARTMENTS
from freshrank.producers.simulator.parameters import Parameters

MISSING = -1
FAVOURITE_WEIGHTS = 1 / np.arange(2.0, 14.0)
MISSION_SECONDS = 2 * 86_400
FOCUS_SECONDS = 3_600

_AGE_BANDS = 3
_PERSONAS_PER_GROUP = 12
_PERSONAS = 2 * _AGE_BANDS * _PERSONAS_PER_GROUP
# The purposes of `fixed_uniform`.
_MISSION, _FOCUS, _LOYALTY = 0, 4, 8


class Population:
    def __init__(self, parameters: Parameters, market: Market) -> None:
        rng = parameters.random("population")
        count = parameters.users
        self._market = market

        self.activity = rng.normal(size=count)
        self.budget = rng.normal(size=count)
        self.propensity = rng.normal(size=count)
        self.profile = _profiles(self.activity, self.budget, rng)
        self.has_profile = rng.random(count) >= 0.07
        age_band = np.digitize(self.profile["age_level"], [3, 5])
        self.group: Ints = (self.profile["final_gender_code"] - 1) * _AGE_BANDS + age_band

        events = np.exp(0.98 * self.activity) * (rng.random(count) >= 0.0047)
        self.events = _counts(events, parameters.events_per_user, most=68.5)
        seen = np.exp(1.56 * (0.5 * self.activity + 0.866 * rng.normal(size=count)))
        self.impressions = _counts(seen, 23.26, most=161.5)

        self.group_lean, self.affinity = _personas(market, rng)
        self._wishes = Lottery(
            _PERSONAS,
            np.repeat(np.arange(_PERSONAS), market.categories),
            np.tile(np.arange(market.categories), _PERSONAS),
            (market.popularity * np.exp(self.affinity)).ravel(),
        )
        self.key = np.empty(count, np.int64)
        self.personas = np.empty((count, 2), np.int64)
        self.style = np.empty(count, np.int64)
        self.favourites = np.empty((count, len(FAVOURITE_WEIGHTS)), np.int32)
        self.draw_tastes(np.arange(count), rng)

    def draw_tastes(self, users: Ints, rng: np.random.Generator) -> None:
        """Gives these users new personas, favourites, loyalties and missions."""
        count = len(users)
        self.key[users] = rng.integers(2**62, size=count)
        own = self.group[users] * _PERSONAS_PER_GROUP
        self.personas[users, 0] = own + rng.integers(_PERSONAS_PER_GROUP, size=count)
        self.personas[users, 1] = rng.integers(_PERSONAS, size=count)
        typical = self.personas[users, 0] % STYLES
        self.style[users] = np.where(
            rng.random(count) < 0.6, typical, rng.integers(STYLES, size=count)
        )
        for place in range(len(FAVOURITE_WEIGHTS)):
            self.favourites[users, place] = self.whim(users, rng.random(count))

    def whim(self, users: Ints, uniform: Floats) -> Ints:
        """A category that people like these users go for: 3 in 4 come from the first persona."""
        quarter = (uniform * 4).astype(np.int64)
        return self._wishes.draw(self.personas[users, quarter // 3], uniform * 4 - quarter)

    def favourite(self, users: Ints, uniform: Floats) -> Ints:
        return self.favourites[users, pick(FAVOURITE_WEIGHTS, uniform)].astype(np.int64)

    def mission(self, users: Ints, times: Ints) -> Ints:
        """The category that each user is shopping for these days."""
        kind, which = self._spell(users, times, MISSION_SECONDS, _MISSION)
        return np.where(kind < 0.25, self.favourite(users, which), self.whim(users, which))

    def focus(self, users: Ints, times: Ints, mission: Ints) -> Ints:
        """The category that is on each user's mind this hour."""
        kind, which = self._spell(users, times, FOCUS_SECONDS, _FOCUS)
        other = np.where(kind < 0.68, self.favourite(users, which), self.whim(users, which))
        return np.where(kind < 0.3, mission, other)

    def loyal_brand(self, users: Ints, categories: Ints) -> Ints:
        uniform = fixed_uniform(self.key[users], categories, _LOYALTY)
        return self._market.brand_for(categories, self.style[users], uniform)

    def _spell(self, users: Ints, times: Ints, seconds: int, purpose: int) -> tuple[Floats, Floats]:
        """Two numbers that hold for `seconds` and then change, at another moment for each user."""
        keys = self.key[users]
        spell = (times + keys) // seconds
        return fixed_uniform(keys, spell, purpose), fixed_uniform(keys, spell, purpose + 1)


def _counts(weights: Floats, mean: float, most: float) -> Ints:
    """Whole numbers near `mean` on average, capped at `most` times it; only weight 0 gives 0."""
    scaled = np.minimum(weights / (weights.mean() or 1), most) * mean
    return np.maximum(scaled.round(), weights > 0).astype(np.int64)


def _personas(market: Market, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """How each demographic group leans to each category, and each persona's liking for it."""
    gender, age = np.divmod(np.arange(2 * _AGE_BANDS), _AGE_BANDS)
    leans = np.array([department[:2] for department in DEPARTMENTS])[market.department]
    leans += 0.3 * rng.normal(size=leans.shape)
    group_lean = np.outer(2 * gender - 1.28, leans[:, 0]) + np.outer(age - 1, leans[:, 1])
    affinity = np.repeat(group_lean, _PERSONAS_PER_GROUP, axis=0)
    affinity += 0.8 * rng.normal(size=(_PERSONAS, len(DEPARTMENTS)))[:, market.department]
    for _ in range(6):  # Themes that cut across departments.
        affinity += 0.3 * np.outer(rng.normal(size=_PERSONAS), rng.normal(size=market.categories))
    # A persona moves a category's audience around, and leaves its popularity alone.
    return group_lean, affinity - np.log(np.exp(affinity).mean(axis=0))


def _profiles(activity: Floats, budget: Floats, rng: np.random.Generator) -> dict[str, Ints]:
    count = len(activity)

    def choose(*weights: float) -> Ints:
        return pick(np.array(weights), rng.random(count))

    def level(trait: Floats, *cuts: float) -> Ints:
        return 1 + np.digitize(standardized(trait + 0.7 * rng.normal(size=count)), cuts)

    def blank(values: Ints, share: float, filler: int = MISSING) -> Ints:
        return np.where(rng.random(count) < share, filler, values)

    gender = 1 + choose(0.36, 0.64)
    age = choose(0.001, 0.06, 0.18, 0.29, 0.25, 0.2, 0.019)
    group = np.where(age == 0, 0, age + 6 * (gender == 1))
    segment = np.where(age == 0, 0, 8 * (group - 1) + rng.integers(1, 9, size=count))
    return {
        "cms_segid": blank(segment, 0.61, filler=0),
        "cms_group_id": group,
        "final_gender_code": gender,
        "age_level": age,
        "pvalue_level": blank(level(budget, -0.45, 1.45), 0.54),
        "shopping_level": level(activity, -1.48, -0.81),
        "occupation": (rng.random(count) < np.where(age <= 2, 0.22, 0.009)).astype(np.int64),
        "new_user_class_level": blank(1 + choose(0.2, 0.4, 0.23, 0.17), 0.32),
    }
