"""Small made-up logs, in which users click more on the categories that they browse."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from freshrank.core.catalog import build_catalog
from freshrank.core.profiles import build_profiles
from freshrank.schemas.tables import PROFILES
from freshrank.stores.tables import ingest

START, DAYS = 1_500_000_000, 8
SPLIT = START + (DAYS - 1) * 86_400


class Inputs(NamedTuple):
    dataset: object
    catalog: object
    profiles: object


def make_tables(users=300, pages=3000, seed=0):
    rng, ads = np.random.default_rng(seed), np.arange(1, 201)
    liked = rng.integers(10, size=users)

    def times(count):
        # Whole ten minutes, so that events and impressions often share a second.
        return START + 600 * rng.integers(DAYS * 144, size=count)

    who = rng.integers(users, size=20 * users)
    behaviors = {
        "user": who,
        "time_stamp": times(len(who)),
        "btag": rng.choice(["pv", "cart", "fav", "buy"], len(who), p=[0.85, 0.05, 0.05, 0.05]),
        "cate": np.where(rng.random(len(who)) < 0.8, liked[who], rng.integers(10, size=len(who))),
        "brand": rng.integers(30, size=len(who)),
    }
    who = rng.integers(users, size=pages).repeat(4)
    shown = rng.choice(ads, len(who))
    impressions = {
        "user": who,
        "time_stamp": times(pages).repeat(4),
        "adgroup_id": shown,
        "pid": rng.choice(["top", "side"], len(who)),
        "clk": (rng.random(len(who)) < np.where(shown % 10 == liked[who], 0.5, 0.08)).astype(int),
    }
    catalog = {"adgroup_id": ads, "cate_id": ads % 10, "brand": ads % 30, "price": ads * 1.5}
    known = np.arange(10, users)
    age = rng.integers(1, 5, len(known))
    profiles = {
        "userid": known,
        "final_gender_code": rng.integers(1, 3, len(known)),
        "age_level": age,
        "pvalue_level": np.where(rng.random(len(known)) < 0.5, "", (1 + age // 3).astype(str)),
    }
    return {
        "behavior_log": pd.DataFrame(behaviors),
        "raw_sample": pd.DataFrame(impressions),
        "ad_feature": pd.DataFrame(catalog | {"campaign_id": ads // 2, "customer": ads // 5}),
        "user_profile": pd.DataFrame(profiles),
    }


def load(tables, folder, settings):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    dataset = ingest(str(folder), settings)
    catalog = build_catalog(dataset.ads.read(), (np.arange(10), np.arange(30)))
    profiles = dataset.profiles.read() if dataset.profiles else PROFILES.empty_table()
    return Inputs(dataset, catalog, build_profiles(profiles)[0])
