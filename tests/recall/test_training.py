"""`build_model` and `evaluate_recall` on real Spark."""

import json

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from freshrank.core.arrays import DAY, HOUR
from freshrank.offline.recall.evaluation import evaluate_recall
from freshrank.offline.train import build_model, train
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.training import AlsSettings, RecallSettings
from freshrank.stores.models import ModelStore
from freshrank.stores.tables import ingest
from tests.recall.logs import (
    BUY,
    CLUB_SIZE,
    CLUBS,
    END,
    PV,
    START,
    category_scores,
    club_log,
    write_folder,
)

SPLIT = END - DAY
CATEGORIES = range(1, CLUBS * CLUB_SIZE + 1)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return Settings(home=str(tmp_path_factory.mktemp("home")), recall=RecallSettings(periods=2))


@pytest.fixture(scope="module")
def clubs(local, tmp_path_factory):
    return ingest(write_folder(tmp_path_factory.mktemp("clubs") / "data", club_log()), local)


@pytest.fixture(scope="module")
def model(spark, clubs, local):
    return build_model(spark, clubs, local, SPLIT).model


def assert_same_tastes(left, right):
    for ours, theirs in zip(left.tastes, right.tastes, strict=True):
        for name in ours._fields:
            np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), name)
    np.testing.assert_array_equal(left.catalog.popular, right.catalog.popular)


def club_mates_guessed(model):
    """For users with one view, the share of their next five keys that are of its club."""
    return np.mean(
        [
            (guess - 1) // CLUB_SIZE == (category - 1) // CLUB_SIZE
            for category in CATEGORIES
            for guess in list(category_scores(model, [(END, PV, category)]))[1:6]
        ]
    )


def test_a_new_user_gets_what_similar_users_like(model):
    assert club_mates_guessed(model) > 0.7  # chance is 1/6


def test_one_event_puts_its_category_first(model):
    for category in CATEGORIES:
        assert next(iter(category_scores(model, [(END, PV, category)]))) == category


@pytest.mark.parametrize("news", [[BUY], [PV] * 5], ids=["purchase", "burst"])
def test_a_purchase_or_a_burst_beats_a_long_habit(model, news):
    habit = [(END - 20 * i, BUY if i % 9 else PV, 1 + i % 5) for i in range(1, 300)]
    events = [*habit, *((END + 30 * i, kind, 72) for i, kind in enumerate(news))]
    assert next(iter(category_scores(model, events))) == 72


def test_a_further_event_never_lowers_its_key(model):
    rng = np.random.default_rng(0)
    for _ in range(40):
        events, time = [], START
        for _ in range(30):
            category = int(rng.integers(1, 20))
            time += int(rng.choice([0, 60, HOUR, DAY]))
            events.append((time, PV, None))  # moves the clock: both scores are of one moment
            before = category_scores(model, events).get(category, 0)
            events.append((time, int(rng.choice([PV, PV, PV, BUY])), category))
            assert category_scores(model, events)[category] >= before - 1e-6, events


def test_the_future_changes_nothing(spark, model, local, tmp_path):
    log = club_log()
    later = log.time_stamp >= SPLIT
    log.loc[later, ["cate", "brand", "btag", "time_stamp"]] = 999, 9999, "buy", SPLIT
    changed = ingest(write_folder(tmp_path / "data", log), local)
    assert_same_tastes(build_model(spark, changed, local, SPLIT).model, model)


def test_partitioning_changes_nothing(spark, clubs, model, local, monkeypatch):
    monkeypatch.setattr("freshrank.offline.users.BUCKET_ROWS", clubs.behaviors.rows // 5)
    assert_same_tastes(build_model(spark, clubs, local, SPLIT).model, model)


def test_factors_of_many_scores_come_from_a_sample_and_totals_from_all(
    spark, clubs, model, local, monkeypatch
):
    monkeypatch.setattr("freshrank.offline.recall.snapshots._MOST_PAIRS", 900)
    sampled = build_model(spark, clubs, local, SPLIT).model
    ours, whole = sampled.tastes[0], model.tastes[0]
    assert not np.array_equal(ours.factors, whole.factors)
    np.testing.assert_equal((ours.popularity, ours.trend), (whole.popularity, whole.trend))
    assert club_mates_guessed(sampled) > 0.5


@pytest.mark.parametrize("feedback", ["implicit", "explicit"])
def test_spark_ml_is_seeded_and_learns(spark, local, feedback, tmp_path):
    dataset = ingest(write_folder(tmp_path / "data", club_log().drop(columns="brand")), local)
    als = AlsSettings(feedback=feedback, engine="spark", rank=6, iterations=4)
    settings = replace(local, recall=RecallSettings(periods=0, als=als))
    model = build_model(spark, dataset, settings).model
    assert not list((local.home_path / "work" / "checkpoints").iterdir())
    if feedback == "implicit":
        assert club_mates_guessed(model) > 0.7
    else:
        assert np.abs(model.tastes[0].factors[0, 1:]).max(axis=1).all()
        again = build_model(spark, dataset, settings).model.tastes[0]
        np.testing.assert_allclose(again.factors, model.tastes[0].factors, atol=1e-4)


def test_popular_ads_are_varied_without_clicks(model):
    assert not model.predicts_clicks
    first = model.catalog.cards["category"][model.catalog.popular[:10]]
    assert len(set(first)) == 10
    assert model.tastes[0].popularity[first].mean() > model.tastes[0].popularity[1:].mean()


def test_evaluation_matches_a_plain_count(spark, model, local, tmp_path):
    log = club_log().drop(columns="brand")
    log.loc[(log.time_stamp >= SPLIT) & (log.user < 9), "cate"] = 500  # unknown to the model
    dataset = ingest(write_folder(tmp_path / "data", log), local)
    found = evaluate_recall(spark, dataset, model, local, SPLIT, DAY)
    past, future = log[log.time_stamp < SPLIT], log[log.time_stamp >= SPLIT]
    holders = past.groupby("cate").user.nunique()
    popular = set(holders.sort_values(ascending=False, kind="stable").index[:10])
    codes, recalls = local.interest.behavior_codes(), {"ours": [], "popular": []}
    for user, wanted in future.groupby("user").cate.agg(set).items():
        own = past[past.user == user]
        scores = category_scores(
            model, zip(own.time_stamp, own.btag.map(codes), own.cate, strict=True)
        )
        for name, top in (("ours", set(list(scores)[:10])), ("popular", popular)):
            recalls[name].append(len(top & wanted) / len(wanted))
    assert list(found) == ["category"]
    methods, live = found["category"]["methods"], found["category"]["next_event"]
    assert found["category"]["users"] == len(recalls["ours"])
    for name, values in recalls.items():
        assert methods[name]["recall"]["value"] == pytest.approx(np.mean(values))
    assert methods["ours"]["recall"]["low"] > methods["textbook"]["recall"]["high"]
    assert live["events"] == len(future)
    assert live["gain"]["low"] > 0
    assert live["live"]["value"] < 0.97  # the event itself is not seen: 500 would always hit
    json.dumps(found, allow_nan=False)


@pytest.mark.parametrize("events", [1, 40])
def test_a_tiny_log_with_text_ids_and_no_ads_table(spark, events, tmp_path):
    rows = [
        (f"u{i % 3}", START + 900 * i, "pv", f"hat-{i % 4}", f"sku-{i % 4}") for i in range(events)
    ]
    columns = ["user", "time_stamp", "btag", "cate", "adgroup_id"]
    (tmp_path / "data").mkdir()
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "data/behavior_log.csv", index=False)
    settings = Settings(home=str(tmp_path / "home"))
    published, report = train(str(tmp_path / "data"), settings)
    model = ModelStore(settings).load(published.version)
    assert published.live
    assert list(report["recall"]) == ["category"]
    assert set(model.ad_labels["id"].to_pylist()) == {row[4] for row in rows}
    assert set(model.axis_labels[0]["id"].to_pylist()) == {None, *(row[3] for row in rows)}
    assert np.isfinite(list(category_scores(model, [(END, PV, "hat-0")]).values())).all()


def test_a_folder_with_no_ads_says_so(spark, local, tmp_path):
    club_log(users=3).to_csv(tmp_path / "behavior_log.csv", index=False)
    with pytest.raises(UserError, match="nothing to recommend"):
        train(str(tmp_path), local)
