"""How users browse and click. Ids here are those of the tables: whole numbers from 1."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from freshrank.producers.simulator.catalog import NO_BRAND, Ads, Market
from freshrank.producers.simulator.chance import Floats, Ints, cut_into_runs, pick
from freshrank.producers.simulator.parameters import VERSION, Manifest, Parameters
from freshrank.producers.simulator.population import FAVOURITE_WEIGHTS, Population
from freshrank.schemas.errors import UserError

BEHAVIORS = ("pv", "cart", "fav", "buy")
SLOTS = ("430548_1007", "430539_1007")
SLOT_SHARES = np.array([0.62, 0.38])
CLICK_RATE = 0.0514
EVENTS_PER_SESSION = 16

_ACTION_SHARES = np.array([0.0220, 0.0129, 0.0126])  # cart, fav, buy
_ID_PREFIXES = {
    "user": "u",
    "ad": "ad",
    "category": "c",
    "brand": "b",
    "campaign": "cp",
    "advertiser": "adv",
}


class Events(NamedTuple):
    user: Ints
    time: Ints
    behavior: Ints  # a position in BEHAVIORS
    category: Ints
    brand: Ints


class World:
    """Arguments broadcast against each other, times are Unix seconds, slots index SLOTS."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        self.market = Market(parameters)
        self.ads = Ads(parameters, self.market)
        self.population = Population(parameters, self.market)
        self._bias = self._calibrate()

    @classmethod
    def load(cls, directory: str | Path) -> Self:
        """The world that wrote the tables in `directory`."""
        manifest = Manifest.read(Path(directory))
        if manifest.version != VERSION:
            raise UserError(
                f"{directory} was written by version {manifest.version} of the simulator, and this "
                f"is version {VERSION}. Run `freshrank simulate` on it again."
            )
        return cls(manifest.parameters)

    def browse(
        self,
        users: ArrayLike,
        times: ArrayLike,
        rng: np.random.Generator,
        lengths: ArrayLike | None = None,
    ) -> Events:
        """One session for each user, from their time on: session after session, each in order."""
        if lengths is None:
            lengths = rng.geometric(1 / EVENTS_PER_SESSION, np.broadcast(users, times).size)
        users, times, lengths = _columns(self._users(users), times, lengths)
        people = self.population

        # A session is a row of looks, and a look is a few events on one category and brand.
        session, sizes = cut_into_runs(lengths, 0.4, rng)
        firsts = np.cumsum(sizes) - sizes
        noise = rng.random(lengths.sum(), np.float32)
        # A gap of 0 is a reload, which the log shows as a repeated row.
        gaps = np.where(noise < 0.14, 0, 2 + 70 * noise * noise).astype(np.int64)
        gaps[firsts] += 5
        clock = np.cumsum(gaps)
        opening = (np.cumsum(lengths) - lengths)[lengths > 0]
        time = clock + np.repeat(times[lengths > 0] - clock[opening], lengths[lengths > 0])

        user = users[session]
        mission = people.mission(user, time[firsts])
        category = people.focus(user, time[firsts], mission)
        kind, which = rng.random((2, len(user)))
        habit, stray = np.flatnonzero(kind < 0.25), np.flatnonzero(kind > 0.87)
        category[habit] = people.favourite(user[habit], which[habit])
        category[stray] = people.whim(user[stray], which[stray])

        kind, which = rng.random((2, len(user)))
        brand = self.market.brand_for(category, people.style[user], which)
        loyal = np.flatnonzero(kind < 0.3)
        brand[loyal] = people.loyal_brand(user[loyal], category[loyal])

        # People act on what they came to buy, and only look at most of the rest.
        reluctance = np.repeat(np.where(category == mission, 0.5, 1.42), sizes)
        acts = np.flatnonzero(rng.random(len(time)) * reluctance < _ACTION_SHARES.sum())
        behavior = np.zeros(len(time), np.int64)
        behavior[acts] = 1 + pick(_ACTION_SHARES, rng.random(len(acts)))
        user, category, brand = (np.repeat(ids + 1, sizes) for ids in (user, category, brand))
        return Events(user, time, behavior, category, brand)

    def target(self, users: ArrayLike, times: ArrayLike, rng: np.random.Generator) -> Ints:
        """The ad that the shop's old, partly targeted ad system shows each user."""
        users, times = _columns(self._users(users), times)
        people, ads = self.population, self.ads
        kind, which, draw = rng.random((3, len(users)))
        favourite = people.favourite(users, which)
        # Retargeting runs on a nightly job, so the mission it knows may be over.
        retargeted = people.mission(users, times - 86_400)
        category = np.select(
            [kind < 0.25, kind < 0.37], [favourite, retargeted], people.whim(users, which)
        )
        ad = ads.of_category.draw(category, draw)
        fans = np.flatnonzero(kind < 0.06)
        ad[fans] = ads.of_brand.draw(people.loyal_brand(users[fans], favourite[fans]), draw[fans])
        untargeted = np.flatnonzero((kind > 0.65) | (ad < 0))
        ad[untargeted] = ads.overall.draw(np.zeros_like(untargeted), draw[untargeted])
        return ad + 1

    def click_probability(
        self, users: ArrayLike, ads: ArrayLike, slots: ArrayLike, times: ArrayLike
    ) -> Floats:
        """The true chance that each user clicks each ad, in that slot at that time."""
        return _sigmoid(self._bias + self._appeal(users, ads, slots, times))

    def shift_tastes(self, users: ArrayLike, rng: np.random.Generator) -> None:
        """Gives these users new tastes, for every later call. Profiles and budgets stay."""
        self.population.draw_tastes(np.unique(self._users(users)), rng)

    def spell(self, kind: str, ids: Ints) -> pa.Array:
        """Ids of one kind as the tables write them. 0, which is "no brand", becomes null."""
        column = pa.array(ids, mask=ids == 0)
        if not self.parameters.string_ids:
            return column
        return pc.binary_join_element_wise(_ID_PREFIXES[kind], column.cast(pa.string()), "")

    def _appeal(
        self, users: ArrayLike, ads: ArrayLike, slots: ArrayLike, times: ArrayLike
    ) -> Floats:
        """The log-odds of a click, but for a constant."""
        user, ad, slot, time = _columns(
            self._users(users), _positions("ad", ads, self.parameters.ads), slots, times
        )
        people, catalog = self.population, self.ads
        category, brand = catalog.category[ad], catalog.brand[ad]

        mission = people.mission(user, time)
        in_focus = category == people.focus(user, time, mission)
        habit = ((people.favourites[user] == category[:, None]) * FAVOURITE_WEIGHTS).sum(axis=1)
        # Reasons to care about a category overlap, so their sum saturates.
        interest = np.tanh(1.1 * in_focus + 0.6 * (category == mission) + 0.9 * habit)
        loyal = brand == people.loyal_brand(user, category)
        in_style = (brand != NO_BRAND) & (self.market.brand_style[brand] == people.style[user])
        # Too cheap puts people off as too dear does, and more so when they mean to buy.
        price_fit = np.exp(-0.5 * (catalog.premium[ad] - 0.8 * people.budget[user]) ** 2) - 0.6
        return np.asarray(
            1.1 * interest
            + loyal * (0.25 + 0.3 * interest)
            + 0.15 * in_style
            + price_fit * (0.3 + 0.5 * interest)
            + 0.07 * people.affinity[people.personas[user, 0], category].clip(-3, 2)
            + 0.16 * people.group_lean[people.group[user], category]
            + 0.3 * catalog.quality[ad]
            - 0.085 * catalog.dearness[ad]
            + 0.32 * people.propensity[user]
            + 0.13 * people.activity[user]
            + 0.1 * slot
        )

    def _calibrate(self) -> float:
        """The constant that gives the old ad system the real click rate."""
        rng = self.parameters.random("calibration")
        users = 1 + pick(self.population.impressions.astype(np.float64), rng.random(50_000))
        times = rng.integers(2**31, size=len(users))
        slots = pick(SLOT_SHARES, rng.random(len(users)))
        appeal = self._appeal(users, self.target(users, times, rng), slots, times)
        bias = 0.0
        for _ in range(12):
            bias += float(np.log(CLICK_RATE / _sigmoid(bias + appeal).mean()))
        return round(bias, 4)

    def _users(self, ids: ArrayLike) -> Ints:
        return _positions("user", ids, self.parameters.users)


def _positions(kind: str, ids: ArrayLike, count: int) -> Ints:
    positions = np.asarray(ids, np.int64) - 1
    if positions.size and not 0 <= positions.min() <= positions.max() < count:
        raise ValueError(f"This world's {kind} ids run from 1 to {count}.")
    return positions


def _columns(*arguments: ArrayLike) -> list[Ints]:
    return [column.astype(np.int64).ravel() for column in np.broadcast_arrays(*arguments)]


def _sigmoid(log_odds: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-log_odds)))
