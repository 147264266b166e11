"""The metrics against scikit-learn, their intervals, and the choice of split."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from freshrank.core.intervals import GROUPS, estimate, leave_one_out
from freshrank.offline.evaluation.clicks import score_clicks
from freshrank.offline.evaluation.split import last_day, parse_split
from freshrank.offline.span import log_span
from freshrank.schemas.errors import UserError

THRESHOLD = 0.15
MIDNIGHT, DAY, HOUR = 1494604800, 86400, 3600  # in Beijing


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(1)
    users = (800 ** random.random(12_000)).astype(np.int64)
    truth = 1 / (1 + np.exp(2 - random.normal(size=len(users))))
    clicked = random.random(len(users)) < truth
    methods = {"smooth": truth, "tied": truth.round(1).clip(0.01, 0.99), "flat": 0.1}
    return pd.DataFrame({"user": users, "clicked": clicked, **methods})


@pytest.fixture(scope="module")
def scored(spark, rows):
    scores, curves = score_clicks(spark.createDataFrame(rows), list(rows.columns[2:]), THRESHOLD)
    return {each.method: each for each in scores}, curves


@pytest.mark.parametrize("method", ["smooth", "tied", "flat"])
def test_metrics_equal_scikit_learns(rows, scored, method):
    ours, clicked, rates = scored[0][method], rows.clicked, rows[method]
    mixed = [own for _, own in rows.groupby("user") if own.clicked.nunique() == 2]
    aucs = [metrics.roc_auc_score(own.clicked, own[method]) for own in mixed]
    exact = {
        "user_auc": np.average(aucs, weights=[len(own) for own in mixed]),
        "log_loss": metrics.log_loss(clicked, rates),
        "calibration": rates.mean() / clicked.mean(),
        "recall": metrics.recall_score(clicked, rates > THRESHOLD),
        "f1": metrics.f1_score(clicked, rates > THRESHOLD),
    }
    assert {name: getattr(ours, name).value for name in exact} == pytest.approx(exact, abs=1e-9)
    assert ours.auc.value == pytest.approx(metrics.roc_auc_score(clicked, rates), abs=1e-5)
    average = metrics.average_precision_score(clicked, rates)
    assert ours.average_precision.value == pytest.approx(average, abs=3e-4)
    precision = metrics.precision_score(clicked, rates > THRESHOLD, zero_division=np.nan)
    assert ours.precision.value == (None if np.isnan(precision) else pytest.approx(precision))
    assert (ours.impressions, ours.users) == (len(rows), rows.user.nunique())
    roc = scored[1][method].roc
    assert metrics.auc(*zip(*roc, strict=True)) == pytest.approx(ours.auc.value, abs=1e-3)


def test_a_difference_is_paired_and_so_narrower(scored):
    smooth, tied = scored[0]["smooth"], scored[0]["tied"]
    gap = tied.auc_difference
    assert gap.value == pytest.approx(tied.auc.value - smooth.auc.value)
    assert gap.high - gap.low < (tied.auc.high - tied.auc.low) / 2


def test_copies_of_a_users_rows_do_not_narrow_an_interval(spark, rows, scored):
    [copied], _ = score_clicks(spark.createDataFrame(pd.concat([rows] * 3)), ["smooth"], THRESHOLD)
    once = scored[0]["smooth"].auc
    assert (copied.auc.low, copied.auc.high) == pytest.approx((once.low, once.high))
    assert once.high - once.low > 0.01


def test_a_test_period_without_clicks_has_no_auc(spark, rows):
    [scores], _ = score_clicks(spark.createDataFrame(rows[~rows.clicked][:50]), ["smooth"], 0.1)
    assert scores.auc.value is None
    assert scores.log_loss.value > 0


def test_intervals_cover_the_truth_at_their_stated_rate():
    random, covered = np.random.default_rng(2), 0
    for _ in range(1000):
        shown, groups = random.integers(1, 40, 500), random.integers(GROUPS, size=500)
        clicked = random.binomial(shown, random.beta(2, 8, 500))
        hits, total = (leave_one_out(np.bincount(groups, each)) for each in (clicked, shown))
        found = estimate(hits / total)
        covered += found.low <= 0.2 <= found.high
    assert 930 <= covered <= 970


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("1494604800", ""),
        ("2017-05-13", "Asia/Shanghai"),
        ("20170513", "+08:00"),
        ("2017-05-13", "+08"),
        ("2017-05-12 16:00", ""),
        ("2017-05-13T00:00+08:00", "America/Lima"),
    ],
)
def test_spellings_of_a_split(text, zone):
    assert parse_split(text, zone) == MIDNIGHT


@pytest.mark.parametrize("text", ["yesterday", "1494604800000", "-5", "13/05/2017", "", "nan"])
def test_an_unclear_split_is_refused(text):
    with pytest.raises(UserError, match="Unix seconds"):
        parse_split(text, "")


@pytest.mark.parametrize("zone", ["", "Asia/Shanghai"])
def test_strays_do_not_move_the_last_day(zone):
    real = np.random.default_rng(3).integers(MIDNIGHT - 7 * DAY, MIDNIGHT + DAY, 50_000)
    strays = [5, MIDNIGHT + DAY + 3 * HOUR, *[MIDNIGHT + 400 * DAY] * 100, 2**31]
    times = np.concatenate([real, strays])
    assert last_day(log_span(times, np.ones_like(times)).end, zone) == MIDNIGHT


def test_the_last_day_starts_at_midnight_unless_it_has_hardly_begun():
    assert last_day(MIDNIGHT + 15 * HOUR, "+08:00") == MIDNIGHT
    assert last_day(MIDNIGHT + HOUR, "+08:00") == MIDNIGHT - DAY
