"""The shop: departments, categories, brands and ads. All are numbered from 0 here."""

import numpy as np

from freshrank.producers.simulator.chance import Floats, Ints, Lottery, pick, standardized
from freshrank.producers.simulator.names import DEPARTMENTS
from freshrank.producers.simulator.parameters import FULL_ADS, Parameters

STYLES = 6
NO_BRAND = -1
_OWN_STYLE_APPEAL = 6


class Market:
    """Everything that users can browse, advertised or not."""

    def __init__(self, parameters: Parameters) -> None:
        rng = parameters.random("market")
        scale = parameters.ads / FULL_ADS
        self.categories = categories = round(12_968 * scale**0.6)
        self.brands = brands = round(460_561 * scale**0.9)

        rank = rng.permutation(categories)
        self.popularity: Floats = (rank + 3.0) ** -1.02
        self.department: Ints = rank % len(DEPARTMENTS)
        self.category_price = rng.normal(size=categories)

        self.brand_fame: Floats = (rng.permutation(brands) + 5.0) ** -0.9
        self.brand_style = rng.integers(STYLES, size=brands)
        self.brand_price = rng.normal(size=brands)
        further_homes = pick(self.popularity**0.8, rng.random(brands - categories))
        self.brand_home = rng.permutation(np.append(np.arange(categories), further_homes))

        # Well-known brands also sell in other categories of their department.
        chains = pick(self.brand_fame**0.7, rng.random(brands // 2))
        aisles = Lottery(len(DEPARTMENTS), self.department, np.arange(categories), self.popularity)
        branches = aisles.draw(self.department[self.brand_home[chains]], rng.random(len(chains)))
        self.listed_brand = np.append(np.arange(brands), chains)
        self.listed_category = np.append(self.brand_home, branches)

        style = np.arange(STYLES)[:, None]
        appeal = np.where(self.brand_style[self.listed_brand] == style, _OWN_STYLE_APPEAL, 1)
        self._shelves = Lottery(
            categories * STYLES,
            (self.listed_category * STYLES + style).ravel(),
            np.tile(self.listed_brand, STYLES),
            (appeal * self.brand_fame[self.listed_brand]).ravel(),
        )

    def brand_for(self, categories: Ints, styles: Ints, uniform: Floats) -> Ints:
        """The brand that someone of each style takes from each category's shelf."""
        return self._shelves.draw(categories * STYLES + styles, uniform)


class Ads:
    def __init__(self, parameters: Parameters, market: Market) -> None:
        rng = parameters.random("ads")
        count = parameters.ads
        self.category, self.brand = _place(count, market, rng)
        self.advertiser, self.campaign = _owners(self.category, self.brand, rng)

        brand_price = np.where(self.brand == NO_BRAND, -0.4, market.brand_price[self.brand])
        # How dear an ad is within its category, and how dear among all ads; both are z-scores.
        self.premium = standardized(0.6 * brand_price + 0.8 * rng.normal(size=count))
        self.dearness = standardized(0.7 * market.category_price[self.category] + self.premium)
        self.price = _prices(self.dearness, rng)

        self.quality = standardized(
            rng.normal(size=count)
            + 0.7 * rng.normal(size=count)[self.campaign]
            + 0.6 * rng.normal(size=market.categories)[self.category]
            + 0.5 * rng.normal(size=market.brands + 1)[self.brand]
        )
        # The ad system has found out a little about quality; budgets decide the rest.
        self.exposure: Floats = np.exp(0.4 * self.quality + 1.3 * rng.normal(size=count))
        every = np.arange(count)
        self.of_category = Lottery(market.categories, self.category, every, self.exposure)
        self.overall = Lottery(1, np.zeros(count, np.int64), every, self.exposure)
        branded = every[self.brand != NO_BRAND]
        self.of_brand = Lottery(market.brands, self.brand[branded], branded, self.exposure[branded])


def _leaders(weights: Floats, share: float, rng: np.random.Generator) -> Ints:
    """A share of the positions, mostly those of the heaviest weights."""
    order = np.argsort(-weights * rng.lognormal(size=len(weights)), kind="stable")
    return order[: min(round(share * len(weights)), np.count_nonzero(weights))]


def _place(count: int, market: Market, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Each ad's category and brand. Whatever advertises has at least one ad."""
    categories = _leaders(market.popularity, 0.522, rng)
    brands = _leaders(market.brand_fame * np.isin(market.brand_home, categories), 0.217, rng)
    further = rng.random(count - len(categories) - len(brands))
    category = np.append(categories, categories[pick(market.popularity[categories], further)])

    listings = np.isin(market.listed_brand, brands)
    listed = market.listed_brand[listings]
    shelves = Lottery(
        market.categories, market.listed_category[listings], listed, market.brand_fame[listed]
    )
    brand = shelves.draw(category, rng.random(len(category)))
    branded = rng.permutation(np.flatnonzero(brand != NO_BRAND))
    brand[branded[round(0.71 * count) - len(brands) :]] = NO_BRAND

    order = rng.permutation(count)
    return np.append(category, market.brand_home[brands])[order], np.append(brand, brands)[order]


def _owners(category: Ints, brand: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Each ad's advertiser and campaign. Like ads share them, and a campaign has one owner."""
    place = np.argsort(np.lexsort((category, brand)))
    cut = rng.random(len(category))
    advertiser, campaign = (np.cumsum(cut < share) for share in (0.302, 0.5))
    return (
        rng.permutation(advertiser[-1] + 1)[advertiser[place]],
        rng.permutation(campaign[-1] + 1)[campaign[place]],
    )


def _prices(dearness: Floats, rng: np.random.Generator) -> Floats:
    low, middle, high = np.quantile(dearness, [0.25, 0.5, 0.75])
    slope = np.where(
        dearness < middle, np.log(139 / 49) / (middle - low), np.log(352 / 139) / (high - middle)
    )
    price: Floats = 139 * np.exp(slope * (dearness - middle))
    price = np.where(price < 30, price.round(1), price.round()).clip(0.01)
    # Sellers type these in when they would rather not name a price.
    placeholders = rng.choice(len(price), (2, 1 + len(price) // 50_000), replace=False)
    price[placeholders[0]], price[placeholders[1]] = 0.01, 99_999_999
    return price
