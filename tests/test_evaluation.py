"""`evaluate` from end to end: its outputs, and that nothing leaks into a prediction."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from typer.testing import CliRunner

from freshrank.cli.app import app
from freshrank.offline.evaluation import evaluation_page, training_page
from freshrank.offline.evaluation.run import evaluate
from freshrank.producers.simulator import simulate
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores.models import ModelStore

SPLIT, DAY = 1494604800, 86400


@pytest.fixture(scope="module")
def settings(spark, tmp_path_factory):
    return Settings(home=str(tmp_path_factory.mktemp("home")))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    simulate(str(folder), users=1500, seed=5, events_per_user=50, string_ids=True)
    return folder


@pytest.fixture(scope="module")
def first(data, settings, tmp_path_factory):
    file = tmp_path_factory.mktemp("out") / "predictions.csv"
    return evaluate(str(data), settings, predictions=str(file)), pd.read_csv(file)


def copy_of(data, folder, *names):
    for name in names:
        shutil.copy(data / f"{name}.csv", folder)
    return folder


def test_the_file_has_each_test_impression_and_gives_the_printed_metrics(data, settings, first):
    result, predicted = first
    shown = pd.read_csv(data / "raw_sample.csv").query(f"time_stamp >= {SPLIT}")
    assert result.split == SPLIT
    assert list(predicted) == ["user", "time_stamp", "adgroup_id", "ctr"]
    assert predicted.values[:, :3].tolist() == shown.values[:, :3].tolist()
    assert [row["method"] for row in result.clicks] == ["lr", "textbook", "popularity", "ceiling"]
    ours = result.clicks[0]
    assert ours["auc"]["value"] == pytest.approx(roc_auc_score(shown.clk, predicted.ctr), abs=1e-4)
    assert ours["log_loss"]["value"] == pytest.approx(log_loss(shown.clk, predicted.ctr))
    assert {line["kind"] for line in result.records()} == {"ctr", "recall", "next-event"}
    assert not ModelStore(settings).versions()


def test_the_page_is_whole_and_says_that_the_data_is_simulated(first):
    page = evaluation_page(first[0])
    for part in ("Simulated data", "ROC", "Calibration", "Loss curve", "Weightiest", "forest"):
        assert part in page
    assert not re.search(r"<script|<link|<img|url\(|https?:", page)


def test_users_text_stays_text_in_a_page():
    text = '<img src=x onerror="alert(1)">'
    clicks = {"features": [{"name": text, "weight": 1.0}], text: {text: text}, "a": [{text: text}]}
    page = training_page({"ctr": clicks, "recall": {text: {text: [text]}}}, text)
    assert "<img" not in page
    assert page.count("&lt;img") >= 8


def test_changing_the_future_changes_no_earlier_prediction(data, settings, first, tmp_path):
    before, random = first[1], np.random.default_rng(0)
    moment = int(before.time_stamp.sort_values().iloc[len(before) // 2])
    folder = copy_of(data, tmp_path, "ad_feature", "user_profile")
    shown, events = (pd.read_csv(data / f"{name}.csv") for name in ("raw_sample", "behavior_log"))
    late = shown.time_stamp >= moment
    shown.loc[late, ["clk", "nonclk"]] = shown.loc[late, ["nonclk", "clk"]].to_numpy()
    more = shown[late].assign(adgroup_id=random.permutation(shown.adgroup_id[late]))
    pd.concat([shown, more]).to_csv(folder / "raw_sample.csv", index=False)
    # Every user buys, in that very second, from the category and brand of each ad they will see.
    ads = (
        shown[late].merge(pd.read_csv(data / "ad_feature.csv")).rename(columns={"cate_id": "cate"})
    )
    bought = ads.assign(time_stamp=moment, btag="buy")[events.columns]
    past = events[events.time_stamp < moment]
    pd.concat([past, bought]).to_csv(folder / "behavior_log.csv", index=False)
    evaluate(str(folder), settings, str(SPLIT), predictions=str(tmp_path / "out"))
    after, early = pd.read_csv(tmp_path / "out")[: len(before)], before.time_stamp <= moment
    assert after.ctr[early].tolist() == before.ctr[early].tolist()
    assert (after.ctr != before.ctr)[~early].mean() > 0.9


@pytest.mark.parametrize("sharing", [1, 4])
def test_coin_flips_score_a_half(settings, tmp_path, sharing):
    """`sharing` impressions have one user, second, ad and label. There is no behaviour log."""
    random, size = np.random.default_rng(sharing), 12_000
    columns = {
        "user": random.integers(3000, size=size),
        "time_stamp": random.integers(SPLIT - 2 * DAY, SPLIT + DAY, size),
        "adgroup_id": random.integers(3000, size=size),
        "clk": random.integers(2, size=size),
    }
    pd.concat([pd.DataFrame(columns)] * sharing).to_csv(tmp_path / "raw_sample.csv", index=False)
    result = evaluate(str(tmp_path), settings, str(SPLIT))
    assert [row["auc"]["value"] for row in result.clicks] == pytest.approx([0.5] * 3, abs=0.03)
    assert not result.recall


def test_the_command_without_an_impression_log(data, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the command shares this process
    folder, page = copy_of(data, tmp_path, "ad_feature", "behavior_log"), tmp_path / "page.html"
    arguments = ["evaluate", str(folder), "--report", str(page), "--set", f"home={settings.home}"]
    output = CliRunner().invoke(app, [*arguments, "--json"], catch_exceptions=False).stdout
    *lines, summary = map(json.loads, output.splitlines())
    recall = {(row["axis"], row["method"]): row["recall"] for row in lines if "recall" in row}
    assert recall["category", "ours"]["low"] > recall["category", "popular"]["value"]
    assert (summary["split"], summary["simulated"]) == (SPLIT, False)
    assert "Click rates are not tested" in page.read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "2026-01-01"}, "impressions run from 2017-05-05"),
        ({"ranker": "best"}, "Choose from: lr, fm, "),
        ({"predictions": "/no/such/folder/file.csv"}, "Cannot write"),
    ],
)
def test_mistakes_are_named_before_training(data, settings, options, message):
    with pytest.raises(UserError, match=message):
        evaluate(str(data), settings, **options)
