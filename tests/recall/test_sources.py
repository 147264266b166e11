"""What every collaborative source must do, and known answers for their parts."""

import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from scipy.sparse import csr_matrix, random_array
from scipy.spatial.distance import cdist
from typer.testing import CliRunner

from freshrank.cli.app import app
from freshrank.core.arrays import DAY
from freshrank.core.ids import NO_ID
from freshrank.core.lookup import ABSENT, build_index
from freshrank.offline.recall import histories
from freshrank.offline.recall.blend import prior_weights
from freshrank.offline.recall.scores import Scores, Sequences
from freshrank.offline.recall.sources import SOURCES, similarity, user_cf, walks
from freshrank.offline.recall.sources.learnt import LINKS, Embedding
from freshrank.offline.recall.visits import sequences_before, visits
from freshrank.offline.train import build_model, train
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.training import SOURCE_NAMES, CfSettings, RecallSettings
from freshrank.stores.models import ModelStore
from freshrank.stores.tables import ingest
from tests.recall.logs import CLUB_SIZE, END, PV, category_scores, club_log, write_folder
from tests.recall.test_training import SPLIT, assert_same_tastes, club_mates_guessed
from tests.serving.test_worker import answers, request, worker
from tests.streaming.pipeline import catch_up, changed, send

EVERY = RecallSettings(sources=list(SOURCE_NAMES), periods=1)


def scores_of(trails, keys):
    """From each user's rows, in the order of their visits."""
    rows = np.concatenate(trails).astype(np.int32)
    starts = np.cumsum([0, *map(len, trails)])
    matrix = csr_matrix((np.ones(len(rows), "f4"), rows.copy(), starts), (len(trails), keys))
    matrix.sum_duplicates()
    holders = matrix.getnnz(axis=0).astype(np.float32)
    return Scores(None, None, holders, matrix.copy, lambda: Sequences(rows, starts))


def links_of(learnt, scores):
    return learnt.links(scores.holders) if isinstance(learnt, Embedding) else learnt.links


def club_of(category):
    return (category - 1) // CLUB_SIZE


@pytest.fixture(scope="module")
def log():
    return club_log().drop(columns="brand")


@pytest.fixture(scope="module")
def scores(log):
    return scores_of(list(log.groupby("user").cate.agg(list)), keys=80)


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    return Settings(home=str(tmp_path_factory.mktemp("home")), recall=EVERY)


@pytest.fixture(scope="module")
def folder(log, tmp_path_factory):
    return write_folder(tmp_path_factory.mktemp("clubs") / "data", log)


@pytest.fixture(scope="module")
def blend(spark, folder, local):
    return build_model(spark, ingest(folder, local), local, SPLIT).model


def test_every_name_has_a_source():
    assert tuple(SOURCES) == SOURCE_NAMES


@pytest.mark.parametrize("name", SOURCE_NAMES)
class TestContract:
    def test_it_links_other_keys_that_are_held_and_alike(self, name, scores):
        learnt = SOURCES[name](scores, Settings())
        links = links_of(learnt, scores)
        assert (links.shape, links.dtype) == ((80, LINKS), np.int32)
        rows, places = np.nonzero(links != ABSENT)
        others = links[rows, places]
        assert set(rows) == set(np.flatnonzero(scores.holders)) >= set(others)
        assert (rows != others).all()
        assert np.mean(club_of(rows) == club_of(others)) > 0.9
        values = learnt[-1]
        assert values.dtype == np.float32
        assert not values[scores.holders == 0].any()
        sizes = np.linalg.norm(values, axis=1) if isinstance(learnt, Embedding) else values
        assert 0 <= sizes.min() < 0.5 < sizes.max() < 1.0001

    def test_it_is_the_same_each_time(self, name, scores):
        first, second = (SOURCES[name](scores, Settings()) for _ in range(2))
        np.testing.assert_equal(tuple(first), tuple(second))

    @pytest.mark.parametrize("trails", [[[1]], [[1], [], [2]], [[1, 2], [1, 2]]])
    def test_it_takes_a_tiny_log(self, name, trails):
        assert np.isfinite(SOURCES[name](scores_of(trails, keys=3), Settings())[-1]).all()

    def test_alone_it_follows_the_live_state(self, name, blend):
        taste, at = blend.tastes[0], blend.sources.index(name)
        linked = at - len(taste.factors)
        alone = taste._replace(
            factors=taste.factors[at : at + (linked < 0)],
            links=taste.links[at : at + 1],
            strengths=taste.strengths[max(linked, 0) :][: int(linked >= 0)],
            weights=prior_weights(1).astype(np.float32),
        )
        model = dataclasses.replace(blend, tastes=(alone, blend.tastes[1]))
        assert club_mates_guessed(model) > 0.7  # chance is 1/6
        habit = [(END - DAY, PV, 1), (END - DAY, PV, 2)]
        before = category_scores(model, habit)
        after = category_scores(model, [*habit, *[(END, PV, 61)] * 9])
        assert club_of(next(key for key in before if key > 2)) == club_of(1)
        assert club_of(next(key for key in after if key not in (1, 2, 61))) == club_of(61)


def test_the_blend_of_all_depends_on_neither_the_future_nor_the_partitions(
    spark, blend, log, local, tmp_path, monkeypatch
):
    log = log.assign(cate=log.cate.where(log.time_stamp < SPLIT, 1))
    monkeypatch.setattr("freshrank.offline.users.BUCKET_ROWS", len(log) // 3)
    dataset = ingest(write_folder(tmp_path / "data", log), local)
    assert_same_tastes(build_model(spark, dataset, local, SPLIT).model, blend)
    assert club_mates_guessed(blend) > 0.9


def test_all_become_a_version_and_serve_through_the_topics(spark, settings, folder):
    settings = replace(settings, recall=EVERY)
    published, report = train(folder, settings)
    assert set(ModelStore(settings).load(published.version).sources) == set(SOURCE_NAMES)
    weighed = {each["signal"] for each in report["recall"]["category"]["weights"]}
    assert weighed > {f"{name}_new" for name in SOURCE_NAMES}
    firsts = {"ann": 3, "bo": 63}
    events = [{"user": u, "time": END, "behavior": "pv", "category": c} for u, c in firsts.items()]
    send(settings, [json.dumps(each).encode() for each in events])
    catch_up(settings)
    send(settings, [request(user, user, n=15) for user in firsts], "requests")
    with worker(settings):
        served = answers(settings, len(firsts))
    for answer in served:
        categories = {1 + item["ad"] // 3 for item in answer["items"]}
        assert len(categories) >= 5
        assert set(map(club_of, categories)) == {club_of(firsts[answer["user"]])}


def test_compare_needs_no_impressions(spark, settings, log, folder, tmp_path, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the command shares this process
    page = tmp_path / "page.html"
    arguments = ["compare", folder, "--split", str(SPLIT), "--report", str(page), "--json"]
    arguments += ["--set", f"home={settings.home}", "--set", "recall.periods=1", "--sources"]
    assert CliRunner().invoke(app, [*arguments, "svd"]).exit_code
    output = CliRunner().invoke(app, [*arguments, "als,item-cf"], catch_exceptions=False).stdout
    *lines, summary = map(json.loads, output.splitlines())
    rows = {row["method"]: row for row in lines}
    assert list(rows) == ["none", "als", "item-cf", "blend", "implicit-als", "popular"]
    assert not summary["notes"]
    new = {name: row["new_recall"]["value"] for name, row in rows.items()}
    for name in ("als", "item-cf", "blend", "implicit-als"):
        assert rows[name]["new_recall"]["low"] > new["popular"]
        assert rows[name]["new_lift"]["value"] == pytest.approx(new[name] / new["implicit-als"])
        assert rows[name]["bytes"] > 0 < rows[name]["serve_microseconds"]
    assert rows["blend"]["bytes"] > rows["als"]["bytes"] > rows["none"]["bytes"]
    assert "item-cf" in page.read_text()

    past, future = log[log.time_stamp < SPLIT], log[log.time_stamp >= SPLIT]
    popular = past.groupby("cate").user.nunique().sort_values(ascending=False, kind="stable").index
    recalls = []
    for user, touched in future.groupby("user").cate.agg(set).items():
        own = set(past.cate[past.user == user])
        if wanted := touched - own:
            top = [key for key in popular if key not in own][:10]
            recalls.append(len(wanted.intersection(top)) / len(wanted))
    assert new["popular"] == pytest.approx(np.mean(recalls))


@pytest.mark.parametrize(
    ("kind", "metric"), [("jaccard", "jaccard"), ("cosine", "cosine"), ("pearson", "correlation")]
)
def test_nearest_rows_match_scipy_in_any_blocks(kind, metric, monkeypatch):
    monkeypatch.setattr(similarity, "_BLOCK_CELLS", 100)
    scores = csr_matrix(random_array((40, 30), density=0.3, dtype="f4", rng=0)) * 9
    vectors = similarity.rated(scores, kind)
    dense = vectors.toarray()
    dots = dense @ dense.T
    expected = (1 - cdist(dense, dense, metric)) * dots / (dots + similarity.HALF_TRUST)
    np.fill_diagonal(expected, 0)
    rescore = similarity.similarity(vectors, kind)
    found = similarity.strongest(vectors, vectors.T.tocsr(), 3, rescore)
    assert found.strengths == pytest.approx(-np.sort(-expected)[:, :3], abs=1e-5)
    assert np.take_along_axis(expected, found.links, 1) == pytest.approx(found.strengths, abs=1e-5)


@pytest.mark.parametrize("name", ["item-cf", "user-cf"])
def test_damping_holds_back_what_everyone_has(name):
    scores = scores_of([[1, 2, 3]] * 10 + [[1, 3]] * 20 + [[3]] * 10, keys=4)
    for damping, first in ((0, 3), (1, 2)):
        settings = changed(Settings(), "recall", cf=CfSettings(damping=damping))
        assert SOURCES[name](scores, settings).links[1, 0] == first


def test_user_cf_offers_what_only_a_peer_holds_and_bounds_its_users(monkeypatch):
    scores = scores_of([[1, 2], [2, 3]], keys=4)
    assert 3 in user_cf.learn(scores, Settings()).links[1]
    assert 3 not in SOURCES["item-cf"](scores, Settings()).links[1]
    monkeypatch.setattr(user_cf, "_MOST_USERS", 1)
    assert (user_cf.learn(scores, Settings()).links == ABSENT).all()


def test_sequences_are_in_time_order_without_repeats_or_the_future():
    events = [(2, 7, 5), (1, 8, 3), (1, 7, 1), (1, 7, 2), (1, NO_ID, 4), (1, 7, 9), (2, 8, 6)]
    events = np.array([(user, key, NO_ID, time, 0) for user, key, time in events], histories.EVENT)
    found = visits(histories.arrange(events), 0, build_index(np.array([NO_ID, 7, 8])), len(events))
    rows, starts = sequences_before([found], 9)
    assert (rows.tolist(), starts.tolist()) == ([1, 2, 1, 2], [0, 2, 4])


def test_walks_take_edges_by_their_weights():
    graph = walks.cooccurrence(scores_of([[1, 2]] * 7 + [[3, 1], [4]], keys=5).sequences(), 5)
    steps = walks.walk(graph, 4000, 2, seed=0).rows.reshape(-1, 2)
    shares = pd.crosstab(steps[:, 0], steps[:, 1], normalize="index")
    expected = [[0, 0.75, 0.25], [1, 0, 0], [1, 0, 0]]  # ln 8 against ln 2
    assert shares.to_numpy() == pytest.approx(np.array(expected), abs=0.03)
