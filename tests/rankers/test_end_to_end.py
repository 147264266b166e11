"""Rankers from logs to answers and to a comparison, on real Spark, Kafka and Redis."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from sklearn.metrics import log_loss
from typer.testing import CliRunner

from freshrank.cli.app import app
from freshrank.core.exposure import CLICKED, SHOWN
from freshrank.core.reranking import SHORTLIST
from freshrank.offline.ctr import learn_clicks, predictions, validate
from freshrank.offline.evaluation import training_page
from freshrank.offline.evaluation.standings import Comparison
from freshrank.offline.evaluation.wording import as_text
from freshrank.offline.train import train
from freshrank.schemas.errors import UserError
from freshrank.stores.models import ModelStore
from freshrank.stores.redis_client import connect
from freshrank.stores.redis_keys import Keys
from tests.core.shop import Folder, event, feedback
from tests.ctr.logs import DAYS, SPLIT, START, load, make_tables
from tests.serving.test_worker import answers, request, worker
from tests.streaming.pipeline import send

END, USERS = START + DAYS * 86_400, range(8, 14)


def test_the_topics_give_the_scores_of_the_trained_ranker(spark, settings, tmp_path):
    """It is `sequence`, which reads the most: the fields, and the order of the user's events."""
    settings = replace(
        settings,
        ranker=replace(settings.ranker, epochs=1, rate=0.02, l2=0),
        recall=replace(settings.recall, sources=[], periods=0),
        fatigue=replace(settings.fatigue, unclicked=0, ad_cap=0),
        select=replace(settings.select, explore_share=0),
    )
    tables = make_tables()
    past = load(tables, tmp_path / "past", settings).dataset
    published, report = train(str(tmp_path / "past"), settings, "sequence")
    model = ModelStore(settings).load(published.version)
    [learnt] = report["ctr"]["rankers"]
    assert report["validation"]["auc"] == learnt["validation"]["auc"]
    assert "validation, sequence" in training_page(report)

    # Offline, a few users are shown every ad in the second after the log.
    pairs = pd.MultiIndex.from_product([USERS, range(1, 201)], names=["user", "adgroup_id"])
    later = pairs.to_frame(index=False).assign(time_stamp=END, pid="top")
    later["clk"] = (later.adgroup_id % 7 == 0).astype(int)
    tables["raw_sample"] = pd.concat([tables["raw_sample"], later])
    dataset = load(tables, tmp_path / "later", settings).dataset
    inputs = (spark, dataset, model.catalog, model.profiles, settings, {"lr": model.linear}, END)
    offline = predictions(*inputs, rerankers=[model.reranker]).toArrow().to_pandas()
    assert (offline.sequence - offline.lr).std() > 1e-3
    found = validate(spark, dataset, model, settings, END, END + 1)["log_loss"]
    assert found == pytest.approx(log_loss(offline.clicked, offline.sequence), abs=1e-4)

    events, shown = past.behaviors.read().to_pandas(), past.impressions.read().to_pandas()
    with connect(settings) as redis:
        for user, key in zip(USERS, Keys(settings).states(np.array(USERS)), strict=True):
            own = events[events.user == user].itertuples()
            actions = [event(it.time, it.behavior, it.category, it.brand) for it in own]
            for it in shown[shown.user == user].itertuples():
                kinds = (SHOWN, CLICKED)[: 1 + it.clicked]
                actions += [feedback(it.time, kind, it.ad, it.Index) for kind in kinds]
            redis.set(key, Folder(model, settings)(sorted(actions, key=lambda it: it.time)))
    send(settings, [request(user, user, slot="top", time=END) for user in USERS], "requests")
    with worker(settings):
        served = answers(settings, len(USERS))
    for answer in served:
        rows = offline[offline.user == answer["user"]].set_index("ad")
        ads, rates = zip(*((item["ad"], item["ctr"]) for item in answer["items"]), strict=True)
        assert rates == pytest.approx(rows.sequence[list(ads)].tolist(), abs=1e-5)
        best = rows.nlargest(SHORTLIST, "lr").sequence.nlargest(10)
        assert rates == pytest.approx(best.tolist(), abs=1e-5)


def test_compare_prints_only_json_and_draws_a_page(spark, settings, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the command shares this process
    inputs, page = load(make_tables(), tmp_path / "data", settings), tmp_path / "page.html"
    arguments = ["compare", str(tmp_path / "data"), "--rankers", "gbdt, fm", "--split", str(SPLIT)]
    arguments += ["--report", str(page), "--set", f"home={settings.home}", "--json"]
    output = CliRunner().invoke(app, arguments, catch_exceptions=False).stdout
    *lines, summary = map(json.loads, output.splitlines())
    rows = {row["method"]: row for row in lines if row["kind"] == "ranker"}
    aucs = {name: row["auc"]["value"] for name, row in rows.items()}
    assert set(rows) == {"lr", "fm", "gbdt", "popularity"}
    assert list(aucs.values()) == sorted(aucs.values(), reverse=True)
    for name in ("lr", "fm", "gbdt"):
        assert rows[name]["auc"]["low"] > aucs["popularity"]
        assert rows[name]["bytes"] > 0
    for rival, lead in rows["fm"]["auc_over"].items():
        assert lead["low"] < lead["value"] == pytest.approx(aucs["fm"] - aucs[rival])
    assert (set(rows["fm"]["auc_over"]), set(rows["lr"]["auc_over"])) == ({"lr", "gbdt"}, {"gbdt"})
    assert rows["gbdt"]["serve_microseconds"] > 0 < rows["gbdt"]["train_seconds"]
    assert (summary["split"], summary["report"]) == (SPLIT, str(page))
    assert page.read_text().count("<circle") >= 4 + 2
    assert not re.search(r"<script|<link|<img|url\(|https?:", page.read_text())
    [grid] = Comparison(SPLIT, False, "", [], list(rows.values()), []).click_grids()
    assert re.search(r"AUC over gbdt.*serving µs\n(.*\n)*  fm +0\.\d{4} ±", as_text(grid.rows))
    assert not ModelStore(settings).versions()

    with pytest.raises(UserError, match="fm needs an impression log"):
        learn_clicks(spark, *inputs, settings, START, rankers=["fm"])
