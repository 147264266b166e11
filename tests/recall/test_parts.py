"""Periods, the blend, the fold-in and the metrics, against known answers."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.sparse import csr_matrix
from scipy.special import expit

from freshrank.core.arrays import DAY, HOUR
from freshrank.core.ids import NO_ID
from freshrank.core.rules import rules_from
from freshrank.core.state import MAX_INTERESTS
from freshrank.core.taste import SIGNALS
from freshrank.offline.recall.blend import Examples, fit_blend, prior_weights, sensible_weights
from freshrank.offline.recall.histories import EVENT, arrange, fold_histories
from freshrank.offline.recall.holdout import Holdout
from freshrank.offline.recall.periods import plan_periods
from freshrank.offline.recall.sources.als import fit_locally
from freshrank.offline.recall.sources.learnt import LINKS, folded_in
from freshrank.offline.recall.weighing import Lists
from freshrank.offline.survey import Survey, _merge, _survey_part
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.training import AlsSettings
from tests.recall.logs import BUY, PV, RULES, START
from tests.streaming.pipeline import changed


def periods_of(times, users=100, until=None):
    minutes, events = np.unique(np.asarray(times) // 60 * 60, return_counts=True)
    return plan_periods(Survey({}, minutes, events, np.arange(users, dtype=np.uint64)), 8, until)


@pytest.mark.parametrize(("days", "length"), [(1, HOUR), (9, DAY), (22, DAY), (120, 7 * DAY)])
def test_a_period_suits_the_length_of_the_log(days, length):
    periods = periods_of(np.arange(START, START + days * DAY, 30))
    assert periods.length == length
    assert periods.starts[-1] + length == periods.end
    assert periods.starts[0] > START + length


def test_many_users_need_one_period():
    times = np.arange(START, START + 20 * DAY, 60)
    assert len(periods_of(times, users=100).starts) == 8
    assert len(periods_of(times, users=10_000).starts) == 1


@pytest.mark.parametrize("step", [20, 6 * HOUR])
def test_stray_times_move_no_period(step):
    times = np.arange(START, START + 10 * DAY, step)
    strays = np.resize([60, START + 400 * DAY, START + 3000 * DAY], max(2, len(times) // 25))
    assert periods_of([*times, *strays]) == periods_of(times)


def test_a_survey_adds_up_its_parts_and_keeps_any_spelling_of_a_key():
    columns = {
        "user": [1, 2, 1, 3, 4],
        "time": [0, 59, 60, 61, 500],
        "ad": [7, NO_ID, 7, -5, 9],
        "ad_text": [None, None, "7", "hat", None],
        "category": [NO_ID, 1, 2, NO_ID, 3],
        "brand": [4, 4, NO_ID, NO_ID, 4],
    }
    rows = pa.table(columns | dict.fromkeys(("category_text", "brand_text"), pa.nulls(5, "string")))
    found = _merge(*(_survey_part(part, 500) for part in (rows[:1], rows[1:4], rows[4:])))
    assert found.keys["ad"].to_pylist() == [
        {"ad": 7, "ad_text": "7", "category": 2, "brand": 4, "events": 2},
        {"ad": -5, "ad_text": "hat", "category": NO_ID, "brand": NO_ID, "events": 1},
    ]
    assert found.keys["brand"].to_pylist() == [{"brand": 4, "brand_text": None, "events": 2}]
    assert (found.minutes.tolist(), found.events.tolist(), found.users) == ([0, 60], [2, 2], 3)


def fold_one(events, rules=RULES):
    """An event is (time, behaviour, key), and names that key on both axes."""
    events = np.array([(1, key, key, time, kind) for time, kind, key in events], EVENT)
    return fold_histories(arrange(events), [2**32], np.ones(1, bool), rules)[0]


def test_purchases_that_fatigue_remembers_do_not_overflow_a_full_state():
    purchases = [(START, BUY, key) for key in range(1, MAX_INTERESTS + 1)]
    damping = rules_from(changed(Settings(), "fatigue", purchase_factor=0.5))
    states = fold_one(purchases, damping).states
    assert states.starts[-1] == len(states.words)
    np.testing.assert_equal(tuple(states), tuple(fold_one(purchases).states))


def test_a_lone_event_after_a_long_gap_takes_the_users_clock_as_in_the_stream():
    events = [(START, PV, 1), (START + 20 * DAY, PV, 2)]
    assert fold_one(events).holdings[0]["time"].tolist() == [START, START]
    assert fold_one([*events, events[-1]]).holdings[0]["time"].tolist() == [START, START + 20 * DAY]


def examples_from(weights, rows):
    rng = np.random.default_rng(0)
    signals = rng.normal(size=(rows, len(weights))).astype(np.float32)
    signals[:, 0] = 1
    touched = (rng.random(rows) < expit(signals @ weights)).astype(np.float32)
    return Examples(signals, touched, np.ones(rows, np.float32))


def test_the_blend_finds_planted_weights_and_shrinks_when_data_is_thin():
    prior = prior_weights(1)
    planted = prior + 0.4
    planted[SIGNALS.index("age")] = -0.7
    assert fit_blend(examples_from(planted, 60_000), 1, prior)[0] == pytest.approx(
        planted, abs=0.15
    )
    thin, _ = fit_blend(examples_from(planted, 20), 1, prior)
    assert np.abs(thin - prior).mean() < np.abs(thin - planted).mean() / 2


def test_the_blend_stays_sensible_when_the_data_is_not():
    prior, (rows, floors) = prior_weights(1), sensible_weights(1)
    planted = np.full(len(prior), -0.5)
    planted[SIGNALS.index("age")] = 1
    assert (rows @ prior >= floors).all()
    assert (rows @ planted < floors).all()
    assert (rows @ fit_blend(examples_from(planted, 5000), 1, prior)[0] >= floors - 1e-5).all()


def test_the_fold_in_is_least_squares():
    rng = np.random.default_rng(0)
    factors, ratings = rng.normal(size=(50, 6)).astype(np.float32), rng.random(50)
    user = np.linalg.solve(factors.T @ factors + 3 * np.eye(6), factors.T @ ratings)
    ours = folded_in(factors, 3.0).factors
    scores, expected = ours @ (ratings @ ours), factors @ user
    assert scores / scores.max() == pytest.approx(expected / expected.max(), abs=1e-4)


def test_links_are_the_nearest_other_rows_that_users_hold():
    embedding = folded_in(np.random.default_rng(0).normal(size=(60, 4)).astype(np.float32), 1.0)
    links = embedding.links(np.arange(60, dtype=np.float32))
    affinities = embedding.factors @ embedding.factors.T
    affinities[:, 0] = affinities[np.diag_indices(60)] = -1
    assert (links[0] == -1).all()
    assert links[1:].tolist() == np.argsort(-affinities)[1:, :LINKS].tolist()


def test_only_graded_als_cares_how_often_a_key_was_touched():
    scores = csr_matrix(np.random.default_rng(0).poisson(1, (30, 20)).astype(np.float32))
    als = AlsSettings(rank=4, regularization=1)
    for graded in (False, True):
        fits = [fit_locally(each, als, 0, graded=graded) for each in (scores, scores.sign())]
        assert np.allclose(fits[0].item_factors, fits[1].item_factors) != graded


def test_list_metrics_by_hand():
    lists = np.array([[1, 2, 3] + [-1] * 7, [3] + [-1] * 9])
    held = csr_matrix([[0, 1, 0, 0, 0], [0, 0, 0, 1, 0]])
    touched = csr_matrix([[0, 1, 0, 1, 1], [0, 0, 0, 1, 0]])
    new = np.array([[2, 4] + [-1] * 8, [1] + [-1] * 9])
    found = Holdout(np.arange(2), held, touched).metrics(Lists(lists, new), keys=4)
    assert found["recall"]["value"] == pytest.approx((2 / 3 + 1) / 2)
    assert found["precision"]["value"] == pytest.approx(0.15)
    assert found["ndcg"]["value"] == pytest.approx((1.5 / (1.5 + 1 / np.log2(3)) + 1) / 2)
    assert found["new_recall"] == {"value": 0.5, "low": None, "high": None}
    assert found["coverage"] == 0.75
