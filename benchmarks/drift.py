"""Online against offline weights on a simulated week: first as it was trained, then changed."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import expit

from benchmarks.result import Result
from freshrank.core.asof import EVENT, IMPRESSION, Log, fields_as_of
from freshrank.core.catalog import Catalog, build_catalog
from freshrank.core.descent import LESSON
from freshrank.core.ids import NO_ID
from freshrank.core.linear import Linear, new_linear
from freshrank.core.lookup import group_rows
from freshrank.core.rules import rules_from
from freshrank.offline.ctr.learn import blank_model
from freshrank.offline.ctr.shards import in_memory, new_shard
from freshrank.offline.ctr.trainer import fit
from freshrank.offline.users import with_ad_counts
from freshrank.producers.simulator import BEHAVIORS, START, Parameters, World
from freshrank.schemas.settings import Settings
from freshrank.schemas.tables import PROFILE_FIELDS
from freshrank.streaming.learner.weights import OnlineWeights

_WEEK, _BATCH, _SESSIONS, _CTR = 7 * 86_400, 1000, 6, 0.05
_SETTINGS = Settings()


class Period(NamedTuple):
    fields: np.ndarray
    clicked: np.ndarray
    chance: np.ndarray  # the true click rate


def _catalog(world: World) -> Catalog:
    ads, ids = world.ads, np.arange(1, world.parameters.ads + 1)
    brands = np.where(ads.brand < 0, NO_ID, ads.brand.astype(np.int64) + 1)
    columns = {"ad": ids, "category": ads.category.astype(np.int64) + 1, "brand": brands}
    columns |= {"campaign": ads.campaign, "advertiser": ads.advertiser, "price": ads.price}
    return build_catalog(pa.table(columns), (ids[:0], ids[:0]))


def _log(rows: pa.Table, kind: np.dtype, users: int) -> tuple[Log, np.ndarray]:
    """Also gives, for each of its rows, the place in `rows`."""
    by_time = np.argsort(rows["time"].to_numpy(), kind="stable")
    starts, order = group_rows(rows["user"].to_numpy()[by_time] - 1, users)
    records = np.zeros(len(rows), kind)
    for name in kind.names:
        records[name] = rows[name].to_numpy()[by_time[order]]
    return Log(records, starts), by_time[order]


def weeks(users: int, rows: int, seed: int) -> list[Period]:
    """Three weeks. Before the last, all tastes change, and so do the ads that people like."""
    world, rng = World(Parameters(users=users, ads=users, seed=seed)), np.random.default_rng(seed)
    codes = np.array([_SETTINGS.interest.behavior_codes()[name] for name in BEHAVIORS])
    everyone, events, shown = np.arange(1, users + 1), [], []
    for week in range(3):
        if week == 2:
            world.shift_tastes(everyone, rng)
            rng.shuffle(world.ads.quality)
        start, who = START + week * _WEEK, everyone.repeat(_SESSIONS)
        browsed = world.browse(who, start + rng.integers(_WEEK, size=len(who)), rng)
        events.append(pa.table(browsed._replace(behavior=codes[browsed.behavior])._asdict()))
        who, times = rng.choice(everyone, rows), start + np.sort(rng.integers(_WEEK, size=rows))
        ads, slots = world.target(who, times, rng), rng.integers(2, size=rows)
        chance = world.click_probability(who, ads, slots, times)
        columns = {"user": who, "time": times, "ad": ads, "slot": slots, "chance": chance}
        columns |= {"clicked": 1 * (rng.random(rows) < chance), "overall_ctr": np.full(rows, _CTR)}
        shown.append(pa.table(columns))
    table = with_ad_counts(pa.concat_tables(shown)).sort_by("time")
    impressions, places = _log(table, IMPRESSION, users)
    behaviors = _log(pa.concat_tables(events), EVENT, users)[0]
    no_profiles = np.zeros((users, len(PROFILE_FIELDS)), np.int16)
    known = (no_profiles, 0, _catalog(world), rules_from(_SETTINGS))
    fields = fields_as_of(behaviors, impressions, *known)[np.argsort(places)]
    columns = fields, table["clicked"].to_numpy() > 0, table["chance"].to_numpy()
    return [Period(*(it[week * rows :][:rows] for it in columns)) for week in range(3)]


def train(period: Period) -> Linear:
    rows = len(period.fields)
    blank = blank_model("full", rows, _CTR)
    shard = new_shard(0, blank, period.fields, period.clicked, rows * 7 // 8)
    return fit(in_memory([shard]), blank, _SETTINGS.ctr, 0).linear


def excess_loss(logits: np.ndarray, chance: np.ndarray) -> float:
    """The expected log loss, beyond that of the true click rates."""
    found = expit(logits.astype(np.float64))
    loss = chance * np.log(chance / found) + (1 - chance) * np.log((1 - chance) / (1 - found))
    return float(loss.mean())


def follow(weights: OnlineWeights, period: Period) -> tuple[float, float, float]:
    """The excess losses of what served and of the starting weights, and the share served online."""
    lessons, online = np.zeros(len(period.fields), LESSON), np.zeros(len(period.fields), bool)
    lessons["shown"], lessons["clicked"], lessons["live"] = 1, period.clicked, np.nan
    for start in range(0, len(lessons), _BATCH):
        part = slice(start, start + _BATCH)
        online[part] = weights.online
        weights.learn(period.fields[part], lessons[part])
    served = np.where(online, lessons["live"], lessons["start"])
    losses = (excess_loss(logits, period.chance) for logits in (served, lessons["start"]))
    return (*losses, float(online.mean()))


def compare(users: int, rows: int, seed: int) -> dict[str, tuple[float, float, float]]:
    trained_on, steady, shifted = weeks(users, rows, seed)
    warm = OnlineWeights(train(trained_on), rows, _SETTINGS.learn)
    cold = OnlineWeights(new_linear([], np.zeros(0, np.float32), 0), 0, _SETTINGS.learn)
    return {
        "steady": follow(warm, steady),
        "shifted": follow(warm, shifted),
        "untrained": follow(cold, steady),
    }


def run() -> list[Result]:
    note = "log loss above the truth's; baseline: no online learning; online {:.0%}; simulated"
    return [
        Result(f"drift-{name}", 1000 * served, "millinats", 1000 * start, note.format(share))
        for name, (served, start, share) in compare(10_000, 400_000, seed=1).items()
    ]
