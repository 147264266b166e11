"""The world as Arrow tables, under the published headers."""

import numpy as np
import pyarrow as pa

from freshrank.producers.simulator.history import Impressions
from freshrank.producers.simulator.names import ad_names, brand_names, category_names
from freshrank.producers.simulator.population import MISSING
from freshrank.producers.simulator.world import BEHAVIORS, SLOTS, Events, World


def behavior_log(world: World, events: Events) -> pa.Table:
    return pa.table(
        {
            "user": world.spell("user", events.user),
            "time_stamp": events.time,
            "btag": pa.array(BEHAVIORS).take(events.behavior),
            "cate": world.spell("category", events.category),
            "brand": world.spell("brand", events.brand),
        }
    )


def raw_sample(world: World, impressions: Impressions) -> pa.Table:
    return pa.table(
        {
            "user": world.spell("user", impressions.user),
            "time_stamp": impressions.time,
            "adgroup_id": world.spell("ad", impressions.ad),
            "pid": pa.array(SLOTS).take(impressions.slot),
            "nonclk": 1 - impressions.clicked,
            "clk": impressions.clicked,
        }
    )


def true_ctr(impressions: Impressions) -> pa.Table:
    return pa.table({"true_ctr": impressions.true_ctr.astype(np.float32)})


def ad_feature(world: World, as_text: bool) -> pa.Table:
    """`as_text` spells values as the published CSV does: NULL for no brand, 170.0 for 170."""
    ads = world.ads
    order = world.parameters.random("ad order").permutation(world.parameters.ads)
    brand = world.spell("brand", ads.brand + 1)
    return pa.table(
        {
            "adgroup_id": world.spell("ad", np.arange(len(order)) + 1),
            "cate_id": world.spell("category", ads.category + 1),
            "campaign_id": world.spell("campaign", ads.campaign + 1),
            "customer": world.spell("advertiser", ads.advertiser + 1),
            "brand": brand.cast(pa.string()).fill_null("NULL") if as_text else brand,
            "price": list(map(str, ads.price.tolist())) if as_text else ads.price,
        }
    ).take(order)


def user_profile(world: World) -> pa.Table:
    people = world.population
    users = world.parameters.random("profile order").permutation(np.flatnonzero(people.has_profile))
    columns = {"userid": world.spell("user", users + 1)}
    for name, values in people.profile.items():
        columns[name] = pa.array(values[users], mask=values[users] == MISSING)
    return pa.table(columns).rename_columns({"new_user_class_level": "new_user_class_level "})


def names(world: World) -> pa.Table:
    market = world.market
    categories = category_names(market.department, market.popularity)
    by_kind = {
        "category": categories,
        "brand": brand_names(market.brands, world.parameters.random("names")),
        "ad": ad_names(world.ads.category, categories, world.parameters.random("ad names")),
    }
    return pa.concat_tables(
        pa.table(
            {
                "kind": pa.repeat(kind, len(texts)),
                "id": world.spell(kind, np.arange(len(texts)) + 1),
                "name": texts,
            }
        )
        for kind, texts in by_kind.items()
    )
