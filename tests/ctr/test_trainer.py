"""The trainer's optimum, against scikit-learn's."""

from functools import cache

import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from freshrank.core.features import FIELDS
from freshrank.core.linear import new_linear, weight_indices
from freshrank.offline.ctr.shards import in_memory, new_shard
from freshrank.offline.ctr.shortlists import logits_of
from freshrank.offline.ctr.trainer import Descent, fit
from freshrank.schemas.settings.ctr import CtrSettings

VALUES = {"slot": 2, "price": 20, "category": 100, "ad": 2000}
BLANK = new_linear([(), *((name,) for name in VALUES)], np.zeros(1 << 18, np.float32), 0.1)


def sample(rows, seed=0, spreads=(0.5, 0.3, 0.3, 0.1)):
    truth, rng = np.random.default_rng(99), np.random.default_rng(seed)
    fields, logits = np.zeros((rows, len(FIELDS)), np.int32), np.full(rows, -2.0)
    for (name, count), spread in zip(VALUES.items(), spreads, strict=True):
        values = fields[:, FIELDS.index(name)] = rng.integers(count, size=rows)
        logits += truth.normal(0, spread, count)[values]
    return fields, rng.random(rows) < expit(logits), expit(logits)


def runner(fields, clicked, count=1, training=1.0):
    parts = zip(np.array_split(fields, count), np.array_split(clicked, count), strict=True)
    return in_memory(
        [
            new_shard(number, BLANK, rows, labels, int(training * len(rows)))
            for number, (rows, labels) in enumerate(parts)
        ]
    )


@cache
def reference(l1, l2):
    """A problem, and how far any weights are from the optimum that scikit-learn finds."""
    fields, clicked, _ = sample(8000)
    indices = weight_indices(BLANK, fields)
    used, columns = np.unique(indices[:, 1:], return_inverse=True)
    starts = np.arange(0, columns.size + 1, len(VALUES), dtype=np.int32)
    matrix = sparse.csr_matrix((np.ones(columns.size), columns.ravel().astype(np.int32), starts))
    peer = LogisticRegression(
        C=1 / (l1 + l2),
        l1_ratio=l1 / (l1 + l2),
        solver="saga",
        tol=1e-5,
        max_iter=3000,
        random_state=0,
    ).fit(matrix, clicked)

    def loss(intercept, others):
        logits = intercept + matrix @ others
        penalty = l1 * np.abs(others).sum() + l2 / 2 * (others**2).sum()
        return (np.logaddexp(0, logits) - clicked * logits).sum() + penalty

    least = loss(peer.intercept_[0], peer.coef_[0])
    most = loss(logit(clicked.mean()), np.zeros(len(used)))
    return fields, clicked, lambda w: (loss(w[indices[0, 0]], w[used]) - least) / (most - least)


def shortfall(settings, shards, epochs):
    """The part of the way from no weights to scikit-learn's optimum that is still to go."""
    fields, clicked, left = reference(settings.l1, settings.l2)
    descent = Descent(runner(fields, clicked, shards), BLANK, settings, 0)
    for _ in range(epochs):
        descent.sweep(everything=True)
    descent.calibrate()
    return left(descent.linear().weights)


@pytest.mark.parametrize("shards", [1, 4])
@pytest.mark.parametrize("schedule", ["adaptive", "decaying"])
@pytest.mark.parametrize("descent", ["stochastic", "mini-batch", "batch"])
def test_each_descent_reaches_the_optimum(descent, schedule, shards):
    settings = CtrSettings(descent=descent, schedule=schedule, l2=20.0, batch_rows=32)
    assert -0.001 < shortfall(settings, shards, 500 if descent == "batch" else 40) < 0.02


@pytest.mark.parametrize("descent", ["stochastic", "batch"])
def test_l1_reaches_the_optimum(descent):
    assert -0.001 < shortfall(CtrSettings(descent=descent, l1=2.0, l2=10.0), 1, 300) < 0.03


def test_each_term_gets_the_penalty_that_its_spread_calls_for():
    fields, clicked, _ = sample(60_000, spreads=(0.5, 0.0, 0.5, 0.0))
    descent = Descent(runner(fields, clicked), BLANK, CtrSettings(), 0)
    for _ in range(20):
        descent.sweep(everything=True)
    strength = dict(zip(BLANK.terms[:, 0], descent.strengths, strict=True))
    assert strength[FIELDS.index("category")] == pytest.approx(1 / 0.5**2, rel=0.4)
    assert strength[FIELDS.index("price")] > 100


@pytest.mark.parametrize(("rows", "allowed"), [(100, 0.02), (3000, 0.01), (200_000, 0.001)])
def test_the_defaults_suit_any_size(rows, allowed):
    fields, clicked, _ = sample(rows)
    linear = fit(runner(fields, clicked, training=0.875), BLANK, CtrSettings(), 0).linear
    # Only the largest has enough clicks to be calibrated on its validation period.
    guide = slice(rows * 7 // 8 if rows == 200_000 else 0, None)
    rates = expit(logits_of(linear, fields))
    assert rates[guide].mean() == pytest.approx(clicked[guide].mean(), rel=0.005)
    fields, _, truth = sample(20_000, seed=1)
    ours, ideal = expit(logits_of(linear, fields)), truth
    losses = [-(truth * np.log(p) + (1 - truth) * np.log1p(-p)).mean() for p in (ours, ideal)]
    assert losses[0] - losses[1] < allowed


def test_it_stops_early_and_then_uses_the_validation_rows():
    fields, clicked, _ = sample(20_000)
    # A slot that only the validation period has, and in which everything is clicked.
    fields[-300:, FIELDS.index("slot")], clicked[-300:] = 7, True
    result = fit(runner(fields, clicked, training=0.8), BLANK, CtrSettings(l2=0.5), 0)
    losses = [point["validation"] for point in result.curve]
    assert len(losses) < 30
    assert result.validation["log_loss"] == pytest.approx(min(losses[1:]), rel=2e-4)
    assert result.curve[-1]["train"] < result.curve[0]["train"]
    late = logits_of(result.linear, fields[-4000:])
    assert roc_auc_score(np.arange(4000) >= 3700, late) > 0.9
