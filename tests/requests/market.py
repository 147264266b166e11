"""A random catalog and click model, served from real Redis and mirrored in plain Python."""

import dataclasses
import math
from collections import Counter
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from freshrank.core.catalog import build_catalog, order_ads
from freshrank.core.ids import id_keys
from freshrank.core.linear import new_linear, refresh_ad_logits
from freshrank.core.taste import plain_taste
from freshrank.offline.ctr.terms import TERMS
from freshrank.schemas.messages import Request
from freshrank.serving.recommender import Recommender
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from tests.core.shop import NOON, Folder, shop

# More ads than recall reads of any list, so that narrow filters must look further.
ADS, CATEGORIES, BRANDS, CAMPAIGNS = 9000, 40, 150, 30
NOW = NOON + 600


class Ad(NamedTuple):
    id: int
    category: int | None
    brand: int | None
    campaign: int
    price: float
    bid: float
    paused: bool


def market(bids=False, learnt=True):
    """The model, and its ads. Ad n has row n."""
    rng = np.random.default_rng(5)

    def some(count):
        drawn = (count * rng.random(ADS) ** 3).astype(int).tolist()
        return [None if rng.random() < 0.01 else it for it in drawn]

    prices = np.where(rng.random(ADS) < 0.02, np.nan, rng.integers(1, 3000, ADS) / 10)
    offered = np.where(rng.random(ADS) < 0.8 * bids, rng.random(ADS) * 4, np.nan)
    columns = (some(CATEGORIES), some(BRANDS), rng.integers(0, CAMPAIGNS, ADS).tolist())
    paused = rng.random(ADS) < 0.03
    ads = list(map(Ad, range(ADS), *columns, prices.tolist(), offered.tolist(), paused.tolist()))
    names = ("category", "brand", "campaign")
    keys = {name: id_keys(column)[0] for name, column in zip(names, columns, strict=True)}
    others = {"ad": np.arange(ADS), "advertiser": keys["campaign"], "price": prices, "bid": offered}
    catalog = build_catalog(pa.table(keys | others), (keys["category"], keys["brand"]))
    catalog = order_ads(catalog, rng.random(ADS).astype(np.float32))
    for ad in np.flatnonzero(paused).tolist():
        catalog.paused[ad >> 5] |= 1 << (ad & 31)
    catalog.details["shown"] = rng.integers(0, 400, ADS)
    weights = rng.normal(-0.03, 0.12, 2**16 * learnt).astype(np.float32)
    linear = new_linear(TERMS["full"], weights, 0.05)
    if learnt:
        refresh_ad_logits(catalog, linear)
    rows = [len(axis.lookup.keys) for axis in catalog.axes]
    model = dataclasses.replace(
        shop(),
        catalog=catalog,
        linear=linear,
        tastes=tuple(map(plain_taste, rows)),
        ad_labels=_labels(np.arange(ADS)),
        axis_labels=tuple(_labels(axis.lookup.keys) for axis in catalog.axes),
    )
    return model, ads


def _labels(ids):
    return pa.table({"id": ids, "name": pa.nulls(len(ids), pa.string())})


class Stall:
    """A recommender whose users' states are written as the stream would write them."""

    def __init__(self, settings, model):
        self.settings, self.model = settings, model
        self.redis, self.keys = connect(settings), Keys(settings)
        self.recommender = Recommender(settings, self, self._note)

    def current(self):
        return self.model

    def _note(self, model, requests, queries, ranked):
        self.served, self.ranked = requests, ranked

    def did(self, user, actions):
        stored = Folder(self.model, self.settings)(actions)
        self.redis.set(self.keys.states(np.array([user]))[0], stored)
        return stored

    def ask_all(self, requests):
        usual = {"id": 1, "user": 1, "time": NOW}
        return self.recommender.answer([msgspec.convert(usual | it, Request) for it in requests])

    def ask(self, **fields):
        return self.ask_all([fields])[0]

    def ads(self, **fields):
        return ads_of(self.ask(**fields))


def ads_of(response):
    return [item.ad for item in response.items]


def qualifies(ad, request):
    include, exclude = request.get("include", {}), request.get("exclude", {})
    for name, value in (("categories", ad.category), ("brands", ad.brand), ("ads", ad.id)):
        if (name in include and value not in include[name]) or value in exclude.get(name, ()):
            return False
    bounded = "min_price" in request or "max_price" in request
    if bounded and not request.get("min_price", 0) <= ad.price <= request.get(
        "max_price", math.inf
    ):
        return False
    return not ad.paused and ad.id in request.get("candidates", [ad.id])


def room_beside(chosen, request):
    """A test of whether an ad can join the chosen ones."""
    held = {name: Counter(getattr(ad, name) for ad in chosen) for name in ("category", "brand")}
    return lambda ad: all(
        getattr(ad, name) is None
        or counts[getattr(ad, name)] < request.get(f"max_per_{name}", math.inf)
        for name, counts in held.items()
    )


def check_list(response, request, ads):
    """It obeys the request, and is short only if no ad of the catalog could be added."""
    chosen = [ads[ad] for ad in ads_of(response)]
    assert len({ad.id for ad in chosen}) == len(chosen) <= request["n"]
    assert all(qualifies(ad, request) for ad in chosen)
    for name in ("category", "brand"):
        counts = Counter(getattr(ad, name) for ad in chosen if getattr(ad, name) is not None)
        assert max(counts.values(), default=0) <= request.get(f"max_per_{name}", math.inf)
    if len(chosen) < request["n"]:
        fits, taken = room_beside(chosen, request), set(ads_of(response))
        assert not [ad for ad in ads if ad.id not in taken and qualifies(ad, request) and fits(ad)]


def random_request(rng):
    def some(count, most):
        return [rng.randrange(count + 2) for _ in range(rng.randrange(most))]

    request = {"id": rng.randrange(10**9), "n": rng.choice([1, 3, 10, 10, 60, 500])}
    for side, chance in (("include", 0.25), ("exclude", 0.3)):
        lists = {"categories": some(CATEGORIES, 6), "brands": some(BRANDS, 12)}
        request[side] = {name: ids for name, ids in lists.items() if rng.random() < chance}
        if rng.random() < chance / 3:
            request[side]["ads"] = some(ADS, 200)
    low = rng.randrange(3000) / 10
    for name, value, chance in (
        ("min_price", low, 0.4),
        ("max_price", low + rng.choice([0, 0.5, 80]), 0.4),
        ("max_per_category", rng.choice([1, 2, 5]), 0.35),
        ("max_per_brand", rng.choice([1, 3]), 0.35),
        ("candidates", some(ADS, 80), 0.1),
    ):
        if rng.random() < chance:
            request[name] = value
    return request
