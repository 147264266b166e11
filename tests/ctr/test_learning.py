"""From logs to a click model, on real Spark."""

import json

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from sklearn.metrics import log_loss, roc_auc_score

from freshrank.core.catalog import order_ads
from freshrank.core.exposure import CLICKED, SHOWN
from freshrank.core.ids import NO_ID, id_key
from freshrank.core.linear import refresh_ad_logits, term_names
from freshrank.core.lookup import find_all
from freshrank.core.model import Model
from freshrank.core.profiles import profile_codes, segments
from freshrank.core.ranking import QUERY, Ranker
from freshrank.core.rules import rules_from
from freshrank.core.state import join_states
from freshrank.core.taste import plain_taste
from freshrank.core.update import ACTION, FEEDBACK, Updater
from freshrank.offline import users
from freshrank.offline.ctr import examples, learn_clicks, predictions, shards, validate
from freshrank.offline.ctr.counts import count_clicks
from freshrank.offline.ctr.examples import World, write_examples
from freshrank.offline.ctr.learn import blank_model
from freshrank.offline.ctr.trainer import fit
from freshrank.offline.partitions import read_parquet
from freshrank.offline.users import FOREVER, by_user
from freshrank.schemas.settings.ctr import CtrSettings
from tests.ctr.logs import SPLIT, START, load, make_tables


@pytest.fixture(scope="module")
def settings(spark_settings):
    return spark_settings


@pytest.fixture(scope="module")
def inputs(settings, tmp_path_factory):
    tables = make_tables()
    tables["raw_sample"].loc[:199, "adgroup_id"] = 999  # not in the ads table
    return load(tables, tmp_path_factory.mktemp("logs"), settings)


@pytest.fixture(scope="module")
def clicks(spark, inputs, settings):
    return learn_clicks(spark, *inputs, settings, SPLIT, compare=True)


@pytest.fixture(scope="module")
def tested(spark, inputs, settings, clicks):
    linears = {"ctr": clicks.linear, **clicks.baselines}
    return predictions(spark, *inputs, settings, linears, START).toArrow().to_pandas()


def as_model(clicks, catalog):
    tastes = tuple(plain_taste(len(axis.lookup.keys)) for axis in catalog.axes)
    return Model("v", catalog, tastes, (), clicks.linear, clicks.profiles, {}, None, None)


def training_examples(spark, inputs, settings, folder):
    dataset, catalog, profiles = inputs
    counts = count_clicks(spark, dataset.impressions, catalog.lookup, profiles, FOREVER)
    world = World(catalog, profiles, rules_from(settings), counts.timeline)
    with by_user(spark, dataset.behaviors, dataset.impressions, FOREVER) as logs:
        return write_examples(logs, world, str(folder))


def rows_of(written):
    rows = pd.concat(read_parquet(file).to_pandas() for file in written.files.values())
    return rows.sort_values("row", ignore_index=True)


def test_it_learns_interest_which_the_textbook_model_cannot(tested, clicks):
    late, early = tested[tested.time >= SPLIT], tested[tested.time < SPLIT]
    assert roc_auc_score(late.clicked, late.ctr) > 0.64
    assert roc_auc_score(late.clicked, late.textbook) < 0.56
    assert early.ctr.mean() == pytest.approx(early.clicked.mean(), rel=0.01)
    report = json.loads(json.dumps(clicks.report, allow_nan=False))
    assert (report["rows"], report["clicks"]) == (len(early), early.clicked.sum())
    period = report["validation"]
    assert period["end"] <= SPLIT
    assert period["rows"] == (early.time >= period["start"]).sum()
    assert report["features"][0]["name"].startswith("category_")
    assert set(report["missing_values"]) == {"own", "forest"}


def test_every_impression_gets_a_prediction(tested, inputs):
    assert sorted(tested.row) == list(range(inputs.dataset.impressions.rows))
    assert (tested.f_ad[tested.ad == 999] == 0).sum() == 200
    assert (tested.f_age_level[tested.user < 10] == 0).all()
    assert tested.ctr.between(0.01, 0.9).all()


def test_counts_and_segment_ads_come_from_the_training_rows(tested, inputs, clicks):
    early = tested[(tested.time < SPLIT) & (tested.ad != 999)]
    by_ad = early.groupby("ad").clicked.agg(["size", "sum"])
    details = clicks.catalog.details[find_all(clicks.catalog.lookup, by_ad.index.to_numpy())]
    assert details[["shown", "clicked"]].tolist() == list(by_ad.itertuples(index=False))
    segment = segments(profile_codes(inputs.profiles, early.user.to_numpy()))
    worth = (20 * early.clicked + 1)[segment == segment[0]].groupby(early.ad).sum()
    listed = clicks.catalog.lookup.keys[clicks.segment_ads[segment[0]]]
    assert worth[listed].tolist() == worth.nlargest(len(listed)).tolist()


def test_the_served_score_is_the_training_score(tested, inputs, settings, clicks):
    tireless = replace(settings, fatigue=replace(settings.fatigue, unclicked=0, ad_cap=0))
    events, rules = inputs.dataset.behaviors.read().to_pandas(), rules_from(tireless)
    slots = inputs.dataset.impressions.read()["slot"].to_numpy()
    assert id_key("top") in slots
    catalog = order_ads(clicks.catalog, clicks.quality)
    catalog = catalog._replace(cards=catalog.cards.copy(), details=catalog.details.copy())
    model = as_model(clicks, catalog)
    updater, ranker = Updater(model, rules), Ranker(model, rules)
    for row in tested[tested.ad != 999].sample(60, random_state=0).itertuples():
        past = tested[tested.time < row.time]
        own = events[(events.user == row.user) & (events.time < row.time)]
        actions = [(e.category, e.brand, NO_ID, e.time, e.behavior) for e in own.itertuples()]
        for each in past[past.user == row.user].itertuples():
            for kind in (SHOWN, CLICKED)[: 1 + each.clicked]:
                actions.append((each.ad, NO_ID, each.row, each.time, FEEDBACK + kind))
        actions = np.array(actions, ACTION)
        order = np.argsort(actions["time"], kind="stable").astype(np.int32)
        states, _ = updater.update(join_states([None]), actions, order, np.r_[0, len(order)], 1)
        ad, labels = row.f_ad - 1, past.clicked[past.ad == row.ad]
        catalog.details["shown"][ad], catalog.details["clicked"][ad] = len(labels), labels.sum()
        refresh_ad_logits(catalog, clicks.linear)
        query = np.zeros(1, QUERY)
        query["user"], query["slot"], query["time"] = row.user, slots[row.row], row.time
        query["count"] = 200
        ranked = ranker.rank(query, states, row.time)
        assert ranked.scores[ranked.ads == ad].tolist() == [pytest.approx(row.ctr, rel=1e-4)]


def test_an_older_version_is_scored_on_a_period(spark, inputs, settings, clicks, tested):
    model, end = as_model(clicks, clicks.catalog), SPLIT + 43_200
    scores = validate(spark, inputs.dataset, model, settings, SPLIT, end)
    rows = tested[(tested.time >= SPLIT) & (tested.time < end)]
    assert scores["rows"] == len(rows)
    assert scores["auc"] == pytest.approx(roc_auc_score(rows.clicked, rows.ctr), abs=1e-3)
    assert scores["log_loss"] == pytest.approx(log_loss(rows.clicked, rows.ctr), abs=1e-4)


def test_the_future_and_the_present_change_no_example_or_model(
    spark, inputs, settings, clicks, tmp_path, monkeypatch
):
    before = rows_of(training_examples(spark, inputs, settings, tmp_path))
    moment = before.time[before.time >= SPLIT].min()
    tables = make_tables()
    shown, events = tables["raw_sample"], tables["behavior_log"]
    shown.loc[:199, "adgroup_id"] = 999
    shown.loc[shown.time_stamp >= moment, "clk"] ^= 1
    events.loc[events.time_stamp >= moment, "btag"] = "buy"
    tables["raw_sample"] = pd.concat([shown, shown[shown.time_stamp >= moment]])
    same_second = events.assign(time_stamp=moment)
    tables["behavior_log"] = pd.concat([events, same_second])
    changed = load(tables, tmp_path / "changed", settings)
    # A longer log is also split into more buckets, which must not matter either.
    monkeypatch.setattr(users, "BUCKET_ROWS", 20_000)
    written = training_examples(spark, changed, settings, tmp_path)
    assert len(written.files) == 4
    after = rows_of(written)[: len(before)]
    fields, early = examples.FIELD_COLUMNS, before.time <= moment
    pd.testing.assert_frame_equal(before[early][fields], after[early][fields])
    assert (before[~early].f_user_shown != after[~early].f_user_shown).any()
    relearnt = learn_clicks(spark, *changed, settings, SPLIT)
    assert np.array_equal(relearnt.linear.weights, clicks.linear.weights)


@pytest.mark.parametrize("sharing", [["user", "time_stamp"], ["adgroup_id", "time_stamp"]])
def test_coin_flips_cannot_be_predicted(spark, settings, tmp_path, sharing):
    """A page shows one category, and rows of one second share their flip: a leak would tell."""
    tables = make_tables(pages=8000)
    shown = tables["raw_sample"]
    shown["adgroup_id"] = shown.adgroup_id[::4].repeat(4).to_numpy()
    group = shown.groupby(sharing).ngroup()
    shown["clk"] = np.random.default_rng(1).integers(2, size=len(shown))[group]
    flipped, split = load(tables, tmp_path, settings), START + 4 * 86_400
    linear = learn_clicks(spark, *flipped, settings, split).linear
    rows = predictions(spark, *flipped, settings, {"ctr": linear}, split).toArrow()
    assert roc_auc_score(rows["clicked"], rows["ctr"]) == pytest.approx(0.5, abs=0.03)


def test_shards_on_spark_give_the_same_weights_however_they_are_run(
    spark, inputs, settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(users, "BUCKET_ROWS", 20_000)
    monkeypatch.setattr(shards, "SHARD_ROWS", 6000)
    written, blank = (
        training_examples(spark, inputs, settings, tmp_path),
        blank_model("full", 0, 0.1),
    )
    reading, brief = shards.Reading(blank.terms, len(blank.weights), SPLIT), CtrSettings(epochs=2)
    on_spark = fit(shards.runner_for(spark, written, reading, str(tmp_path)), blank, brief, 0)
    files = [[written.files[bucket + 2], written.files[bucket]] for bucket in range(2)]
    here = [shards.load_shard(number, each, reading) for number, each in enumerate(files)]
    one_by_one = fit(shards.in_memory(here), blank, brief, 0)
    assert np.array_equal(on_spark.linear.weights, one_by_one.linear.weights)
    assert on_spark.validation["auc"] > 0.64


@pytest.mark.parametrize(("label", "least", "most"), [(0, 0, 0.01), (1, 0.99, 1)])
def test_one_label_at_one_time_with_no_other_tables(spark, settings, tmp_path, label, least, most):
    tables = make_tables(pages=25)
    shown = tables["raw_sample"].assign(clk=label, time_stamp=START)
    tiny = load({"raw_sample": shown, "ad_feature": tables["ad_feature"]}, tmp_path, settings)
    clicks = learn_clicks(spark, *tiny, settings, None, compare=True)
    assert json.loads(json.dumps(clicks.report, allow_nan=False))["validation"] is None
    rates = predictions(spark, *tiny, settings, {"ctr": clicks.linear}, START).toArrow()["ctr"]
    assert least < rates.to_numpy().min() <= rates.to_numpy().max() < most


def test_no_impressions_before_the_end_means_no_model(spark, inputs, settings):
    clicks = learn_clicks(spark, *inputs, settings, START)
    assert (len(clicks.linear.weights), clicks.report) == (0, {})


def test_the_textbook_model_and_the_forest_are_settings(spark, inputs, settings):
    chosen = replace(settings, ctr=CtrSettings(model="textbook", missing="forest"))
    clicks = learn_clicks(spark, *inputs, chosen, None)
    assert max(map(len, term_names(clicks.linear))) == 1
    assert len(clicks.linear.terms) == 11
    given, filled = inputs.profiles.codes, clicks.profiles.codes
    assert np.array_equal(filled[given > 0], given[given > 0])
    assert not filled[-1].any()
    # In these logs the age level decides the spending level.
    pairs = {tuple(row) for row in filled[:-1, 3:5]}
    assert pairs == {tuple(row) for row in given[:-1, 3:5] if row[1]}
